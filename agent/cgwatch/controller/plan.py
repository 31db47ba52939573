"""What to do about each node. Pure: the fleet, the reservations and the time go in, and a plan comes out."""

import math
from collections.abc import Collection, Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cgwatch.controller.fleet import FleetNode, Roster
from cgwatch.controller.guards import Budget, Guard, pool_of
from cgwatch.controller.ledger import Reservation, TaintLedger
from cgwatch.controller.placement import is_exempt, is_leaving, tolerates
from cgwatch.controller.rules import Now, Rule
from cgwatch.kube.node_json import Node, Taint
from cgwatch.model.conditions import TAINTING_TYPES
from cgwatch.model.settings.controller import nodes_allowed
from cgwatch.model.text import format_time


class Lift(Struct, frozen=True):
    taint: Taint
    why: Literal["recovered", "no-rule", "exempt", "started", "waited-too-long"]
    waited_for: str = ""


class NodeChange(Struct, frozen=True):
    """What to write on one node. It is valid only at the version that `node` has."""

    node: Node
    add: tuple[Rule, ...] = ()
    lift: tuple[Lift, ...] = ()
    reserve: Reservation | None = None  # to be written before the node is
    is_new: bool = False  # counts against the hourly limit
    free: bool = False  # its name may be freed once the node has been written
    waiting_for: str = ""  # what its start-up taint waits for; empty if it has none after this change

    @property
    def is_needed(self) -> bool:
        return bool(self.reserve or self.lift or self.free) or self.waiting_for != self.node.waiting_for

    @property
    def added(self) -> tuple[Taint, ...]:
        return tuple(dict.fromkeys(rule.taint for rule in self.add if rule.taint))

    def taints_after(self, wall_s: float) -> tuple[Taint, ...]:
        lifted = [lift.taint for lift in self.lift]
        added = (replace(t, time_added=format_time(wall_s)) if t.effect == "NoExecute" else t for t in self.added)
        return (*(taint for taint in self.node.taints if taint not in lifted), *added)


class Held(Struct, frozen=True, gc=False):
    node: str
    guard: Guard
    causes: tuple[str, ...]


class MissingDaemonSet(Struct, frozen=True, gc=False):
    """A RequiredDaemonSetMissing finding."""

    node: Node
    daemon_set: str
    detail: str


class TaintPlan(Struct, frozen=True, kw_only=True):
    changes: tuple[NodeChange, ...]
    vanished: tuple[str, ...]  # reserved names of nodes that we do not see
    held: tuple[Held, ...]
    gaps: tuple[MissingDaemonSet, ...]
    keys: tuple[str, ...]  # for the ledger
    startup_keys: tuple[str, ...]
    tainted: int
    starting: int
    cap: int


def make_plan(fleet: Roster, ledger: TaintLedger, now: Now, hold: Guard | None = None) -> TaintPlan:
    """Decide what to write on each node now. With `hold`, no taint is added."""
    return _Planner(fleet, ledger, now, "paused" if fleet.settings.paused else hold).plan()


def next_ledger(
    ledger: TaintLedger, plan: TaintPlan, reserving: Iterable[NodeChange], freed: Collection[str], now: Now
) -> TaintLedger:
    nodes = {name: reservation for name, reservation in ledger.nodes.items() if name not in freed}
    recent = list(ledger.recent(now.wall_s))
    for change in reserving:
        assert change.reserve is not None
        nodes[change.node.name] = change.reserve
        recent += [math.ceil(now.wall_s)] * change.is_new
    return TaintLedger(
        nodes=nodes,
        tainted_wall_s=tuple(recent),
        keys=plan.keys,
        startup_keys=plan.startup_keys,
        serial=ledger.serial + 1,
    )


def _stands_for(rule: Rule, member: FleetNode, taint: Taint, causes: Collection[str]) -> bool:
    """Say whether this taint is the rule's, or may be the one that the rule had before an edit.

    The old taint stays until the new one is on the node. `causes` are empty when the reservations are unreadable or
    lost; then it may be the taint of any rule that has its key or finds fault.
    """
    if rule.taint is None:
        return False
    if rule.taint.is_like(taint):
        return True
    if member.node.bears(rule.taint):
        return False
    return rule.name in causes if causes else rule.taint.key == taint.key or member.states[rule].health == "faulty"


class _Planner:
    def __init__(self, fleet: Roster, ledger: TaintLedger, now: Now, hold: Guard | None) -> None:
        self._fleet = fleet
        self._settings = fleet.settings
        self._ledger = ledger
        self._now = now
        self._hold = hold
        self._startup_keys = {*ledger.startup_keys, fleet.settings.startup.key} - fleet.settings.fault_keys
        self._fault_keys = {*ledger.keys, *fleet.settings.fault_keys} - self._startup_keys
        self._budget: Budget | None = None
        self._held: list[Held] = []

    def plan(self) -> TaintPlan:
        members, now_s = self._fleet.members, self._now.monotonic_s
        own_keys = self._fault_keys | self._startup_keys
        marked = {name for name, each in members.items() for taint in each.node.taints if taint.key in own_keys}
        notable = [
            each
            for name, each in members.items()
            if each.not_due_before_s <= now_s or each.node.waiting_for or name in marked or name in self._ledger.nodes
        ]
        changes = [self._change(member) for member in sorted(notable, key=self._priority)]
        borne = [{taint.key for taint in members[name].node.taints} for name in marked]
        in_use = {key for keys in borne for key in keys}
        startup = self._settings.startup
        # While a name is reserved, a patch with an old key may still be on its way.
        old_keys = self._fault_keys if self._ledger.nodes else self._fault_keys & in_use
        old_startup_keys = self._startup_keys & set(self._ledger.startup_keys) & in_use
        return TaintPlan(
            changes=tuple(each for each in changes if each.is_needed),
            vanished=tuple(name for name in self._ledger.nodes if name not in members),
            held=tuple(self._held),
            gaps=tuple(gap for member in notable for gap in self._gaps(member)),
            keys=tuple(sorted(self._settings.fault_keys | old_keys)),
            startup_keys=tuple(sorted(old_startup_keys | ({startup.key} if startup.enabled else set()))),
            tainted=sum(not keys.isdisjoint(self._fault_keys) for keys in borne),
            starting=sum(not keys.isdisjoint(self._startup_keys) for keys in borne),
            cap=nodes_allowed(self._settings.max_tainted, sum(each.counts_for_caps for each in members.values())),
        )

    def _priority(self, member: FleetNode) -> tuple[bool, float, str]:
        """Order the nodes for the cap: reserved ones come first, and then those that have been faulty longest."""
        since_s = min((each.since_s for each in member.states.values() if each.health == "faulty"), default=0.0)
        return member.node.name not in self._ledger.nodes, since_s, member.node.name

    def _gaps(self, member: FleetNode) -> list[MissingDaemonSet]:
        due = {rule.name: member.states[rule].detail for rule in self._due(member) if rule.kind == "daemon-set"}
        return [MissingDaemonSet(member.node, name, detail) for name, detail in due.items()]

    def _due(self, member: FleetNode) -> list[Rule]:
        return [rule for rule, state in member.states.items() if state.is_due(rule, self._now.monotonic_s)]

    def _change(self, member: FleetNode) -> NodeChange:
        node = member.node
        reservation = self._ledger.reservation(node.name, node.uid)
        causes = set(reservation.causes if reservation else ())
        own = [taint for taint in node.taints if taint.key in self._fault_keys]
        lifts = [lift for taint in own if (lift := self._lift(member, taint, causes))]
        due = [] if is_exempt(node) or is_leaving(node) else [rule for rule in self._due(member) if rule.taint]
        standing = [rule for rule in due if rule.taint and node.bears(rule.taint)]
        add = self._admitted(node, [rule for rule in due if rule not in standing], own)
        all_causes = causes | {rule.name for rule in (*standing, *add)}
        reserve = None
        if add or (all_causes != causes and self._hold != "no-reservations"):
            reserve = Reservation(node.uid, pool_of(node, self._settings.pool_labels), tuple(sorted(all_causes)))
        startup_lifts, waiting_for = self._startup(member)
        return NodeChange(
            node,
            add=tuple(add),
            lift=(*lifts, *startup_lifts),
            waiting_for=waiting_for,
            reserve=reserve,
            is_new=bool(add) and not own and reservation is None,
            free=node.name in self._ledger.nodes and not add and len(lifts) == len(own),
        )

    def _admitted(self, node: Node, wanted: list[Rule], own: list[Taint]) -> list[Rule]:
        if not wanted:
            return []
        possible = [rule for rule in wanted if not self._would_bar_its_cure(rule)]
        guard = self._hold if possible else "not-tolerated"
        if guard is None and not own:
            guard = self._room().admit(node)
        elif guard is None and not any(taint.repels for taint in own) and self._room().must_spare(node):
            guard = "last-node"  # it is counted already, but still takes pods
        if guard is None:
            return possible
        self._held.append(Held(node.name, guard, tuple(sorted({rule.name for rule in possible or wanted}))))
        return []

    def _would_bar_its_cure(self, rule: Rule) -> bool:
        daemon_set = self._fleet.daemon_sets.get(rule.name) if rule.kind == "daemon-set" else None
        return bool(daemon_set and rule.taint and not tolerates(daemon_set, rule.taint))

    def _room(self) -> Budget:
        """Return the room under the caps. It is counted only once a node is due, since that reads every node."""
        if self._budget is None:
            members = self._fleet.members.values()
            self._budget = Budget(
                members, self._ledger, self._settings, self._fault_keys, self._startup_keys, self._now.wall_s
            )
        return self._budget

    def _lift(self, member: FleetNode, taint: Taint, causes: Collection[str]) -> Lift | None:
        """Lift a taint once the rules that caused it all find the node sound, and no other rule for it finds fault."""
        if is_exempt(member.node):
            return Lift(taint, "exempt")
        rules = [rule for rule in member.states if _stands_for(rule, member, taint, causes)]
        now_s = self._now.monotonic_s
        for rule in rules:
            state = member.states[rule]
            is_bystander = causes and rule.name not in causes and state.health != "faulty"
            if is_bystander and state.health_at(now_s) == "unknown":
                continue
            if not state.has_been("sound", self._settings.release_after_s, now_s):
                return None
        return Lift(taint, "recovered" if rules else "no-rule")

    def _startup(self, member: FleetNode) -> tuple[list[Lift], str]:
        """Return the start-up taints to lift from a node, or else what they still wait for."""
        taints = [taint for taint in member.node.taints if taint.key in self._startup_keys]
        if not taints or not self._settings.startup.enabled:
            return [], ""
        awaited = _awaited(member, self._now)
        if not awaited:
            return [Lift(taint, "started") for taint in taints], ""
        if is_exempt(member.node):
            return [Lift(taint, "exempt") for taint in taints], ""
        if self._now.wall_s - member.node.created_wall_s >= self._settings.startup.max_wait_s:
            return [Lift(taint, "waited-too-long", awaited) for taint in taints], ""
        return [], awaited


def _awaited(member: FleetNode, now: Now) -> str:
    """Name what keeps a new node from taking pods, such as "DaemonSet kube-system/cilium". Empty if nothing does."""
    names = set()
    for rule, state in member.states.items():
        health = state.health_at(now.monotonic_s)
        if (health != "sound" and rule.gates_startup) or (health == "faulty" and rule.taint):
            if rule.kind == "daemon-set":
                names.add(f"DaemonSet {rule.name}")
            elif rule.name in TAINTING_TYPES and rule.name not in member.node.conditions:
                names.add("the agent's report")
            else:
                names.add(f"condition {rule.name}")
    return ", ".join(sorted(names))
