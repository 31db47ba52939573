"""Picks the one pod or node for a command that can look at only one."""

import sys

from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.model.errors import UserError
from cgwatch.model.finding import SEVERITY_RANK
from cgwatch.model.pod import Pod
from cgwatch.model.text import counted, printable
from cgwatch.plugin.fleet import Fleet

_NAMED_NODES = 3


def named_pods(fleet: Fleet) -> tuple[Pod, ...]:
    if not fleet.selection.pods:
        raise UserError("say which pod: give its name, deployment/NAME or -l")
    return fleet.selection.pods


def worst_pod(fleet: Fleet) -> Pod:
    """Of several, the one with the gravest finding among those whose agent answers."""
    pods = named_pods(fleet)
    if len(pods) == 1:
        return pods[0]
    reports = fleet.reports()
    reports.conclude(EXIT_CLEAR)

    def gravity(pod: Pod) -> tuple[int, bool]:
        findings = (each for each in reports.by_node[str(pod.node_name)].findings if each.pod_uid == pod.uid)
        is_running = any(container.state == "running" for container in pod.containers) and not pod.deleting
        return max((SEVERITY_RANK[each.severity] for each in findings), default=0), is_running

    worst = max((pod for pod in pods if pod.node_name in reports.by_node), key=gravity, default=None)
    if worst is None:
        raise UserError("no agent of these pods answered")
    why = "it has the gravest finding" if gravity(worst)[0] else "none has a finding"
    print(printable(f"Of {counted(len(pods), 'pod')}, taking {worst.namespace}/{worst.name}: {why}."), file=sys.stderr)
    return worst


def one_node(fleet: Fleet) -> tuple[str, Pod | None]:
    """The node, and the pod that it was chosen for, if any."""
    if fleet.selection.pods:
        pod = worst_pod(fleet)
        return str(pod.node_name), pod
    nodes = [agent.node for agent in fleet.agents()]
    if len(nodes) != 1:
        some = ", ".join(nodes[:_NAMED_NODES]) + (", ..." if len(nodes) > _NAMED_NODES else "")
        raise UserError(f"that is {counted(len(nodes), 'node')} ({some}): give a pod, deployment/NAME or node/NAME")
    return nodes[0], None
