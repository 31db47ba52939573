"""The cluster as last seen, with each rule's state on each node. Only the nodes that changed are read again."""

import math
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from cgwatch.controller.placement import belongs, is_exempt
from cgwatch.controller.rules import Now, Rule, RuleState, read_condition, read_daemon_set, rules_of
from cgwatch.kube.daemon_set_json import DaemonPod, DaemonSet
from cgwatch.kube.node_json import Node
from cgwatch.model.settings.controller import ControllerSettings

DaemonPodKey = tuple[str, str]  # node, name


class News(Struct, frozen=True):
    """What changed. None is a node or pod that is gone, or a DaemonSet of which nothing is known."""

    nodes: Mapping[str, Node | None] = {}
    daemon_sets: Mapping[str, DaemonSet | None] = {}
    pods: Mapping[str, Mapping[DaemonPodKey, DaemonPod | None]] = {}  # by DaemonSet


class FleetNode(Struct, frozen=True, gc=False):
    node: Node
    states: dict[Rule, RuleState]
    not_due_before_s: float  # so that a plan can pass over the node without reading its rules
    counts_for_caps: bool  # some rule could taint it; other nodes would only swell a percentage


class Roster:
    def __init__(self, settings: ControllerSettings, namespace: str) -> None:
        self.members: dict[str, FleetNode] = {}
        self.daemon_sets: dict[str, DaemonSet | None] = {}
        self._pods: dict[tuple[str, str], dict[str, DaemonPod]] = {}  # by DaemonSet and node
        self._namespace = namespace
        self._adopt(settings)

    def configure(self, settings: ControllerSettings, now: Now) -> None:
        """Judge every node by new settings. A rule that was edited starts its clocks anew."""
        self._adopt(settings)
        self._read([member.node for member in self.members.values()], now)

    def observe(self, news: News, now: Now) -> None:
        touched = {node for pods in news.pods.values() for node, _ in pods}
        for name, pods in news.pods.items():
            self._store_pods(name, pods)
        if any(self.daemon_sets.get(name) != daemon_set for name, daemon_set in news.daemon_sets.items()):
            touched = set(self.members)
        self.daemon_sets.update(news.daemon_sets)
        nodes = {name: self.members[name].node for name in touched if name in self.members}
        for name, node in news.nodes.items():
            if node is None:
                self.members.pop(name, None)
                nodes.pop(name, None)
            else:
                nodes[name] = node
        self._read(nodes.values(), now)

    def restart_clocks(self, now: Now) -> None:
        """Time every verdict from now, since nothing is known to have lasted while we were not looking."""
        for member in self.members.values():
            for rule, state in member.states.items():
                member.states[rule] = replace(state, since_s=now.monotonic_s)

    def _adopt(self, settings: ControllerSettings) -> None:
        self.settings = settings
        self.rules = rules_of(settings, self._namespace)
        self.own_keys = settings.fault_keys | {settings.startup.key}

    def _store_pods(self, daemon_set: str, pods: Mapping[DaemonPodKey, DaemonPod | None]) -> None:
        for (node, name), pod in pods.items():
            here = self._pods.setdefault((daemon_set, node), {})
            if pod:
                here[name] = pod
                continue
            here.pop(name, None)
            if not here:
                del self._pods[daemon_set, node]

    def _read(self, nodes: Iterable[Node], now: Now) -> None:
        for node in nodes:
            known = self.members.get(node.name)
            before = known.states if known and known.node.uid == node.uid else {}
            states = {rule: self._state(rule, node, before.get(rule), now) for rule in self.rules}
            due_s = min((state.due_at_s(rule) for rule, state in states.items()), default=math.inf)
            counts = not is_exempt(node) and any(self._applies(rule, node) for rule in self.rules if rule.taint)
            self.members[node.name] = FleetNode(node, states, due_s, counts)

    def _applies(self, rule: Rule, node: Node) -> bool:
        if rule.kind == "condition":
            return rule.name in node.conditions
        daemon_set = self.daemon_sets.get(rule.name)
        return daemon_set is not None and belongs(daemon_set, node, self.own_keys) != "no"

    def _state(self, rule: Rule, node: Node, before: RuleState | None, now: Now) -> RuleState:
        if rule.kind == "condition":
            return read_condition(rule, node, before, now)
        pods = self._pods.get((rule.name, node.name), {}).values()
        return read_daemon_set(rule, node, self.daemon_sets.get(rule.name), pods, self.own_keys, before, now)
