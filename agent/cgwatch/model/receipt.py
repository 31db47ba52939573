"""The outcome of one resize, and what the engine remembers on the way to it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from cgwatch.model.expected import Field
from cgwatch.model.finding import Subject
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.sample import Limit

Outcome = Literal["landed", "failed", "superseded", "deleted"]


class Receipt(Struct, frozen=True):
    subject: Subject
    generation: int | None
    outcome: Outcome  # deleted: the pod went in mid-resize
    latency_s: float
    message: str


@dataclass(slots=True)
class Attempt:
    """A change of resources that we saw being made."""

    generation: int | None
    seen_s: float
    change: str  # in words
    outcome: Outcome | None = None  # set with its one receipt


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


@dataclass(slots=True)
class ResizeHistory:
    """What the engine remembers of one pod's resizes."""

    pod: Pod | None = None  # as last seen
    attempt: Attempt | None = None  # the latest
    phase: str = "settled"
    phase_since_wall_s: float | None = None  # for `status.resize`, which carries no time
    unfinished: str | None = None  # why a deletion now would come in mid-resize
    values: dict[tuple[int, Field], ValueLog] = field(default_factory=dict)  # by cgroup id
    first_resources: dict[str, Resources] = field(default_factory=dict)  # by container id

    def started_with(self, container: Container) -> Resources | None:
        """What this run of the container had when we first saw it; the pod's limit where it has none of its own."""
        return self.first_resources.get(container.id or "")
