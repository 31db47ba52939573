"""What a node shows of one pod at one moment, and what its containers lost and used between two such moments."""

from collections.abc import Iterator

from msgspec import Struct

from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.field import Field
from cgwatch.model.finding import Finding
from cgwatch.model.pod import Pod
from cgwatch.model.report import Report
from cgwatch.model.verification import Landing
from cgwatch.rules.platforms import kubelet_has, parse_version

_LEAST_SPAN_S = 2.0
_SETTLING_SHARE = 0.25  # of a measurement is not counted, so that a backlog can drain


class Counters(Struct, frozen=True):
    """One running container's totals. What is unknown is None, or left out."""

    series: tuple[float, str]  # totals can be compared only within one series: one stream, and one cgroup
    stalled_s: dict[str, float] = {}  # by resource
    throttled_s: float = 0.0
    cpu_usage_us: int | None = None
    memory_bytes: int | None = None  # with page cache
    oom_kills: int | None = None


class Sighting(Struct, frozen=True):
    pod: Pod
    monotonic_s: float  # by the node's clock
    landing: Landing
    containers: dict[str, Counters] = {}
    diagnoses: dict[str, tuple[Diagnosis, ...]] = {}  # by container
    findings: tuple[Finding, ...] = ()
    cpu_count: int | None = None
    keeps_memory_limits: bool = False  # this Kubernetes lowers no memory limit without a restart


class Sighter:
    """Turns one stream of reports, which answer `Question(verify=True, diagnose="all")`, into sightings."""

    def __init__(self) -> None:
        self._throttled_s: dict[str, float] = {}  # by cgroup
        self._first_s = self._previous_s = 0.0

    def sightings(self, report: Report) -> Iterator[Sighting]:
        """Yield one for each pod in focus, or none if the node's pod data is stale."""
        now_s, version = report.monotonic_s, parse_version(report.node_info.kubelet_version if report.node_info else "")
        step_s, self._first_s, self._previous_s = now_s - (self._previous_s or now_s), self._first_s or now_s, now_s
        for each in () if report.pod_feed.why_stale else report.verifications:
            containers = {}
            for row in (row for row in report.containers if row.subject.pod_uid == each.pod.uid):
                of_cpu = (own for own in report.diagnoses.get(row.subject, ()) if own.resource == "cpu")
                more_s = step_s * sum(own.latest_limit_share or 0.0 for own in of_cpu)
                self._throttled_s[row.cgroup] = self._throttled_s.get(row.cgroup, 0.0) + more_s
                # A total stands still while its files cannot be read, which must not pass for no stall.
                is_counted = row.sample.throttled_us is not None or row.sample.cpu_pressure_full_us is not None
                containers[str(row.subject.container)] = Counters(
                    (self._first_s, row.cgroup),
                    {name: total_s for name, total_s in row.stalled_s.items() if name != "cpu" or is_counted},
                    self._throttled_s[row.cgroup],
                    row.sample.cpu_usage_us,
                    row.sample.memory_current_bytes,
                    row.oom_kills,
                )
            yield Sighting(
                each.pod,
                now_s,
                each.landing,
                containers,
                {str(key.container): own for key, own in report.diagnoses.items() if key.pod_uid == each.pod.uid},
                tuple(own for own in report.findings if own.subject.pod_uid == each.pod.uid),
                report.host.cpu_count,
                version is not None and kubelet_has(version, "keeps-memory-limits"),
            )


class ContainerReading(Struct, frozen=True):
    """What one container lost and used during one measurement. What is unknown is left out."""

    stall: dict[Field, float] = {}  # the share of the time that more of this value could win back
    use: dict[str, int] = {}  # by resource: mean millicores, and bytes at the end with page cache


Reading = dict[str, ContainerReading]
"""By container."""


class PodMeter:
    """Measures one pod again and again, for `duration_s` each time. A restart or a new stream begins it anew."""

    def __init__(self, duration_s: float) -> None:
        self._duration_s = duration_s
        self._start: Sighting | None = None
        self._settled: Sighting | None = None

    def add(self, seen: Sighting) -> Reading | None:
        """Return the reading that this sighting completes, if any."""
        if self._start is None or _series(seen) != _series(self._start):
            self._start, self._settled = seen, None
        age_s = seen.monotonic_s - self._start.monotonic_s
        if self._settled is None:
            self._settled = seen if age_s >= _SETTLING_SHARE * self._duration_s else None
            return None
        first, span_s = self._settled.containers, seen.monotonic_s - self._settled.monotonic_s
        if age_s < self._duration_s - 0.1 or span_s < _LEAST_SPAN_S:
            return None
        self._start = self._settled = seen
        return {name: _between(first[name], last, span_s) for name, last in seen.containers.items()}


def _series(seen: Sighting) -> dict[str, tuple[float, str]]:
    return {name: each.series for name, each in seen.containers.items()}


def _between(first: Counters, last: Counters, span_s: float) -> ContainerReading:
    lost = {
        resource: min(1.0, max(0.0, total_s - first.stalled_s[resource]) / span_s)
        for resource, total_s in last.stalled_s.items()
        if resource in first.stalled_s
    }
    stall: dict[Field, float] = {"memory-limit": lost["memory"]} if "memory" in lost else {}
    if "cpu" in lost:
        stall["cpu-limit"] = min(lost["cpu"], (last.throttled_s - first.throttled_s) / span_s)
        stall["cpu-request"] = lost["cpu"] - stall["cpu-limit"]
    use = {} if last.memory_bytes is None else {"memory": last.memory_bytes}
    if last.cpu_usage_us is not None and first.cpu_usage_us is not None:
        use["cpu"] = round((last.cpu_usage_us - first.cpu_usage_us) / 1000 / span_s)
    return ContainerReading({field: round(share, 4) for field, share in stall.items()}, use)


def stall_of(reading: Reading, container: str, field: Field) -> float | None:
    return reading[container].stall.get(field) if container in reading else None


def use_of(reading: Reading, container: str, resource: str) -> int | None:
    return reading[container].use.get(resource) if container in reading else None


def total_stall(reading: Reading) -> float:
    return sum(share for each in reading.values() for share in each.stall.values())
