"""What `cgwatch nodes` shows. Pure, so that it can be fed from the API or from kubectl."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from cgwatch.api.nodes import ConditionRow, Coverage, NodeRow
from cgwatch.controller.placement import is_exempt, is_virtual, operating_system
from cgwatch.kube.daemon_set_json import DaemonPod
from cgwatch.kube.node_json import ConditionState, Node
from cgwatch.model.conditions import CONDITION_TYPES, FACTS_TYPE, STALE_AFTER_S, NodeFacts, parse_facts
from cgwatch.model.settings.controller import STARTING_KEY
from cgwatch.model.text import format_duration, format_time


def node_rows(
    nodes: Iterable[Node],
    agents: Iterable[DaemonPod] | None,
    wall_s: float,
    facts: Mapping[str, NodeFacts] | None = None,
) -> list[NodeRow]:
    """Return a row for each node, by name. `agents` are the agents' pods, or None where they may not be listed.

    `facts`, by node, come from the agents themselves. Without them, only agents that write conditions give any.
    """
    by_node = defaultdict(list)
    for pod in agents or ():
        by_node[pod.node].append(pod)
    return [
        _row(node, None if agents is None else by_node[node.name], (facts or {}).get(node.name), wall_s)
        for node in sorted(nodes, key=lambda node: node.name)
    ]


def _row(node: Node, agents: Sequence[DaemonPod] | None, facts: NodeFacts | None, wall_s: float) -> NodeRow:
    ours = {kind: node.conditions[kind] for kind in CONDITION_TYPES if kind in node.conditions}
    facts = facts or (parse_facts(ours[FACTS_TYPE].message) if FACTS_TYPE in ours else NodeFacts())
    silent_s = min((wall_s - condition.heard_wall_s for condition in ours.values()), default=None)
    coverage, detail = _coverage(node, agents, silent_s)
    conditions = tuple(_condition_row(kind, condition, wall_s) for kind, condition in ours.items())
    return NodeRow(
        name=node.name,
        ready=node.ready,
        coverage=coverage,
        coverage_detail=detail,
        exempt=is_exempt(node),
        image=node.system.os_image or None,
        kernel=node.system.kernel_version or None,
        runtime=node.system.container_runtime_version or None,
        kubelet=node.system.kubelet_version or None,
        cgroup_version=facts.cgroup_version,
        kubelet_driver=facts.kubelet_driver,
        runtime_driver=facts.runtime_driver,
        conditions=conditions,
        taints=tuple(map(str, node.taints)),
        waiting_for=_waiting_for(node),
        faults=[each.type for each in conditions if each.status == "True" and not each.stale],
    )


def _waiting_for(node: Node) -> str | None:
    """Say what the node's start-up taint waits for. An annotation on a node without taints is left over."""
    if node.waiting_for and node.taints:
        return node.waiting_for
    return "the controller" if any(taint.key == STARTING_KEY for taint in node.taints) else None


def _condition_row(kind: str, condition: ConditionState, wall_s: float) -> ConditionRow:
    since = format_time(condition.changed_wall_s) if condition.changed_wall_s else None
    stale = wall_s - condition.heard_wall_s > STALE_AFTER_S
    return ConditionRow(kind, condition.status, condition.reason, condition.message, since, stale)


def _coverage(node: Node, agents: Sequence[DaemonPod] | None, silent_s: float | None) -> tuple[Coverage, str | None]:
    if is_virtual(node):
        return "not-applicable", "a virtual node"
    if operating_system(node) != "linux":
        return "not-applicable", "not Linux"
    heard = silent_s is not None and silent_s <= STALE_AFTER_S
    if agents:
        if not any(pod.ready for pod in agents):
            return "unmonitored", max(agents, key=lambda pod: pod.created_wall_s).trouble
        return ("covered", None) if node.ready else ("unknown", "the node is not ready")
    if agents is not None:
        return "unmonitored", "no agent pod"
    if silent_s is None:
        return "unknown", "pods may not be listed"
    return ("covered", None) if heard else ("unmonitored", f"silent for {format_duration(silent_s)}")
