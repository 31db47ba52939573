"""What the controller has to say, and when: once for each change, however long a state lasts."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Literal

from msgspec import Struct

from cgwatch.controller.fleet import Roster
from cgwatch.controller.guards import Guard
from cgwatch.controller.placement import tolerates
from cgwatch.controller.plan import Held, Lift, NodeChange, TaintPlan
from cgwatch.controller.rules import Rule
from cgwatch.kube.node_json import Node, Taint
from cgwatch.model.text import counted

Problem = Literal[
    "api", "bad-config", "no-reservations", "write-refused", "daemonset-not-found", "not-tolerated", "startup-off"
]

_GUARDS: dict[Guard, str] = {
    "cap": "the cap of the cluster is reached (max-tainted)",
    "pool-cap": "the cap of the pool is reached (max-tainted-per-pool)",
    "hourly-limit": "the limit for one hour is reached (max-per-hour)",
    "last-node": "the pool has no other schedulable node (taint-last-node)",
    "not-tolerated": "the DaemonSet does not tolerate the taint, and so could never come back",
    "paused": "the controller is paused",
    "bad-config": "the edited configuration was refused",
    "no-reservations": "the reservations cannot be read or written",
}
_LIFTS = {
    "recovered": "the node has recovered",
    "no-rule": "no rule calls for it any more",
    "exempt": "the node is opted out, virtual or part of the control plane",
    "started": "the node is fit for pods",
}


class Notice(Struct, frozen=True):
    reason: str  # the Event's reason
    message: str
    node: Node | None = None  # None for the controller as a whole
    is_warning: bool = True
    is_event: bool = True


class OpenNotices:
    """Turns the notices that hold now into those that are new."""

    def __init__(self) -> None:
        self._open: set[Hashable] = set()

    def new(self, standing: Mapping[Hashable, Notice]) -> list[Notice]:
        known, self._open = self._open, set(standing)
        return [notice for key, notice in standing.items() if key not in known]


def of_change(change: NodeChange) -> Iterator[Notice]:
    """Describe a change that has been written to its node."""
    for taint in change.added:
        yield Notice("NodeTainted", f"Added the taint {taint} for {_causes(change, taint)}.", change.node)
    for lift in change.lift:
        reason = "StartupWaitExceeded" if lift.why == "waited-too-long" else "NodeReleased"
        message = f"Removed the taint {lift.taint}: {_why(lift)}."
        yield Notice(reason, message, change.node, is_warning=lift.why == "waited-too-long")
    if change.waiting_for not in ("", change.node.waiting_for):
        message = f"The start-up taint keeps pods off this node. It waits for {change.waiting_for}."
        yield Notice("StartupWaiting", message, change.node, is_warning=False)


def of_dry_run(plan: TaintPlan) -> dict[Hashable, Notice]:
    notices: dict[Hashable, Notice] = {}
    for change in plan.changes:
        for taint in change.added:
            message = f"Dry run: would add the taint {taint} for {_causes(change, taint)}."
            notices[change.node.uid, "add", taint] = Notice("WouldTaint", message, change.node)
        for lift in change.lift:
            message = f"Dry run: would remove the taint {lift.taint}: {_why(lift)}."
            notices[change.node.uid, "lift", lift.taint] = Notice("WouldRelease", message, change.node, False)
    return notices


def of_gaps(plan: TaintPlan) -> dict[Hashable, Notice]:
    return {
        (gap.node.uid, gap.daemon_set): Notice(
            "RequiredDaemonSetMissing", f"The DaemonSet {gap.daemon_set} should run here, but {gap.detail}.", gap.node
        )
        for gap in plan.gaps
    }


def of_held(plan: TaintPlan) -> dict[Hashable, Notice]:
    """Describe what each guard holds back. It is said again when the main cause changes or the nodes double."""
    by_guard: dict[Guard, list[Held]] = {}
    for held in plan.held:
        by_guard.setdefault(held.guard, []).append(held)
    notices: dict[Hashable, Notice] = {}
    for guard, nodes in by_guard.items():
        causes = Counter(cause for held in nodes for cause in held.causes).most_common(3)
        shared = ", ".join(f"{cause} on {count}" for cause, count in causes)
        names = ", ".join(held.node for held in nodes[:3]) + (", ..." if len(nodes) > 3 else "")
        message = f"Held back the taint of {counted(len(nodes), 'node')} ({names}): {_GUARDS[guard]}. Cause: {shared}."
        notices[guard, causes[0][0], len(nodes).bit_length()] = Notice("TaintsHeldBack", message)
    return notices


def of_problems(problems: Iterable[tuple[Problem, str]]) -> dict[Hashable, Notice]:
    """Describe the controller's own problems. One with the API server is only logged, since its Event would fail."""
    return {
        (problem, message): Notice("ControllerProblem", message, is_event=problem != "api")
        for problem, message in problems
    }


def setup_problems(fleet: Roster, absent: Iterable[str], plan: TaintPlan) -> Iterator[tuple[Problem, str]]:
    """Find mistakes in how the controller and the cluster were set up."""
    startup = fleet.settings.startup
    for name in absent:
        yield "daemonset-not-found", f"The required DaemonSet {name} does not exist, so its rule moves no taint."
    for rule in fleet.rules:
        for taint in _intolerable(fleet, rule):
            cure = f"Add {{key: {taint.key}, operator: Exists}} to its tolerations."
            yield "not-tolerated", f"The required DaemonSet {rule.name} does not tolerate the taint {taint}. {cure}"
    if plan.starting and not startup.enabled:
        yield "startup-off", "Nodes bear the start-up taint, and nothing lifts it: controller.startup.enabled is off."


def _intolerable(fleet: Roster, rule: Rule) -> list[Taint]:
    daemon_set, startup = fleet.daemon_sets.get(rule.name), fleet.settings.startup
    if rule.kind != "daemon-set" or daemon_set is None or rule.taint is None:
        return []
    taints = [rule.taint, *([Taint(startup.key, "NoSchedule")] if startup.enabled else [])]
    return [taint for taint in taints if not tolerates(daemon_set, taint)]


def _causes(change: NodeChange, taint: Taint) -> str:
    rules = [rule for rule in change.add if rule.taint == taint]
    return ", ".join(rule.name if rule.kind == "condition" else f"the missing DaemonSet {rule.name}" for rule in rules)


def _why(lift: Lift) -> str:
    return _LIFTS.get(lift.why) or f"the maximum wait has passed, still waiting for {lift.waited_for}"
