"""A network namespace over the last minutes: a pod's own, or the node's, which pods with hostNetwork share."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cgwatch.model.collector import Collector
from cgwatch.model.view import NodeView, PodView, State, Track
from cgwatch.topics.shared.sockets.counters import NODE_COUNTERS, POD_COUNTERS, Counts, SocketReading
from cgwatch.topics.shared.sockets.tables import NODE_TABLES, POD_TABLES, Tables

KEPT_S = 180.0
RECENT_S = 45.0  # a fault that has not shown for this long is over. It is more than two readings of a calm pod
_DEFAULT_PORT_RANGE = (32768, 60999)


class Hindrance(NamedTuple):
    """What kept one container from its work while the pod dropped something."""

    container: str
    cause: str
    share: float  # of the time


class CounterStep(NamedTuple):
    """Two readings in a row, between which something failed."""

    start_s: float
    end_s: float
    before: Counts
    after: Counts
    hindrances: tuple[Hindrance, ...] = ()

    @property
    def rise(self) -> Counts:
        return self.after.since(self.before)


class TableLook(NamedTuple):
    at_s: float
    tables: Tables


@dataclass(slots=True)
class SocketTrail(State):
    """A healthy namespace has a reading here, and no steps or looks."""

    reading: SocketReading | None = None
    read_s: float | None = None  # of the latest result, which may be an error
    steps: list[CounterStep] = field(default_factory=list)
    looks: list[TableLook] = field(default_factory=list)
    reused_s: float | None = None  # when a good part of its new connections last took over ports in TIME_WAIT
    asked_s: float | None = None  # for the tables


class Namespace(NamedTuple):
    node: NodeView
    pod: PodView | None  # None for the node's

    @property
    def trail(self) -> SocketTrail:
        return SocketTrail.of(self.pod or self.node)

    @property
    def where(self) -> Track | NodeView | None:
        """What holds the results of its collectors."""
        return self.pod.track if self.pod else self.node

    @property
    def collectors(self) -> tuple[Collector[SocketReading | None], Collector[Tables | None]]:
        return (POD_COUNTERS, POD_TABLES) if self.pod else (NODE_COUNTERS, NODE_TABLES)

    @property
    def who(self) -> str:
        """The subject of a sentence about it."""
        return "The pod" if self.pod else "The node's own network, which pods with hostNetwork share,"

    @property
    def port_range(self) -> tuple[int, int]:
        """The ports for outgoing connections, as far as the pod says. Its real sysctls cannot be read."""
        return (self.pod.pod.port_range if self.pod and self.pod.pod else None) or _DEFAULT_PORT_RANGE

    @property
    def why_unread(self) -> str | None:
        counters, tables = (each.error(self.where) for each in self.collectors)
        if counters:
            return f"socket counters cannot be read: {counters}"
        return f"socket tables cannot be read: {tables}" if tables and self.trail.asked_s else None

    def steps(self, span_s: float = KEPT_S) -> list[CounterStep]:
        return [each for each in self.trail.steps if each.end_s > self.node.now_s - span_s]

    def looks(self, span_s: float = KEPT_S) -> list[TableLook]:
        return [each for each in self.trail.looks if each.at_s > self.node.now_s - span_s]

    def has_lasted(self, steps: list[CounterStep]) -> bool:
        """Return whether these are more than one burst. A short look at the node has only seconds to go by."""
        is_short_look = self.node.now_s - self.node.started_s < 15
        return len(steps) >= 3 and steps[-1].end_s - steps[0].end_s >= (3 if is_short_look else 9)


def rise_over(steps: list[CounterStep]) -> tuple[Counts, float]:
    """Return the counters' increase from the first of these steps to the last, and the seconds that this took."""
    return steps[-1].after.since(steps[0].before), steps[-1].end_s - steps[0].start_s
