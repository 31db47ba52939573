"""What a check is, and what it may say."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from cgwatch.model.finding import Finding, Reason, Undecided
from cgwatch.model.frame import Want
from cgwatch.model.view import NodeView, PodView

CONFIRM_AFTER_S = 5.0


@dataclass(frozen=True, slots=True)
class Claim:
    """This finding holds now. The engine opens it once it has lasted, and closes it once the claims stop.

    In a plain copy every claim opens at once.
    """

    finding: Finding
    open_after_s: float = 0.0
    close_after_s: float = 0.0
    confirm: bool = False
    """For a difference between pod and kernel, since a lagging watch looks like a quiet one. It opens only when it has
    held for CONFIRM_AFTER_S with the pod's resources unchanged, and still holds after a fresh GET and a fresh read."""


@dataclass(frozen=True, slots=True)
class Revisit:
    """Run this check again after a while, even if nothing changes."""

    after_s: float = 0.0


Outcome = Claim | Undecided | Revisit | Want


@dataclass(frozen=True, slots=True, eq=False)
class PodCheck:
    """Runs on a pod when that pod changes, when a want is answered, and for as long as it claims something."""

    name: str
    reasons: tuple[Reason, ...]
    run: Callable[[PodView, NodeView], Iterable[Outcome]]
    # A change of Sample.limits or Sample.populated, of the OOM kills too, or of any value.
    wakes_on: Literal["limits", "kills", "activity"]
    every_s: float = 0.0  # the least time between two runs on one pod
    settled_every_s: float = 0.0  # a slower pace, for a pod whose findings have all been open for a while


@dataclass(frozen=True, slots=True, eq=False)
class NodeCheck:
    """Runs on the whole node, at a steady pace and after each survey."""

    name: str
    reasons: tuple[Reason, ...]
    run: Callable[[NodeView], Iterable[Outcome]]
    every_s: float = 5.0


Check = PodCheck | NodeCheck
