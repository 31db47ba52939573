"""The controller's metrics. Only the leader describes the fleet, so that sums over replicas are right."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cgwatch.controller.plan import NodeChange, TaintPlan

_PREFIX = "cgwatch_controller_"


class ControllerMetrics(Collector):
    """The loop sets these fields, and a scrape reads them on the server's thread."""

    def __init__(self, dry_run: bool) -> None:
        self.leads = False
        self.dry_run = dry_run
        self.plan: TaintPlan | None = None
        self.daemon_sets: list[str] = []  # those of which something is known
        self.problems: Counter[tuple[str, ...]] = Counter()
        self._added = self._removed = self._startup_timeouts = 0

    def count(self, change: NodeChange) -> None:
        self._added += len(change.added)
        self._removed += len(change.lift)
        self._startup_timeouts += any(lift.why == "waited-too-long" for lift in change.lift)

    def collect(self) -> Iterator[Metric]:
        yield _gauge("leader", "1 on the replica that holds the Lease.", self.leads)
        yield _gauge("dry_run", "1 while no node is changed.", self.dry_run)
        timeouts = "Start-up taints lifted from nodes that never became fit."
        yield CounterMetricFamily(f"{_PREFIX}startup_timeouts", timeouts, self._startup_timeouts)
        changes = CounterMetricFamily(
            f"{_PREFIX}taint_changes", "Taints that were added or removed.", labels=["change"]
        )
        changes.add_metric(["added"], self._added)
        changes.add_metric(["removed"], self._removed)
        yield changes
        yield _labelled(
            "problems", "What keeps the controller from its work; the log has more.", ["problem"], self.problems
        )
        if plan := self.plan:
            yield from _fleet(self, plan)


def _fleet(status: ControllerMetrics, plan: TaintPlan) -> Iterator[Metric]:
    yield _gauge("tainted_nodes", "Nodes that are tainted for a fault.", plan.tainted)
    yield _gauge("cap_nodes", "The most nodes that may be tainted at once.", plan.cap)
    yield _gauge("starting_nodes", "Nodes that bear the start-up taint.", plan.starting)
    would = sum(bool(change.add) for change in plan.changes) if status.dry_run else 0
    yield _gauge("would_taint_nodes", "Nodes that only the dry run keeps from a taint.", would)
    held = Counter((each.guard, cause) for each in plan.held for cause in each.causes)
    yield _labelled("held_nodes", "Nodes that are due for a taint, which a guard forbids.", ["guard", "cause"], held)
    gaps = Counter({(name,): 0 for name in status.daemon_sets})
    gaps.update((gap.daemon_set,) for gap in plan.gaps)
    yield _labelled("daemonset_missing_nodes", "Nodes that lack a required DaemonSet.", ["daemonset"], gaps)


def _gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, description, float(value))


def _labelled(name: str, description: str, labels: list[str], counts: Mapping[Any, int]) -> Metric:
    family = GaugeMetricFamily(_PREFIX + name, description, labels=labels)
    for values, count in sorted(counts.items()):
        family.add_metric(values, count)
    return family
