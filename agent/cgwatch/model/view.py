"""The node as the engine knows it. Topics and the burst writer read it; commands see only reports."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from cgwatch.model.cgroup import Cgroup
from cgwatch.model.finding import Finding, FindingKey, Subject
from cgwatch.model.frame import Capture, Collected, Focus, PodFeed
from cgwatch.model.host import Host, HostLoad, NodeInfo
from cgwatch.model.pod import Container, Pod
from cgwatch.model.process import Inspection
from cgwatch.model.receipt import Receipt
from cgwatch.model.sample import Sample
from cgwatch.model.settings import Settings
from cgwatch.model.survey import Survey

_LARGEST_PAGE_BYTES = 65536  # the kernel rounds limits down to whole pages

P = ParamSpec("P")
T = TypeVar("T")
States = dict[type["State"], Any]


class State:
    """What a topic remembers of one container, one pod or the node.

    A subclass is a dataclass whose fields have defaults and can be written as JSON, since checkpoints carry it.
    """

    __slots__ = ()

    @classmethod
    def of(cls, view: "ContainerView | PodView | NodeView") -> Self:
        """The view's state of this kind, made on first use."""
        state: Self | None = view.states.get(cls)
        if state is None:
            state = view.states[cls] = cls()
        return state


@dataclass(slots=True, eq=False)
class Track:
    """One cgroup and its latest sample."""

    cgroup: Cgroup
    first_seen_s: float
    sample: Sample = field(default_factory=Sample)  # all unknown until it is read; a sandbox never is
    sampled_s: float | None = None  # the last frame in which the sample changed
    parent: "Track | None" = None
    inner: "Track | None" = None
    collected: dict[str, Collected] = field(default_factory=dict)  # the latest of each collector, by its name

    def lineage(self) -> Iterator["Track"]:
        """Return this cgroup and each ancestor whose limits apply to its processes, innermost first."""
        track: Track | None = self.inner or self
        while track is not None:
            yield track
            track = track.parent

    @property
    def cpu_limit_cores(self) -> float | None:
        """The effective limit: the tightest of all levels. Infinite when there is none."""
        return _tightest(self.sample.cpu_limit_cores, (level.sample.cpu_limit_cores for level in self.lineage()))

    @property
    def memory_limit_bytes(self) -> float | None:
        """The tightest memory limit of all levels but kubepods, whose limit is only the node's allocatable memory."""
        levels = (level for level in self.lineage() if level.cgroup.kind not in ("kubepods", "qos"))
        return _tightest(self.sample.memory_limit_bytes, (level.sample.memory_limit_bytes for level in levels))


def _tightest(own: float | None, levels: Iterable[float | None]) -> float | None:
    return None if own is None else min((limit for limit in levels if limit is not None), default=own)


@dataclass(slots=True, eq=False)
class ContainerView:
    """One run of a container: a restart brings a new view, with new meters."""

    subject: Subject
    spec: Container | None  # None for a cgroup that has no pod
    track: Track | None  # None unless it is running and its cgroup was found
    states: States = field(default_factory=dict)
    inspection: Inspection | None = None
    inspected_s: float | None = None
    capture: Capture | None = None

    @property
    def lacks_cgroup(self) -> bool:
        """Whether its pod says that it runs, though no cgroup of it is known."""
        return self.track is None and self.spec is not None and self.spec.state == "running"


@dataclass(slots=True, eq=False)
class PodView:
    """A pod and its cgroups. Without a Pod object it is a pod's cgroup, or just one unit, known by path."""

    subject: Subject
    pod: Pod | None = None
    track: Track | None = None  # the pod's cgroup
    containers: list[ContainerView] = field(default_factory=list)  # in the order of Pod.containers
    container_tracks: list[Track] = field(default_factory=list)  # all that name this pod: sandboxes and strays too
    fetched_s: float | None = None  # when the last successful GET was asked for
    times_s: dict[float, float | None] = field(default_factory=dict)  # each timestamp in the pod, as a monotonic time
    states: States = field(default_factory=dict)
    read_s: float = 0.0  # the last frame that read its cgroups,
    previous_s: float = 0.0  # and the one before

    @property
    def caps_memory(self) -> bool:
        """Whether the pod's cgroup allows less memory than its containers may use together."""
        limit = self.track.sample.memory_max_bytes if self.track else None
        if not isinstance(limit, int):
            return False
        total = 0.0
        for each in self.containers:
            if each.spec is None:
                total += (each.track and each.track.sample.memory_limit_bytes) or math.inf
            elif each.spec.role in ("app", "sidecar"):
                total += (each.spec.status or each.spec.spec).memory_limit_bytes or math.inf
        return limit + _LARGEST_PAGE_BYTES <= total

    def is_in(self, focus: Focus) -> bool:
        return focus.holds(self.subject)

    def time_s(self, wall_s: float | None) -> float | None:
        """The monotonic time of a timestamp in the pod, by the wall clock as it stood when we first saw it.

        Take ages from this, since the wall clock can step. None if the timestamp lay in the future even then.
        """
        return None if wall_s is None else self.times_s.get(wall_s)


@dataclass(slots=True, eq=False)
class NodeView:
    settings: Settings
    host: Host = field(default_factory=lambda: Host(cgroup_version=2))
    is_copy: bool = False  # there is no next frame, so nothing waits and rates are unknown
    started_s: float = 0.0
    # The last frame before this one that read the pod being judged; otherwise, the last that read all pods.
    # A sample that did not change then was still true then.
    previous_s: float = 0.0
    whole_s: float = 0.0  # the latest frame that read all pods
    now_s: float = 0.0  # monotonic, like every time not named wall
    wall_s: float = 0.0
    info: NodeInfo | None = None
    survey: Survey | None = None
    collected: dict[str, Collected] = field(default_factory=dict)
    states: States = field(default_factory=dict)
    loads: list[tuple[float, HostLoad]] = field(default_factory=list)  # the last minute's, with their times
    pod_feed: PodFeed = field(default_factory=lambda: PodFeed("none"))
    tracks: dict[int, Track] = field(default_factory=dict)
    pods: dict[str, PodView] = field(default_factory=dict)  # by the UID in the cgroup's name, or by a unit's path
    open: dict[FindingKey, Finding] = field(default_factory=dict)  # lets a check close lower than it opens
    memo: dict[Hashable, Any] = field(default_factory=dict)  # of once_a_frame; each frame empties it
    receipts: list[Receipt] = field(default_factory=list)  # meters add to it, and each report takes them

    @property
    def knows_pods(self) -> bool:
        """Whether the pods are current, so that a cgroup without one has none."""
        return self.pod_feed.is_current

    def at(self, pod: PodView, function: Callable[[PodView, "NodeView"], T]) -> T:
        """Call `function` on the pod, with `previous_s` and `now_s` set to the last two frames that read it."""
        of_node = self.previous_s, self.now_s
        self.previous_s, self.now_s = pod.previous_s, pod.read_s
        try:
            return function(pod, self)
        finally:
            self.previous_s, self.now_s = of_node

    def running(self) -> Iterator[tuple[PodView, ContainerView]]:
        """Every container that was matched to a cgroup."""
        return ((pod, each) for pod in self.pods.values() for each in pod.containers if each.track is not None)


def once_a_frame(function: Callable[Concatenate[NodeView, P], T]) -> Callable[Concatenate[NodeView, P], T]:
    """Cache a function of the node until the next frame. Its callers share the result, so none may change it.

    On a troubled node every container asks the same of the whole node, which would otherwise take quadratic time.
    """

    @wraps(function)
    def cached(node: NodeView, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if (key := (function, args, *kwargs.items())) not in node.memo:
            node.memo[key] = function(node, *args, **kwargs)
        result: T = node.memo[key]
        return result

    return cached
