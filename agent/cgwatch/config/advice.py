"""The file that `fix -f` names: what `rightsize -o json` printed."""

import re
from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec import Struct

from cgwatch.config.documents import read_json_or_yaml
from cgwatch.model.action import EDIT_TEMPLATE, Action, Edit
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Workload
from cgwatch.rules.resize import NAMED_FIELDS, amount_of

_HINT = "it should hold what `rightsize -o json` prints"
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_ADVISED_KEYS = {
    "requests.cpu": "cpu_request_cores",
    "limits.cpu": "cpu_limit_cores",
    "requests.memory": "memory_request_bytes",
    "limits.memory": "memory_limit_bytes",
}


class _Row(Struct):
    action: Action | None
    container: str | None = None
    advised: dict[str, float | Literal["max"] | None] | None = None


class _Advice(Struct):
    rows: list[_Row]


def read_advice(path: str, warn: Callable[[str], None]) -> dict[tuple[str, Workload], list[Edit]]:
    """Return the edits for each workload, by its namespace too. Raises UserError."""
    documents = read_json_or_yaml(path)
    if not documents:
        raise UserError(f"{path}: is empty; {_HINT}")
    try:
        rows = [row for each in documents for row in msgspec.convert(each, _Advice).rows]
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {error}; {_HINT}") from error
    found: dict[tuple[str, Workload], dict[tuple[str | None, str], Edit]] = {}
    for number, row in enumerate(rows, 1):
        if (action := row.action) is None:
            if any((row.advised or {}).values()):
                warn(f"{path}: row {number} is left out, because it has `advised` values but no `action`")
            continue
        if why := next(filter(None, map(_fault, action.edits)), None) or _disagreement(row, action):
            raise UserError(f"{path}: row {number}: {why}")
        namespace, workload = action.target.namespace, action.target.workload
        if action.kind != EDIT_TEMPLATE or not namespace or workload is None:
            raise UserError(f"{path}: row {number} is no change to a workload; {_HINT}")
        if name := next((each for each in (namespace, workload.name) if not _NAME.fullmatch(each)), None):
            raise UserError(f"{path}: row {number}: {name!r} is not a Kubernetes name")
        for edit in action.edits:
            edits = found.setdefault((namespace, workload), {})
            earlier = edits.get((edit.container, edit.field))
            if earlier and edit.container and earlier.value != edit.value:
                raise UserError(f"{path}: row {number}: {edit.field} of {workload.name} has two values")
            # Each container's row carries on from the pod-level values of the row before.
            edits[edit.container, edit.field] = msgspec.structs.replace(edit, before=(earlier or edit).before)
    return {key: list(edits.values()) for key, edits in found.items()}


def _disagreement(row: _Row, action: Action) -> str | None:
    """Return how `advised` differs from the edits. Only one of them was edited by hand, and we cannot tell which."""
    changed = {
        each.field: each for each in action.edits if each.container == row.container and each.value != each.before
    }
    for field, key in _ADVISED_KEYS.items() if row.advised is not None else ():
        advised, edit = (row.advised or {}).get(key), changed.get(field)
        value = advised * 1000 if isinstance(advised, float) and field.endswith("cpu") else advised
        if (round(value, 0) if isinstance(value, float) else value) != (edit and (amount_of(edit) or "max")):
            return f"advised.{key} and {field} in `action` differ: give both the same value, or use --set"
    return None


def _fault(edit: Edit) -> str | None:
    if edit.field not in NAMED_FIELDS:
        return f"{edit.field!r} is not one of {', '.join(NAMED_FIELDS)}"
    try:
        value = amount_of(edit)
    except ValueError as error:
        return str(error)
    return None if value is None or 0 < value < 2**63 else f"{edit.field}={edit.value} is out of range"
