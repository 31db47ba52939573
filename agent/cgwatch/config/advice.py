"""The file that `fix -f` names: what `rightsize -o json` printed."""

import re

import msgspec
from msgspec import Struct

from cgwatch.config.documents import read_json_or_yaml
from cgwatch.model.action import EDIT_TEMPLATE, Action, Edit
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Workload
from cgwatch.rules.resize import NAMED_FIELDS, amount_of

_HINT = "it should hold what `rightsize -o json` prints"
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class _Row(Struct):
    action: Action | None


class _Advice(Struct):
    rows: list[_Row]


def read_advice(path: str) -> dict[tuple[str, Workload], list[Edit]]:
    """The edits for each workload, by its namespace too. Raises UserError."""
    documents = read_json_or_yaml(path)
    if not documents:
        raise UserError(f"{path}: is empty; {_HINT}")
    try:
        rows = [row for each in documents for row in msgspec.convert(each, _Advice).rows]
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {error}; {_HINT}") from error
    found: dict[tuple[str, Workload], dict[tuple[str | None, str], Edit]] = {}
    for number, action in ((number, row.action) for number, row in enumerate(rows, 1) if row.action):
        namespace, workload = action.target.namespace, action.target.workload
        if action.kind != EDIT_TEMPLATE or not namespace or workload is None:
            raise UserError(f"{path}: row {number} is no change to a workload; {_HINT}")
        if name := next((each for each in (namespace, workload.name) if not _NAME.fullmatch(each)), None):
            raise UserError(f"{path}: row {number}: {name!r} is not a Kubernetes name")
        for edit in action.edits:
            if why := _fault(edit):
                raise UserError(f"{path}: row {number}: {why}")
            edits = found.setdefault((namespace, workload), {})
            earlier = edits.get((edit.container, edit.field))
            if earlier and edit.container and earlier.value != edit.value:
                raise UserError(f"{path}: row {number}: {edit.field} of {workload.name} has two values")
            # Each container's row carries on from the pod-level values of the row before.
            edits[edit.container, edit.field] = msgspec.structs.replace(edit, before=(earlier or edit).before)
    return {key: list(edits.values()) for key, edits in found.items()}


def _fault(edit: Edit) -> str | None:
    if edit.field not in NAMED_FIELDS:
        return f"{edit.field!r} is not one of {', '.join(NAMED_FIELDS)}"
    try:
        value = amount_of(edit)
    except ValueError as error:
        return str(error)
    return None if value is None or 0 < value < 2**63 else f"{edit.field}={edit.value} is out of range"
