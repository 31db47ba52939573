"""What an agent's history says of a span of wall time. The store and the API keep these types by field name."""

import math
from typing import Final, Literal

from msgspec import Struct

from cgwatch.model.doubt import Skipped
from cgwatch.model.finding import Finding, Severity, Subject
from cgwatch.model.host import Host
from cgwatch.model.pod import Pod
from cgwatch.model.selector import parse_selector

STEPS_S: Final = (20, 300, 3600)
"""The steps at which usage is kept. The finest lasts for some hours, the others for as long as the history."""
STALLED: Final = "_stalled_s"
"""A counter whose name ends with this holds the time lost to the resource that the name starts with."""


class PastQuery(Struct, frozen=True, omit_defaults=True):
    """A request for history: a span, and the pods that are wanted. What is about the node itself is in every answer."""

    since_wall_s: float = 0.0
    until_wall_s: float | None = None  # None is now
    namespace: str | None = None  # None for all
    kind: str | None = None  # Pod, or the kind of a workload; None for all
    name: str = ""  # of that pod or workload, or the path of a cgroup that has no pod
    selector: str = ""  # on the pods' labels, as kubectl takes it
    step_s: float | None = None  # also give usage, at this step or a finer one where that is kept

    def holds(self, pod: Pod) -> bool:
        job = pod.labels.get("job-name")  # that of a CronJob's pod
        names = {("Pod", pod.name), ("Job", job), pod.workload and (pod.workload.kind, pod.workload.name)}
        is_named = self.kind is None or (self.kind, self.name) in names
        may_match = pod.matches(parse_selector(self.selector)) is not False
        return is_named and self.namespace in (None, pod.namespace) and may_match


class Usage(Struct, gc=False, array_like=True, omit_defaults=True):
    """One container over one step. None is unknown. The topics declare the counters, which `get` reads by name."""

    start_wall_s: float
    end_wall_s: float
    observed_s: float  # the time that the totals were summed over
    oom_kills: int | None = None
    stall_peak_share: float | None = None  # the most in 20 seconds, by all resources
    values: tuple[int | float | Literal["max"] | None, ...] = ()
    positions: dict[str, int] | None = None  # of each counter in `values`; sent only once, as Past.counters

    def get(self, counter: str) -> float | None:
        """Return the value of the counter with this name: None if it is unknown, and infinity if it is unlimited."""
        if not self.positions or (position := self.positions.get(counter)) is None:
            return None
        value = self.values[position]
        return math.inf if isinstance(value, str) else value

    @property
    def stalled_s(self) -> dict[str, float]:
        """The time lost to each resource for which it is known."""
        names = (name for name in self.positions or () if name.endswith(STALLED))
        return {name.removesuffix(STALLED): each for name in names if (each := self.get(name)) is not None}


class PastContainer(Struct):
    """One container of one pod, across its restarts."""

    subject: Subject
    cgroup: str  # the latest
    usage: list[Usage] = []  # oldest first


class PastPod(Struct, frozen=True):
    pod: Pod  # as it was last seen
    first_wall_s: float
    last_wall_s: float
    is_gone: bool


class PastFinding(Struct, frozen=True):
    """One finding from its opening on, as the agent judged it."""

    finding: Finding  # at its worst
    opened_wall_s: float
    worst_wall_s: float
    last_severity: Severity
    ended_wall_s: float | None = None  # None while it is open
    is_cut_off: bool = False  # it was still open when the history broke off


DEATHS: Final = ("exit", "oom-kill", "evicted")


class Mark(Struct, frozen=True):
    """Something that happened to a pod or a container at one moment. A rollout shows as pods created and deleted."""

    wall_s: float
    kind: str  # created, deleted, exit, oom-kill, evicted, resize or receipt
    subject: Subject
    message: str
    oom_kills: int = 0


class Gap(Struct, frozen=True):
    """A part of the span for which the history is missing or in doubt."""

    start_wall_s: float
    end_wall_s: float
    why: str
    was_watched: bool = False  # the agent ran, but had this doubt
    about: str = ""  # NAMESPACE/NAME, if the doubt is about one pod alone


class ChapterEntry(Struct, frozen=True):
    """Some minutes of frames that can be fetched and replayed."""

    id: int
    run: int  # chapters of one run whose times meet can be replayed as one
    start_wall_s: float
    end_wall_s: float
    pods: tuple[str, ...] | None = None  # the UIDs of those that it was cut down to; None for the whole node

    def holds_any(self, owners: set[str]) -> bool:
        return self.pods is None or not owners.isdisjoint(self.pods)


class ChaptersQuery(Struct, frozen=True, omit_defaults=True):
    """A request for consecutive chapters of stored frames, as one recording."""

    first: int
    last: int
    pods: str | None = None  # UIDs with commas: only these and their largest neighbours. None for the whole node
    step_s: float = 0.0  # fold frames to this step
    incidents_in_full: bool = False  # but not those near a warning or a death

    def __post_init__(self) -> None:
        if not 0 <= self.first <= self.last < min(self.first + 100_000, 1 << 62):
            raise ValueError("first and last must be a range of chapters")


class Past(Struct, kw_only=True, omit_defaults=True):
    """One node's answer to a PastQuery."""

    node: str | None
    since_wall_s: float
    until_wall_s: float
    host: Host | None = None  # this and the next two are as they are now
    reasons: tuple[str, ...] = ()  # those that the agent looks for
    skipped: tuple[Skipped, ...] = ()
    step_s: int | None = None  # of the usage
    counters: tuple[str, ...] = ()  # the names of each Usage's values
    gaps: list[Gap] = []
    notes: list[str] = []  # what else a reader should know, such as a step of the clock
    pods: list[PastPod] = []
    containers: list[PastContainer] = []
    findings: list[PastFinding] = []  # in the order of their opening
    marks: list[Mark] = []  # in the order of time
    chapters: list[ChapterEntry] = []


class HistoryStatus(Struct, frozen=True):
    """How an agent's history is doing."""

    now_wall_s: float  # by the agent's clock
    is_on_disk: bool
    size_bytes: int
    lost_s: float  # since the agent started: the time whose history could not be written
    trouble: str | None  # why it is not being kept as configured


def owner_of(subject: Subject) -> str:
    """Return a subject's key in the history: its pod's UID, the path of a cgroup without a pod, or "" for the node."""
    return subject.pod_uid or subject.cgroup or ""
