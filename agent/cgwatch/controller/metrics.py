"""The controller's metrics. Only the leader describes the fleet, so that sums over replicas are right."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cgwatch.controller.plan import NodeChange, TaintPlan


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
        yield _family("leader", "1 on the replica that holds the Lease.", self.leads)
        yield _family("dry_run", "1 while no node is changed.", self.dry_run)
        timeouts, changes = self._startup_timeouts, {("added",): self._added, ("removed",): self._removed}
        yield _family("startup_timeouts_total", "Start-up taints lifted from nodes that never became fit.", timeouts)
        yield _family("taint_changes_total", "Taints that were added or removed.", changes, "change")
        yield _family(
            "problems", "What keeps the controller from its work; the log has more.", self.problems, "problem"
        )
        if not (plan := self.plan):
            return
        yield _family("tainted_nodes", "Nodes that are tainted for a fault.", plan.tainted)
        yield _family("cap_nodes", "The most nodes that may be tainted at once.", plan.cap)
        yield _family("starting_nodes", "Nodes that bear the start-up taint.", plan.starting)
        would = sum(bool(change.add) for change in plan.changes) if self.dry_run else 0
        yield _family("would_taint_nodes", "Nodes that only the dry run keeps from a taint.", would)
        held = Counter((each.guard, cause) for each in plan.held for cause in each.causes)
        yield _family("held_nodes", "Nodes that are due for a taint, which a guard forbids.", held, "guard", "cause")
        gaps = Counter({(name,): 0 for name in self.daemon_sets})
        gaps.update((gap.daemon_set,) for gap in plan.gaps)
        yield _family("daemonset_missing_nodes", "Nodes that lack a required DaemonSet.", gaps, "daemonset")


def _family(name: str, description: str, values: float | Mapping[Any, int], *labels: str) -> Metric:
    """Return a counter if the name ends in _total, else a gauge. With labels, `values` is keyed by their values."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"cgwatch_controller_{name}", description, labels=labels)
    for key, value in sorted(values.items()) if isinstance(values, Mapping) else [((), values)]:
        family.add_metric(key, float(value))
    return family
