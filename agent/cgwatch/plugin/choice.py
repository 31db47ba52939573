"""Picks the one pod or node for a command that can look at only one."""

import argparse
import sys

from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.history.episodes import gravity
from cgwatch.model.errors import UserError
from cgwatch.model.finding import SEVERITY_RANK
from cgwatch.model.past import DEATHS, Past, PastPod
from cgwatch.model.pod import Pod
from cgwatch.model.text import counted, printable
from cgwatch.output.past import worst_finding
from cgwatch.plugin.fleet import Fleet
from cgwatch.plugin.past import fleet_past, past_nodes, past_query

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

    def urgency(pod: Pod) -> tuple[int, bool]:
        findings = (each for each in reports.by_node[str(pod.node_name)].findings if each.pod_uid == pod.uid)
        is_running = any(container.state == "running" for container in pod.containers) and not pod.deleting
        return max((SEVERITY_RANK[each.severity] for each in findings), default=0), is_running

    worst = max((pod for pod in pods if pod.node_name in reports.by_node), key=urgency, default=None)
    if worst is None:
        raise UserError("no agent of these pods answered")
    why = "it has the gravest finding" if urgency(worst)[0] else "none has a finding"
    print(printable(f"Of {counted(len(pods), 'pod')}, taking {worst.namespace}/{worst.name}: {why}."), file=sys.stderr)
    return worst


def one_node(fleet: Fleet) -> tuple[str, Pod | None]:
    """The node, and the pod that it was chosen for, if any."""
    if fleet.selection.pods:
        pod = worst_pod(fleet)
        return str(pod.node_name), pod
    return _only([agent.node for agent in fleet.agents()]), None


def worst_past_pod(pasts: dict[str, Past]) -> tuple[str, PastPod]:
    """The one with the gravest finding, else one that died, else the latest; and its node."""

    def urgency(entry: tuple[str, PastPod]) -> tuple[object, ...]:
        past, pod = pasts[entry[0]], entry[1]
        worst = worst_finding(pod, past)
        has_died = any(each.kind in DEATHS and each.subject.pod_uid == pod.pod.uid for each in past.marks)
        rank, share = gravity(worst.finding) if worst and not worst.finding.muted else (0, 0.0)
        return max(rank, 2 * has_died), rank, round(share, 1), pod.last_wall_s

    return max(((node, pod) for node, past in pasts.items() for pod in past.pods), key=urgency)


def one_past_node(args: argparse.Namespace, fleet: Fleet) -> str:
    query = past_query(fleet)
    if not (query.kind or query.selector):
        return _only(sorted(past_nodes(fleet)))
    answers = fleet_past(args, fleet)
    answers.conclude(EXIT_CLEAR)
    return worst_past_pod(answers.by_node)[0]


def _only(nodes: list[str]) -> str:
    if len(nodes) != 1:
        some = ", ".join(nodes[:_NAMED_NODES]) + (", ..." if len(nodes) > _NAMED_NODES else "")
        raise UserError(f"that is {counted(len(nodes), 'node')} ({some}): give a pod, deployment/NAME or node/NAME")
    return nodes[0]
