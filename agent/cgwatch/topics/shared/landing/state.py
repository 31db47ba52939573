"""What is remembered of one pod's resizes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cgwatch.model.field import Field
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.receipt import ReceiptOutcome
from cgwatch.model.sample import Limit
from cgwatch.model.view import State


@dataclass(slots=True)
class Attempt:
    """A change of resources that we saw being made."""

    generation: int | None
    seen_s: float
    change: str  # in words
    outcome: ReceiptOutcome | None = None  # set with its one receipt


class Lapse(NamedTuple):
    """A value that was right was overwritten, while the pod asked for nothing new."""

    at_s: float
    wall_s: float
    right: Limit
    right_since_wall_s: float
    wrong: Limit


@dataclass(slots=True)
class ValueLog:
    """The past of one value of one cgroup, since it was first seen to be right."""

    right: Limit
    right_since_wall_s: float
    is_right: bool = True
    lapses: tuple[Lapse, ...] = ()  # the latest few
    created_for: Limit = None  # the spec, where the container was created with `right` in its place


class RunResources(NamedTuple):
    """The resources in force during one run of a container."""

    first: Resources
    latest: Resources
    changed_s: float | None = None


@dataclass(slots=True)
class ResizeHistory(State):
    """What the engine remembers of one pod's resizes."""

    pod: Pod | None = None  # as last seen
    first_generation: int | None = None
    attempt: Attempt | None = None  # the latest
    phase: str = "settled"
    phase_since_s: float | None = None  # these two are for `status.resize`, which carries no time
    phase_since_wall_s: float | None = None
    unfinished: str | None = None  # why a deletion now would come in mid-resize
    values: dict[int, dict[Field, ValueLog]] = field(default_factory=dict)  # by cgroup id
    boosted: frozenset[str] = frozenset()  # the containers that the VPA gave more CPU to start with
    runs: dict[str, RunResources] = field(default_factory=dict)  # by container id

    def log_of(self, cgroup_id: int, which: Field) -> ValueLog | None:
        return self.values.get(cgroup_id, {}).get(which)

    def started_with(self, container: Container) -> Resources | None:
        """What this run of the container had when we first saw it; the pod's limit where it has none of its own."""
        run = self.runs.get(container.id or "")
        return run.first if run else None

    def changed_s(self, container: Container) -> float | None:
        """When we last saw the limits of this run change."""
        run = self.runs.get(container.id or "")
        return run.changed_s if run else None
