"""Frames flow from a source into the engine; wants flow back, and later frames carry their answers.

Recordings store these types by field name. Add fields with defaults; never rename or remove one.
"""

from typing import Literal

from msgspec import Raw, Struct

from cgwatch.model.cgroup import Cgroup
from cgwatch.model.checkpoint import Checkpoint
from cgwatch.model.finding import Subject
from cgwatch.model.host import Host, HostLoad, NodeInfo
from cgwatch.model.pod import Pod
from cgwatch.model.process import Inspection
from cgwatch.model.sample import Sample
from cgwatch.model.survey import Survey


class FetchPod(Struct, frozen=True):
    """Fetch this pod from the API server, not from the watch.

    The answer comes with a read of its cgroups, made after the GET.
    """

    uid: str


class Reread(Struct, frozen=True):
    """Read every file of this cgroup on the next tick; most are otherwise read every few seconds, or less if idle."""

    cgroup_id: int


class Inspect(Struct, frozen=True):
    """Look at the processes in this cgroup and below it."""

    cgroup_id: int


class CaptureFast(Struct, frozen=True):
    """Sample these cgroups' CPU counters several times per CFS period."""

    cgroup_ids: tuple[int, ...]
    duration_s: float


class ReadClosely(Struct, frozen=True):
    """Read these pods on the next tick, even if it leaves calm pods out. The most urgent come first."""

    keys: tuple[str, ...]


class Collect(Struct, frozen=True):
    """Run a topic's collector once, for this cgroup or, with None, for the node."""

    name: str
    cgroup_id: int | None = None


Want = FetchPod | Reread | Inspect | CaptureFast | ReadClosely | Collect


class PodFetched(Struct, frozen=True, tag="pod-fetched"):
    """The answer to a FetchPod. The pod that the GET returned is in this frame or an earlier one."""

    uid: str
    asked_s: float


class Trace(Struct, frozen=True):
    """One cgroup's counters at each instant of a capture."""

    cgroup_id: int
    cpu_usage_us: list[int | None]
    nr_periods: list[int | None]
    nr_throttled: list[int | None]
    throttled_us: list[int | None]
    throttled_local_us: list[int | None]
    cpu_pressure_full_us: list[int | None]


class Capture(Struct, frozen=True, tag="capture"):
    """The CPU counters that a CaptureFast asked for."""

    offsets_us: list[int]  # when each sample was really taken
    traces: tuple[Trace, ...]


Answer = PodFetched | Inspection | Capture


class Collected(Struct, frozen=True, gc=False, omit_defaults=True):
    """What a topic's collector read. A periodic collector's result is in a frame only when it has changed."""

    name: str
    cgroup_id: int | None  # None for the node
    at_s: float
    value: Raw  # JSON in the collector's shape; null if it could not be read
    error: str | None = None
    previous_s: float | None = None  # its last run, at which the result before this one still held


class PodFeed(Struct, frozen=True, omit_defaults=True):
    """Where the pod data comes from, and whether it is current."""

    state: Literal["none", "file", "live", "stale"]
    error: str | None = None
    heard_s: float | None = None  # when the API server last answered

    @property
    def is_current(self) -> bool:
        return self.state in ("file", "live")

    @property
    def why_stale(self) -> str | None:
        return (self.error or "no cause is known") if self.state == "stale" else None


class Frame(Struct, omit_defaults=True):
    """What changed since the last frame. A source's first frame holds everything."""

    monotonic_s: float
    wall_s: float
    host: Host | None = None
    still: bool = False  # the only frame of a plain copy
    node_info: NodeInfo | None = None
    survey: Survey | None = None
    load: HostLoad | None = None
    pod_feed: PodFeed | None = None
    cgroups: list[Cgroup] = []
    gone_cgroup_ids: list[int] = []
    samples: dict[int, Sample] = {}
    pods: list[Pod] = []
    gone_pod_uids: list[str] = []
    answers: list[Answer] = []
    collected: list[Collected] = []
    checkpoint: Checkpoint | None = None  # with the first frame of an agent's stream or history
    only_pods: list[str] | None = None  # the UIDs in the cgroups' names of the pods that were read; None if all were

    @property
    def is_whole(self) -> bool:
        return self.only_pods is None


class Focus(Struct, frozen=True):
    """A container that a person asked about: it is inspected and read in full, finding or no finding."""

    namespace: str | None = None  # None matches any
    pod: str | None = None  # a pod's name, or the path of a cgroup that has no pod
    container: str | None = None
    capture_s: float = 0.0  # also sample it fast, once, for this long
    workload: str | None = None  # the name of the workload whose pods are meant

    def holds(self, subject: Subject) -> bool:
        """Whether this is the pod, or the container or one of the containers, that was asked about."""
        in_pod = self.namespace in (None, subject.namespace) and self.pod in (None, subject.pod or subject.cgroup)
        in_pod = in_pod and self.workload in (None, subject.workload and subject.workload.name)
        return in_pod and (self.container is None or subject.container in (None, self.container))
