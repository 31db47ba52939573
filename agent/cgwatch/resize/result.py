"""How a fix or an undo ended. `-o json` prints these, so the field names are public."""

from typing import Literal

from msgspec import Struct

from cgwatch.model.field import Field
from cgwatch.model.finding import Fix

Outcome = Literal[
    "done",
    "nothing-to-do",
    "dry-run",
    "declined",
    "refused",  # nothing was changed, since it would not land or could not be taken back
    "partial",  # the change stays, but some pods lack it or the target is missed
    "rolled-back",
    "stopped",  # somebody else changed a pod
    "not-restored",  # it should have been taken back, and some of it is still there
]


class Stall(Struct, frozen=True):
    """Shares of the time, on the first pod."""

    container: str
    value: Field
    before_share: float | None
    after_share: float | None


class Result(Struct, frozen=True):
    outcome: Outcome
    message: str
    pods: tuple[str, ...] = ()  # those that have the change, or after an undo their old values
    stalls: tuple[Stall, ...] = ()
    template: Fix | None = None  # the same change for the workload
