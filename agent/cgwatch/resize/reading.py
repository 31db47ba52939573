"""What a pod's containers lost and used over some seconds."""

from msgspec import Struct

from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.field import Field
from cgwatch.model.finding import Finding
from cgwatch.model.pod import Pod
from cgwatch.model.report import Report, Row

_LEAST_SPAN_S = 2.0


class ContainerReading(Struct, frozen=True):
    """What is unknown is left out."""

    stall: dict[Field, float] = {}  # the share of the time that more of this value could win back
    use: dict[str, int] = {}  # by resource: mean millicores, and bytes at the end with page cache
    oom_kills: int | None = None  # a running count
    diagnoses: tuple[Diagnosis, ...] = ()


class Reading(Struct, frozen=True):
    pod: Pod | None  # at the end; None if it is gone
    containers: dict[str, ContainerReading] = {}  # those that ran at the end
    unready: frozenset[str] = frozenset()  # the containers that were not ready at some moment
    findings: tuple[Finding, ...] = ()
    cpu_count: int | None = None  # of the node


class Tally:
    """Folds the reports on one pod into a Reading. Stalls count from `settle_s` on, when a backlog has drained."""

    def __init__(self, uid: str, settle_s: float) -> None:
        self._uid, self._settle_s = uid, settle_s
        self._first: dict[str, tuple[float, Row]] = {}  # by cgroup, so that a restart begins anew
        self._throttled_s: dict[str, float] = {}
        self._unready: set[str] = set()
        self._previous_s = 0.0

    def add(self, report: Report) -> Reading:
        """The reading up to this report."""
        pod = next((each.pod for each in report.asked_pods if each.pod and each.pod.uid == self._uid), None)
        self._unready |= {each.name for each in (pod.containers if pod else ()) if not each.ready}
        rows = (each for each in report.containers if each.subject.pod_uid == self._uid)
        containers = {str(row.subject.container): self._of_container(row, report) for row in rows}
        self._previous_s = report.monotonic_s
        findings = tuple(each for each in report.findings if each.subject.pod_uid == self._uid)
        return Reading(pod, containers, frozenset(self._unready), findings, report.host.cpu_count)

    def _of_container(self, row: Row, report: Report) -> ContainerReading:
        diagnoses, now_s = report.diagnoses.get(row.subject, ()), report.monotonic_s
        if row.cgroup in self._first:
            share = sum(each.latest_limit_share or 0.0 for each in diagnoses if each.resource == "cpu")
            self._throttled_s[row.cgroup] += share * (now_s - self._previous_s)
        elif report.age_s >= self._settle_s:
            self._first[row.cgroup], self._throttled_s[row.cgroup] = (now_s, row), 0.0
        start_s, first = self._first.get(row.cgroup, (now_s, row))
        if (span_s := now_s - start_s) < _LEAST_SPAN_S:
            return ContainerReading(oom_kills=row.oom_kills, diagnoses=diagnoses)

        lost = {
            resource: min(1.0, max(0.0, total_s - first.stalled_s[resource]) / span_s)
            for resource, total_s in row.stalled_s.items()
            if resource in first.stalled_s
        }
        stall: dict[Field, float] = {"memory-limit": lost["memory"]} if "memory" in lost else {}
        if "cpu" in lost:
            stall["cpu-limit"] = min(lost["cpu"], self._throttled_s[row.cgroup] / span_s)
            stall["cpu-request"] = lost["cpu"] - stall["cpu-limit"]
        use = {} if row.sample.memory_current_bytes is None else {"memory": row.sample.memory_current_bytes}
        if row.sample.cpu_usage_us is not None and first.sample.cpu_usage_us is not None:
            use["cpu"] = round((row.sample.cpu_usage_us - first.sample.cpu_usage_us) / 1000 / span_s)
        return ContainerReading(stall, use, row.oom_kills, diagnoses)


def stall_of(reading: Reading, container: str, field: Field) -> float | None:
    return reading.containers.get(container, ContainerReading()).stall.get(field)
