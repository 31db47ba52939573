"""The advice of `cgwatch rightsize` as strategic-merge patches."""

import io
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from cgwatch.api.rightsize import RightsizeRow
from cgwatch.model.action import Edit
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Workload
from cgwatch.model.text import printable
from cgwatch.output.files import replaced
from cgwatch.recommend.render import workload_patch

_API_VERSIONS = {"CronJob": "batch/v1", "ReplicationController": "v1"}
_OUR_COMMENT = "# cgwatch:"  # a later run replaces these comments, and no others
_MOST_FILE_BYTES = 1 << 16


class PatchFile(Struct, frozen=True):
    file_name: str
    reasons: dict[str, str]  # by container
    document: dict[str, Any]

    @property
    def text(self) -> str:
        return self.comments + yaml.safe_dump(self.document, sort_keys=False)

    @property
    def comments(self) -> str:
        return "".join(printable(f"{_OUR_COMMENT} {name}: {reason}") + "\n" for name, reason in self.reasons.items())


def patches_of(rows: Sequence[RightsizeRow]) -> tuple[list[PatchFile], list[str]]:
    """One patch for each workload that changes, and a line for each change that no patch can make."""
    by_workload: dict[tuple[str, str, str], list[RightsizeRow]] = defaultdict(list)
    for row in rows:
        by_workload[row.namespace, row.workload.kind, row.workload.name].append(row)
    patches, left_out = [], []
    for (namespace, kind, name), own in by_workload.items():
        edits = [edit for row in own if row.action for edit in row.action.edits]
        document = _document(namespace, kind, name, edits) if edits else None
        patched = [row for row in own if row.action and document]
        left_out += [
            f"no patch for {namespace} {kind.lower()}/{name} {row.container}: change it where it is defined"
            for row in own
            if row.has_advice and row not in patched
        ]
        if document:
            reasons = {row.container: row.reason for row in patched}
            patches.append(PatchFile(f"{namespace}.{kind.lower()}.{name}.yaml".replace("/", "_"), reasons, document))
    return patches, left_out


def patch_text(namespace: str, workload: Workload, edits: Sequence[Edit]) -> str | None:
    """Return the patch that makes these edits to the workload's template, or None if no patch can."""
    document = _document(namespace, workload.kind, workload.name, edits)
    return PatchFile("", {}, document).text if document else None


def _document(namespace: str, kind: str, name: str, edits: Sequence[Edit]) -> dict[str, Any] | None:
    head: dict[str, Any] = {"apiVersion": _API_VERSIONS.get(kind, "apps/v1"), "kind": kind}
    body = workload_patch(kind, edits)
    return body and head | {"metadata": {"name": name, "namespace": namespace}} | body


def write_patches(patches: Sequence[PatchFile], directory: Path) -> None:
    """Each is merged into the file of an earlier run: under Kustomize, replacing that would undo its changes.

    Raises UserError, and changes no file, if one cannot be written or holds something else than such a patch.
    """
    texts = {(path := directory / patch.file_name): _over_earlier(patch, path) for patch in patches}
    new = [path for path in texts if not path.exists()]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as drafts:  # none takes the place of its file until all are written
            for path, text in texts.items():
                file = drafts.enter_context(replaced(str(path)))
                file.write(text.encode())
                file.close()
    except OSError as error:
        for path in filter(Path.exists, new):
            path.unlink()
        raise UserError(f"cannot write to {directory}: {error.strerror}; nothing was written") from error


def _over_earlier(patch: PatchFile, path: Path) -> str:
    """The text of the file with the patch merged in. Its comments, quotes and order stay."""
    if not path.exists() or not path.stat().st_size:
        return patch.text
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError
    from ruamel.yaml.reader import Reader
    from ruamel.yaml.util import load_yaml_guess_indent

    editor = YAML()
    editor.preserve_quotes, editor.width = True, _MOST_FILE_BYTES
    outdated = tuple(f"{_OUR_COMMENT} {name}:" for name in patch.reasons)
    try:
        whole = Reader(path.read_bytes()).buffer if path.stat().st_size <= _MOST_FILE_BYTES else ""
        lines = [f"{line}\n" for line in whole.strip("\ufeff\0").splitlines() if not line.startswith(outdated)]
        # The library drops what stands before `---`, so that is kept apart.
        head = list(takewhile(lambda line: line.partition("#")[0].strip() in ("", "---"), lines))
        earlier, indent, dash_indent = load_yaml_guess_indent("".join(lines[len(head) :]), yaml=editor)
    except (YAMLError, RecursionError, ValueError):
        earlier = None
    if not isinstance(earlier, dict) or earlier.get("kind") != patch.document["kind"]:
        raise UserError(f"{path} is not one {patch.document['kind']} patch in YAML, so nothing was written")
    editor.indent(sequence=indent, offset=dash_indent)
    text = io.StringIO()
    editor.dump(_merged(earlier, editor.load(patch.text.removeprefix(patch.comments))), text)
    return "".join(head) + patch.comments + text.getvalue()


def _merged(earlier: Any, later: Any) -> Any:
    """Merge `later` into a copy of `earlier`. The only lists in our patches are of containers, which merge by name."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        merged: Any = earlier.copy()  # another container may share it through an anchor
        if merged.anchor.value:
            delattr(merged, merged.anchor.attrib)
        for key, value in later.items():
            merged[key] = _merged(earlier.get(key), value)
        return merged
    if isinstance(earlier, list) and isinstance(later, list):
        places = {str(each.get("name")): index for index, each in enumerate(earlier) if isinstance(each, dict)}
        for each in later:
            if (index := places.get(each["name"])) is None:
                earlier.append(each)
            else:
                earlier[index] = _merged(earlier[index], each)
        return earlier
    return later
