"""The controller's metrics. Only the leader describes the fleet, so that sums over replicas are right."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TypeVar

from msgspec import Struct
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from cgwatch.controller.plan import Plan

Labels = TypeVar("Labels", bound=tuple[str, ...])

_PREFIX = "cgwatch_controller_"


class Totals(Struct):
    added: int = 0
    removed: int = 0
    startup_timeouts: int = 0


class Status(Struct, frozen=True, kw_only=True):
    leads: bool = False
    dry_run: bool = True
    plan: Plan | None = None
    daemon_sets: tuple[str, ...] = ()  # those of which something is known
    problems: tuple[str, ...] = ()


def families(status: Status, totals: Totals) -> Iterator[Metric]:
    yield _gauge("leader", "1 on the replica that holds the Lease.", status.leads)
    yield _gauge("dry_run", "1 while no node is changed.", status.dry_run)
    yield CounterMetricFamily(
        f"{_PREFIX}startup_timeouts",
        "Start-up taints lifted from nodes that never became fit.",
        totals.startup_timeouts,
    )
    changes = CounterMetricFamily(f"{_PREFIX}taint_changes", "Taints that were added or removed.", labels=["change"])
    changes.add_metric(["added"], totals.added)
    changes.add_metric(["removed"], totals.removed)
    yield changes
    problems = Counter((problem,) for problem in status.problems)
    yield _labelled("problems", "What keeps the controller from its work; the log has more.", ["problem"], problems)
    if status.plan:
        yield from _fleet(status, status.plan)


def _fleet(status: Status, plan: Plan) -> Iterator[Metric]:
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


def _labelled(name: str, description: str, labels: list[str], counts: Mapping[Labels, int]) -> Metric:
    family = GaugeMetricFamily(_PREFIX + name, description, labels=labels)
    for values, count in sorted(counts.items()):
        family.add_metric(values, count)
    return family
