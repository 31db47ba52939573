"""A report as the JSON that `check -o json` prints and the agent serves. Users script against these names."""

import math

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cgwatch.model.doubt import Doubt, Reach, Skipped
from cgwatch.model.finding import Finding, Fix, Severity, Subject
from cgwatch.model.pod import Workload
from cgwatch.model.report import Report, Row
from cgwatch.model.text import format_time
from cgwatch.topics.catalog import DIAGNOSED, topics_of

DOCUMENT_VERSION = 1


class NodeEntry(Struct):
    name: str | None
    cgroup_version: int
    kubelet_driver: str | None
    runtime_driver: str | None
    kernel: str | None = None
    pod_data: str = "none"  # none, file, live or stale
    pod_data_error: str | None = None
    capabilities: dict[str, object] | None = None


class ContainerEntry(Struct):
    namespace: str | None
    pod: str | None
    container: str | None
    cgroup: str
    cpu_limit_cores: float | str | None = None  # the kernel's effective limits: a number, "max" or unknown
    memory_limit_bytes: int | str | None = None


class FindingEntry(Struct, kw_only=True):
    reason: str
    resource: str | None
    cause: str | None
    severity: Severity
    namespace: str | None
    pod: str | None
    container: str | None
    pod_uid: str | None
    workload: Workload | None
    cgroup: str | None  # only for a cgroup that has no pod
    since: str | None
    muted: bool
    message: str
    evidence: dict[str, object]
    fix: Fix | None
    unconfirmed: str | None = None  # why it stands as it was last seen

    @property
    def where(self) -> str:
        return str(Subject(self.namespace, self.pod, self.container, cgroup=self.cgroup))


class Document(Struct):
    version: int
    time: str
    node: NodeEntry
    containers: list[ContainerEntry]
    findings: list[FindingEntry]
    skipped: list[Skipped] = []
    pending: list[str] = []  # reasons that are suspected, but had not yet held for long enough

    doubts: list[Doubt] = []
    reach: Reach | None = None
    notices: list[str] = []  # about the agent itself, where that hides no finding


def to_document(report: Report) -> Document:
    host, feed = report.host, report.pod_feed
    drivers = report.kubelet_driver, report.runtime_driver
    rows = sorted(report.containers, key=lambda row: str(row.subject))
    return Document(
        version=DOCUMENT_VERSION,
        time=format_time(report.wall_s),
        node=NodeEntry(
            host.name, host.cgroup_version, *drivers, host.kernel, feed.state, feed.error, report.capabilities
        ),
        containers=[_container_entry(row) for row in rows],
        findings=[finding_entry(finding) for finding in report.findings],
        skipped=[replace(each, traceback=None) for each in report.skipped],
        pending=sorted(report.pending),
        doubts=list(report.doubts),
        reach=_reach(report),
    )


def _reach(report: Report) -> Reach:
    """A copy is one moment, so it tells nothing of the resources whose stalls are rates."""
    resources = tuple(each for each in topics_of(report.reasons) if not (report.is_copy and each in DIAGNOSED))
    span = format_time(report.wall_s - report.age_s), format_time(report.wall_s), round(report.age_s, 1)
    pods = {row.subject.pod_uid for row in report.containers if row.subject.pod_uid}
    return Reach(resources, *span, len(pods), len(report.containers))


def decode_document(json: bytes) -> Document:
    """Raises msgspec.DecodeError."""
    return msgspec.json.decode(json, type=Document)


def finding_entry(finding: Finding) -> FindingEntry:
    return FindingEntry(
        reason=finding.reason,
        resource=finding.resource,
        cause=finding.cause,
        severity=finding.severity,
        **msgspec.structs.asdict(finding.subject),
        since=None if finding.since_wall_s is None else format_time(finding.since_wall_s),
        muted=finding.muted,
        message=finding.message,
        evidence=finding.evidence,
        fix=finding.fix,
        unconfirmed=finding.unconfirmed,
    )


def _container_entry(row: Row) -> ContainerEntry:
    subject, cores, size = row.subject, row.cpu_limit_cores, row.memory_limit_bytes
    return ContainerEntry(
        subject.namespace,
        subject.pod,
        subject.container,
        row.cgroup,
        "max" if cores == math.inf else cores,
        "max" if size == math.inf else None if size is None else int(size),
    )
