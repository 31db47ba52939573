"""The advice of `cgwatch rightsize` as strategic-merge patches."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct
from msgspec.structs import replace

from cgwatch.model.errors import UserError
from cgwatch.model.text import printable
from cgwatch.recommend.render import workload_patch
from cgwatch.sizing.advice import Row

_API_VERSIONS = {"CronJob": "batch/v1", "ReplicationController": "v1"}
_MOST_FILE_BYTES = 1 << 16


class Patch(Struct, frozen=True):
    file_name: str
    comments: str
    document: dict[str, Any]

    @property
    def text(self) -> str:
        return self.comments + yaml.safe_dump(self.document, sort_keys=False)


def patches_of(rows: Sequence[Row]) -> tuple[list[Patch], list[str]]:
    """One patch for each workload that changes, and a line for each change that no patch can make."""
    by_workload: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in rows:
        by_workload[row.namespace, row.workload.kind, row.workload.name].append(row)
    patches, left_out = [], []
    for (namespace, kind, name), own in by_workload.items():
        edits = [edit for row in own if row.action for edit in row.action.edits]
        body = workload_patch(kind, edits) if edits else None
        patched = [row for row in own if row.action and body]
        left_out += [
            f"no patch for {namespace} {kind.lower()}/{name} {row.container}: change it where it is defined"
            for row in own
            if row.has_advice and row not in patched
        ]
        if body:
            head: dict[str, Any] = {"apiVersion": _API_VERSIONS.get(kind, "apps/v1"), "kind": kind}
            document = head | {"metadata": {"name": name, "namespace": namespace}} | body
            comments = "".join(printable(f"# {row.container}: {row.reason}") + "\n" for row in patched)
            patches.append(Patch(f"{namespace}.{kind.lower()}.{name}.yaml".replace("/", "_"), comments, document))
    return patches, left_out


def write_patches(patches: Sequence[Patch], directory: Path) -> None:
    """Each is merged into the file of an earlier run: under Kustomize, replacing that would undo its changes.

    Raises UserError, and writes nothing, if such a file is no patch for the same workload.
    """
    merged = [_over_earlier(patch, directory / patch.file_name) for patch in patches]
    directory.mkdir(parents=True, exist_ok=True)
    for patch in merged:
        (directory / patch.file_name).write_text(patch.text, encoding="utf-8")


def _over_earlier(patch: Patch, path: Path) -> Patch:
    if not path.exists():
        return patch
    try:
        earlier = yaml.safe_load(path.read_bytes()) if path.stat().st_size <= _MOST_FILE_BYTES else None
    except (yaml.YAMLError, RecursionError):
        earlier = None
    if not isinstance(earlier, dict) or earlier.get("kind") != patch.document["kind"]:
        raise UserError(f"{path} is not one {patch.document['kind']} patch in YAML, so nothing was written")
    return replace(patch, document=_merged(earlier, patch.document))


def _merged(earlier: Any, later: Any) -> Any:
    """The only lists in our patches are of containers, which merge by name."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}
    if isinstance(earlier, list) and isinstance(later, list):
        by_name = [
            {str(each.get("name")): each for each in side if isinstance(each, dict)} for side in (earlier, later)
        ]
        return list(_merged(*by_name).values())
    return later
