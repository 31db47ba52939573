"""Days of a workload's use, summed up into windows, from Prometheus or the agents. None is unknown, never zero."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, field

from cgwatch.model.need import Need, Scaler
from cgwatch.model.pod import Pod, Resources, Workload

DAY_S = 86400
BUSY_QUANTILE = 0.9
JVM_IMAGES = "jdk|jre|java|temurin|corretto|tomcat|jetty|wildfly|keycloak|elasticsearch|opensearch|cassandra"
UNKNOWN_KILLS = "its OOM kills"
UNKNOWN_PEAK = "its peak between samples"
UNKNOWN_THROTTLING = "its throttling"
UNKNOWN_HPA = "what an HPA scales it on"
_LEAST_JUDGED_S = 1800
_LONGEST_WINDOW_S = DAY_S // 4
_WINDOWS_OF_A_SHORT_SPAN = 12
_LONGEST_STEP_S = 300
_STEPS_OF_A_SHORT_WINDOW = 12


class Grid(NamedTuple):
    """A span cut into windows of equal length. Window 0 is the latest."""

    until_wall_s: float
    window_s: int
    window_count: int
    step_s: int  # CPU use is averaged over this long before its quantile is taken

    @classmethod
    def over(cls, since_wall_s: float, until_wall_s: float, interval_s: float) -> "Grid":
        """Windows of 6 hours, or a twelfth of a short span, but of two samples at least."""
        span_s = round(until_wall_s - since_wall_s)
        window_s = min(_LONGEST_WINDOW_S, max(span_s // _WINDOWS_OF_A_SHORT_SPAN, math.ceil(2 * interval_s), 1))
        step_s = max(min(_LONGEST_STEP_S, window_s // _STEPS_OF_A_SHORT_WINDOW), min(round(interval_s), window_s), 1)
        return cls(until_wall_s, window_s, max(1, span_s // window_s), step_s)

    @property
    def span_s(self) -> int:
        return self.window_s * self.window_count

    def end_wall_s(self, age: int) -> float:
        return self.until_wall_s - age * self.window_s


class Window(Struct, gc=False):
    """One container of one pod, in one window of the grid."""

    age: int  # how many windows ago
    observed_s: float = 0.0  # the longer of the next two
    cpu_observed_s: float = 0.0
    memory_observed_s: float = 0.0
    resources: Resources | None = None  # the lowest that were in force
    cpu_busy_cores: float | None = None  # the BUSY_QUANTILE of its use
    cpu_stalled_s: float | None = None  # wall time in which none of it could run, for any cause
    cpu_throttled_periods_s: float | None = None  # the length of all the periods in which its quota ran out
    cpu_throttled_s: float | None = None  # time held by the quota, summed over CPUs
    memory_peak_bytes: float | None = None  # this and the next are of the working set
    memory_floor_bytes: float | None = None
    memory_high_water_bytes: float | None = None  # the kernel's own peak since the container started, with cache
    memory_cache_bytes: float | None = None
    memory_anon_bytes: float | None = None  # what is not backed by a file, so that the kernel cannot drop it
    memory_stalled_s: float | None = None
    oom_kills: int | None = None
    was_killed_at_start: bool = False
    memory_rescued_from_bytes: float | None = None  # this and the next: the limit that a rescue had to raise
    cpu_rescued_from_millicores: float | None = None

    def share(self, time_s: float | None, grid: Grid) -> float | None:
        """Return a share of the time observed. A brief pod counts as longer, or start-ups would rule."""
        return time_s and min(1.0, time_s / max(self.observed_s, min(grid.window_s, _LEAST_JUDGED_S)))


class Runtime(Struct, frozen=True):
    """What a language runtime has sized once and for all."""

    heap_bytes: float | None = None  # a cap that is set to a size
    heap_may_follow_limit: bool = False
    pool_size: int | None = None  # threads or workers


class Replica(Struct):
    """One container of one pod, past or present."""

    windows: dict[int, Window] = field(default_factory=dict)  # by age
    trail: list[tuple[float, float]] = field(default_factory=list)  # wall time and working set, up to its last kill

    def window(self, age: int) -> Window:
        if age not in self.windows:
            self.windows[age] = Window(age)
        return self.windows[age]


class ContainerHistory(Struct):
    replicas: dict[str, Replica] = field(default_factory=dict)  # by the pod's name
    runtime: Runtime = Runtime()

    def windows(self) -> Iterator[Window]:
        return (window for replica in self.replicas.values() for window in replica.windows.values())


class WorkloadHistory(Struct):
    workload: Workload
    pod: Pod  # the newest, which stands for the template
    replica_count: int
    containers: dict[str, ContainerHistory] = field(default_factory=dict)
    autoscalers: dict[str, Scaler] = field(default_factory=dict)  # by the resource that each acts on
    unknown: tuple[str, ...] = ()  # what the source could not tell of it, which forbids every cut
    injected: frozenset[str] | None = None  # the containers that are not in its template
    unseen: str = ""  # why a part of its history is missing, so that the rest must not be advised on

    def replica(self, pod: str, container: str) -> Replica:
        if container not in self.containers:
            self.containers[container] = ContainerHistory()
        replicas = self.containers[container].replicas
        if pod not in replicas:
            replicas[pod] = Replica()
        return replicas[pod]


class ResourceNeeds(NamedTuple):
    """What the history says of one resource of one container."""

    needs: list[Need]  # the limit's comes first
    harm: str = ""  # what it suffers at its present values
    remark: str = ""
