"""Judges a node by each rule, and remembers since when that verdict has held."""

import math
from collections.abc import Collection, Container
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from cgwatch.controller.placement import belongs, is_leaving, owns
from cgwatch.kube.daemon_set_json import DaemonPod, DaemonSet
from cgwatch.kube.node_json import ConditionState, Node, Taint
from cgwatch.model.conditions import TAINTING_TYPES, is_cleared, is_proven
from cgwatch.model.settings.controller import ControllerSettings

NodeHealth = Literal["faulty", "sound", "unknown"]


class Now(NamedTuple):
    monotonic_s: float
    wall_s: float

    def place(self, wall_s: float) -> float:
        """Convert another machine's timestamp to our monotonic clock. One from the future counts as now."""
        return self.monotonic_s - max(0.0, self.wall_s - wall_s)


class Rule(Struct, frozen=True, kw_only=True, cache_hash=True):
    name: str  # a condition's type, or a DaemonSet's NAMESPACE/NAME
    kind: Literal["condition", "daemon-set"]
    taint: Taint | None  # None where it only reports, or only holds a new node back
    taint_after_s: float
    gates_startup: bool
    broken_status: str = "True"
    stale_after_s: float = math.inf
    grace_s: float = 0.0


class RuleState(Struct, frozen=True, gc=False):
    """One rule's verdict on one node. This process times it, so a node's wrong clock cannot hasten a taint."""

    health: NodeHealth
    since_s: float
    fresh_until_s: float = math.inf
    excused_until_s: float = -math.inf
    condition: ConditionState | None = None
    detail: str = ""

    def health_at(self, now_s: float) -> NodeHealth:
        return self.health if now_s <= self.fresh_until_s else "unknown"

    def has_been(self, health: NodeHealth, duration_s: float, now_s: float) -> bool:
        return self.health_at(now_s) == health and now_s - self.since_s >= duration_s

    def due_at_s(self, rule: Rule) -> float:
        """Return when a fault that goes on is due for its taint. Even a stuck rollout gets no more than the grace."""
        if self.health != "faulty":
            return math.inf
        return max(self.since_s + rule.taint_after_s, min(self.excused_until_s, self.since_s + rule.grace_s))

    def is_due(self, rule: Rule, now_s: float) -> bool:
        return self.due_at_s(rule) <= now_s <= self.fresh_until_s


def rules_of(settings: ControllerSettings, namespace: str) -> tuple[Rule, ...]:
    rules = [
        Rule(
            name=each.condition,
            kind="condition",
            taint=Taint(each.key, each.effect),
            taint_after_s=settings.taint_after_s if each.taint_after_s is None else each.taint_after_s,
            gates_startup=each.condition in TAINTING_TYPES,
            broken_status=str(each.broken_when),
            stale_after_s=(settings.stale_after_s if each.stale_after_s is None else each.stale_after_s) or math.inf,
        )
        for each in settings.rules
    ]
    rules += [
        Rule(
            name=kind,
            kind="condition",
            taint=None,
            taint_after_s=settings.taint_after_s,
            gates_startup=True,
            stale_after_s=settings.stale_after_s or math.inf,
        )
        for kind in TAINTING_TYPES
        if settings.startup.enabled and all(each.condition != kind for each in settings.rules)
    ]
    rules += [
        Rule(
            name=f"{each.namespace or namespace}/{each.name}",
            kind="daemon-set",
            taint=None if each.report_only else Taint(each.key, each.effect),
            taint_after_s=settings.taint_after_s,
            gates_startup=not each.report_only,
            grace_s=settings.grace_s,
        )
        for each in settings.daemon_sets
    ]
    return tuple(dict.fromkeys(rules))


def read_condition(rule: Rule, node: Node, before: RuleState | None, now: Now) -> RuleState:
    condition = node.conditions.get(rule.name)
    if condition is None:
        return RuleState("unknown", now.monotonic_s)
    if before and before.condition == condition:
        return before
    heard_s = now.place(condition.heard_wall_s)
    state = RuleState(_judge(rule, condition), now.monotonic_s, heard_s + rule.stale_after_s, condition=condition)
    # Another transition time means that it changed and changed back between two looks.
    unbroken = before and before.condition and before.condition.changed_wall_s == condition.changed_wall_s
    return _continued(state, before if unbroken else None, now)


def _judge(rule: Rule, condition: ConditionState) -> NodeHealth:
    if rule.name in TAINTING_TYPES:
        status = (condition.status, condition.reason)
        return "faulty" if is_proven(*status) else "sound" if is_cleared(*status) else "unknown"
    if condition.status not in ("True", "False"):
        return "unknown"
    return "faulty" if condition.status == rule.broken_status else "sound"


def read_daemon_set(
    rule: Rule,
    node: Node,
    daemon_set: DaemonSet | None,
    pods: Collection[DaemonPod],
    own_keys: Container[str],
    before: RuleState | None,
    now: Now,
) -> RuleState:
    """Judge whether the node runs the DaemonSet. `pods` are those on the node that its selector matches."""
    health = judge_daemon_set(node, daemon_set, pods, own_keys)
    if daemon_set is None or health != "faulty":
        return _continued(RuleState(health, now.monotonic_s), before, now)
    newest = max((pod for pod in pods if owns(daemon_set, pod)), key=lambda pod: pod.created_wall_s, default=None)
    born_wall_s = max(node.created_wall_s, daemon_set.created_wall_s, newest.created_wall_s if newest else 0.0)
    state = RuleState(
        health,
        now.monotonic_s,
        excused_until_s=math.inf if daemon_set.rolling else now.place(born_wall_s) + rule.grace_s,
        detail=f"its pod {newest.name} is {newest.trouble}" if newest else "it has no pod there",
    )
    return _continued(state, before, now)


def judge_daemon_set(
    node: Node, daemon_set: DaemonSet | None, pods: Collection[DaemonPod], own_keys: Container[str]
) -> NodeHealth:
    if daemon_set is None or daemon_set.deleting:
        return "unknown"
    place = belongs(daemon_set, node, own_keys)
    if place == "no":
        return "sound"
    # Kubernetes keeps pods off a node that is down, and its pods' state is hearsay. Tainting it would waste the cap.
    if not node.ready or is_leaving(node):
        return "unknown"
    if any(pod.ready and owns(daemon_set, pod) for pod in pods):
        return "sound"
    return "faulty" if place == "yes" else "unknown"


def _continued(state: RuleState, before: RuleState | None, now: Now) -> RuleState:
    if before and before.health_at(now.monotonic_s) == state.health:
        return replace(state, since_s=before.since_s)
    return state
