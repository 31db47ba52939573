"""One node's report, as `check -o json` prints it and the agent serves it, and what several reports cover."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from cgwatch.api.common import FindingEntry, Silence, Time, Versioned, entry_of, finding_entry
from cgwatch.model.doubt import Doubt, Reach, Skipped
from cgwatch.model.report import Report, Row
from cgwatch.model.text import format_time
from cgwatch.topics.catalog import DIAGNOSED, topics_of


class NodeEntry(Struct, frozen=True):
    name: str | None
    cgroup_version: int
    kubelet_driver: str | None
    runtime_driver: str | None
    kernel: str | None = None
    pod_data: Annotated[str, Meta(description="none, file, live or stale")] = "none"
    pod_data_error: str | None = None
    capabilities: dict[str, object] | None = None


class ContainerEntry(Struct, frozen=True):
    """A running container, with the limits that the kernel enforces on it."""

    namespace: str | None
    pod: str | None
    container: str | None
    cgroup: str
    cpu_limit_cores: float | Literal["max"] | None = None
    memory_limit_bytes: int | Literal["max"] | None = None


class CheckDocument(Versioned):
    """The open findings of one node. With any doubt, the lack of a finding is no all-clear."""

    time: Time
    node: NodeEntry
    containers: list[ContainerEntry]
    findings: list[FindingEntry]
    reach: Reach
    skipped: list[Skipped] = []
    pending: list[str] = []  # reasons that are suspected, but had not yet held for long enough
    doubts: list[Doubt] = []
    notices: list[str] = []  # about the agent itself, where that hides no finding


class FleetCheckDocument(Versioned):
    """The open findings of each node that answered."""

    nodes: Sequence[CheckDocument]
    unanswered: Sequence[Silence]
    unplaced: Sequence[FindingEntry] = ()  # of pods that have no node, and of Deployments that can create no pod


class ClosedFinding(Struct, frozen=True):
    closed: Time
    finding: FindingEntry


class ClosedDocument(Versioned):
    """The findings that closed in the last hour, as the agent serves them."""

    closed: list[ClosedFinding]


class NodeDoubt(Doubt, frozen=True):
    """Why the lack of a finding on this node is no all-clear."""

    node: str | None = None


class CoveringDocument(Versioned, kw_only=True):
    """An answer from one node or from several, with what it covers and what it is unsure of."""

    reach: Reach | None = None  # None if no node answered
    doubts: list[NodeDoubt] = []
    unanswered: Sequence[Silence] = ()


def covering(nodes: Sequence[CheckDocument], unanswered: Sequence[Silence] = ()) -> CoveringDocument:
    """Sum up the nodes' doubts, and the resources and the span that all of them cover."""
    doubts = [entry_of(NodeDoubt, doubt, node=each.node.name) for each in nodes for doubt in each.doubts]
    reaches = [each.reach for each in nodes]
    if reach := min(reaches, key=lambda each: each.span_s, default=None):
        reach = replace(
            reach,
            resources=tuple(name for name in reach.resources if all(name in each.resources for each in reaches)),
            pods=sum(each.pods for each in reaches),
            containers=sum(each.containers for each in reaches),
        )
    return CoveringDocument(reach=reach, doubts=doubts, unanswered=unanswered)


def to_document(report: Report) -> CheckDocument:
    host, feed = report.host, report.pod_feed
    drivers = report.kubelet_driver, report.runtime_driver
    return CheckDocument(
        time=format_time(report.wall_s),
        node=NodeEntry(
            host.name, host.cgroup_version, *drivers, host.kernel, feed.state, feed.error, report.capabilities
        ),
        containers=[_container_entry(row) for row in sorted(report.containers, key=lambda row: str(row.subject))],
        findings=[finding_entry(finding) for finding in report.findings],
        skipped=[replace(each, traceback=None, doubt=None) for each in report.skipped],
        pending=sorted(report.pending),
        doubts=list(report.doubts),
        reach=_reach(report),
    )


def _reach(report: Report) -> Reach:
    """A copied directory holds one sample, so it does not cover the resources whose stalls need two."""
    resources = tuple(each for each in topics_of(report.reasons) if not (report.is_copy and each in DIAGNOSED))
    span = format_time(report.wall_s - report.age_s), format_time(report.wall_s), round(report.age_s, 1)
    pods = {row.subject.pod_uid for row in report.containers if row.subject.pod_uid}
    return Reach(resources, *span, len(pods), len(report.containers))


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
