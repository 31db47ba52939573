"""What a run proposes, notes and ends with. All of it is codes and figures: `output/fix.py` has the sentences."""

from typing import Literal

from msgspec import Struct

from cgwatch.model.action import Edit
from cgwatch.model.field import Field
from cgwatch.model.finding import Fix

Outcome = Literal[
    "done",
    "nothing-to-do",
    "dry-run",
    "declined",
    "refused",  # nothing was changed, since it would not land or could not be taken back
    "needs-template",  # nothing was changed, since only new pods can take the change
    "partial",  # the change stays, but some pods lack it or it is no whole cure
    "not-proved",  # the change stays and did no harm, but nothing shows that it helped
    "rolled-back",
    "stopped",  # somebody else changed a pod
    "not-restored",  # it should have been taken back, and some of it is still there
    "cut-short",  # the API server was lost, or nothing could be measured
]
Code = Literal[
    # Why a pod is not changed.
    "no-container", "unclear-container", "out-of-date", "capped", "resize-unfinished", "removes-value", "adds-limit",
    "vpa", "needs-restart", "would-not-land", "not-running", "starting", "unmeasured", "no-resize", "no-cure",
    "no-stall", "has-values", "no-pod", "no-record", "damaged-record", "not-tried",
    # What goes wrong on the way.
    "deleted", "resized-by-other", "other-run", "api-refused", "api-lost", "agent-lost", "deferred", "infeasible",
    "not-landed",
    # Why a change is taken back.
    "oom-killed", "restarted", "unready", "heap-too-large", "stall-rose", "no-gain", "load-fell", "abandoned",
    # What a change that stays does not do, and what a rollback leaves.
    "target-missed", "leak", "growing", "heap-stays", "unproved", "memory-kept", "memory-kept-after-kill",
    "not-verified",
    # Said before the question.
    "finding", "change", "hpa-request", "hpa-limit", "hpa-unknown", "memory-cannot-return", "memory-may-not-return",
    "stall-unknown", "resumed",
    # Progress and proof.
    "waiting", "measuring", "landed", "tried", "taking-back", "put-back", "headroom",
]  # fmt: skip


class Stall(Struct, frozen=True):
    """Shares of the time, before and after a change of one value."""

    container: str
    value: Field
    before_share: float | None
    after_share: float | None


class Note(Struct, frozen=True):
    """One fact about a run."""

    code: Code
    pod: str = ""
    container: str = ""
    detail: str = ""  # the words of the API server, the node or the recommender
    figures: tuple[float, ...] = ()
    edits: tuple[Edit, ...] = ()
    stalls: tuple[Stall, ...] = ()


class Goal(Struct, frozen=True, kw_only=True):
    """One value to raise, in millicores or bytes. It is stored in the annotation, so keep the names of its fields."""

    container: str  # whose stall it cures
    slot: tuple[str | None, Field]
    reason: str
    cause: str
    present: int
    first: int  # the recommended value
    most: int  # the highest that may be tried
    stall_share: float | None  # None where there is no stall to go by, as for an OOM kill
    target_share: float
    narrows: bool  # lower values are worth trying
    cap: str = ""  # what keeps `most` from being higher, in the recommender's words
    buys_s: float | None = None  # if its memory keeps growing, `first` gains only so much time
    is_leak: bool = False

    @property
    def field(self) -> Field:
        return self.slot[1]

    @property
    def is_searched(self) -> bool:
        """Whether other values than the first may be tried."""
        return self.narrows or self.most > self.first


class Proposal(Struct, frozen=True, kw_only=True):
    """What the run is about to do. With no edits it acts on an earlier run's changes, which its notes list."""

    pods: tuple[str, ...]  # in their order
    edits: tuple[Edit, ...] = ()
    goals: tuple[Goal, ...] = ()
    restarts: bool = False
    notes: tuple[Note, ...] = ()
    duration_s: tuple[float, float | None] | None = None  # the least and, if known, the most, when all goes well
    template: Fix | None = None


class Ending(Struct, frozen=True):
    outcome: Outcome
    cause: Note | None = None
    notes: tuple[Note, ...] = ()
    pods: tuple[str, ...] = ()  # those that have the change, or after an undo their old values
    restored: tuple[str, ...] = ()  # those that a rollback or an undo gave their old values
    edits: tuple[Edit, ...] = ()
    stalls: tuple[Stall, ...] = ()  # of the first pod
    template: Fix | None = None  # the same change for the workload
    goals: tuple[Goal, ...] = ()
