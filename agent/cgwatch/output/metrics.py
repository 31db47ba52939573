"""The agent's Prometheus metrics, from its last report."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, get_args, get_type_hints

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from cgwatch import __version__
from cgwatch.model.finding import NODE, SEVERITY_RANK
from cgwatch.model.past import HistoryStatus
from cgwatch.model.receipt import Receipt
from cgwatch.model.report import Report, Row
from cgwatch.model.sample import Sample
from cgwatch.model.settings import MetricsLevel
from cgwatch.model.text import printable
from cgwatch.output.series import FULL, FULL_POD, STANDARD, SeriesText, gauge_text, subject_labels
from cgwatch.rescue.news import RescueOutcome
from cgwatch.topics.catalog import NODE_SERIES, POD_SERIES

_FINDING_LABELS = ("reason", "resource", "namespace", "pod", "container")
_INFO_LABELS = (*_FINDING_LABELS, "cause", "workload", "workload_kind")
_LATENCY_BUCKETS_S = (1, 2, 5, 10, 30, 60, 300, 900, 3600)


class AgentHealth(NamedTuple):
    """How the agent itself is doing."""

    sweeps: int = 0
    sweep_s: float = 0.0
    reads: int = 0
    read_errors: int = 0
    config_is_valid: bool = True
    history: HistoryStatus | None = None


class Metrics(Collector):
    """The agent's metrics. The sampling thread calls `count`, and the HTTP server's thread calls `render`."""

    def __init__(self, level: MetricsLevel) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._resizes = Counter("cgwatch_resizes", "Resizes seen, by outcome.", ["outcome"], registry=self._registry)
        for outcome in get_args(get_type_hints(Receipt)["outcome"]):
            self._resizes.labels(outcome)
        self._latency = Histogram(
            "cgwatch_resize_latency_seconds",
            "Time from seeing a resize to seeing it in the kernel.",
            buckets=_LATENCY_BUCKETS_S,
            registry=self._registry,
        )
        self._rescues = Counter(
            "cgwatch_rescues", "What rescues did, or could not do.", ["resource", "outcome"], registry=self._registry
        )
        for labels in product(("memory", "cpu"), get_args(RescueOutcome)):
            self._rescues.labels(*labels)
        families = {"findings": (), "standard": STANDARD, "full": FULL}[level]
        self._containers = SeriesText("cgwatch_container_", families)
        self._pods = SeriesText("cgwatch_pod_", {"findings": (), "standard": POD_SERIES, "full": FULL_POD}[level])
        self._node_families = () if level == "findings" else NODE_SERIES
        self._scraped: tuple[Report, AgentHealth, float]

    def count(self, receipt: Receipt) -> None:
        self._resizes.labels(receipt.outcome).inc()
        if receipt.outcome == "landed":
            self._latency.observe(receipt.latency_s)

    def count_rescue(self, resource: str, outcome: RescueOutcome) -> None:
        """Any thread may call this."""
        self._rescues.labels(resource, outcome).inc()

    def render(self, report: Report, health: AgentHealth, now_s: float, accept: str = "") -> tuple[bytes, str]:
        """Return the metrics in the format that the Accept header asks for, and their content type."""
        encode, content_type = choose_encoder(accept)
        openmetrics = "openmetrics" in content_type
        series = self._containers.render((*report.stopped, *report.containers), openmetrics)
        series += self._pods.render(report.pods, openmetrics) + _findings_text(report) + _checks_text(report)
        self._scraped = (report, health, now_s)
        return series.encode() + encode(self._registry), content_type

    def collect(self) -> Iterator[Metric]:
        report, health, now_s = self._scraped
        yield _node_info(report)
        for family in self._node_families:
            if (value := family.value(Row(NODE, "", Sample(), None, None, report.node_totals))) is not None:
                kind = CounterMetricFamily if family.name.endswith("_total") else GaugeMetricFamily
                yield kind(f"cgwatch_node_{family.name}", family.help, value)
        yield from _health_metrics(report, health, now_s)
        if health.history:
            yield from _history_metrics(health.history)


def _findings_text(report: Report) -> str:
    severities: dict[tuple[str, ...], int] = {}
    infos: dict[tuple[str, ...], int] = {}
    for finding in (each for each in report.findings if not each.muted):  # the worst come first
        labels = (finding.reason, finding.resource or "", *subject_labels(finding.subject).values())
        if labels not in severities:
            workload = finding.subject.workload
            owner = (printable(workload.name), printable(workload.kind)) if workload else ("", "")
            severities[labels] = SEVERITY_RANK[finding.severity]
            infos[*labels, finding.cause or "", *owner] = 1
    text = gauge_text("cgwatch_finding", "An open finding: 1 info, 2 warning, 3 critical.", _FINDING_LABELS, severities)
    return text + gauge_text("cgwatch_finding_info", "An open finding's cause and workload.", _INFO_LABELS, infos)


def _checks_text(report: Report) -> str:
    failed = {each.check for each in report.skipped if each.failed}
    success: dict[tuple[str, ...], bool] = {(check,): check not in failed for check in (*report.checks, "meters")}
    return gauge_text("cgwatch_check_success", "0 while this check raises an error.", ["check"], success)


def _node_info(report: Report) -> Metric:
    labels = {
        "version": __version__,
        "cgroup_version": str(report.host.cgroup_version),
        "kubelet_driver": report.kubelet_driver or "",
        "runtime_driver": report.runtime_driver or "",
    }
    info = GaugeMetricFamily("cgwatch_node_info", "cgwatch's version, and the node's cgroups.", labels=list(labels))
    info.add_metric(list(labels.values()), 1)
    return info


def _history_metrics(status: HistoryStatus) -> Iterator[Metric]:
    yield GaugeMetricFamily("cgwatch_history_ok", "0 while history is not kept as configured.", not status.trouble)
    yield GaugeMetricFamily(
        "cgwatch_history_size_bytes", "The history's size, on disk or in memory.", status.size_bytes
    )
    yield CounterMetricFamily("cgwatch_history_lost_seconds", "Time whose history was not written.", status.lost_s)


def _health_metrics(report: Report, health: AgentHealth, now_s: float) -> Iterator[Metric]:
    yield GaugeMetricFamily("cgwatch_containers", "Running containers matched to a cgroup.", len(report.containers))
    yield GaugeMetricFamily(
        "cgwatch_sample_age_seconds", "Time since the last sweep.", max(0, now_s - report.monotonic_s)
    )
    yield SummaryMetricFamily(
        "cgwatch_sweep_duration_seconds", "Time spent reading cgroups.", health.sweeps, health.sweep_s
    )
    yield CounterMetricFamily("cgwatch_reads", "Cgroup files read.", health.reads)
    yield CounterMetricFamily(
        "cgwatch_read_errors", "Cgroup files that were unreadable or malformed.", health.read_errors
    )
    yield GaugeMetricFamily(
        "cgwatch_config_valid", "0 while the configuration file is refused.", health.config_is_valid
    )
    feed = report.pod_feed
    if feed.state != "none":
        yield GaugeMetricFamily("cgwatch_pod_data_stale", "1 while pods cannot be followed.", feed.state == "stale")
    if feed.heard_s is not None:
        age_s = max(0, now_s - feed.heard_s)
        yield GaugeMetricFamily("cgwatch_pod_data_age_seconds", "Time since the pod watch last heard anything.", age_s)
