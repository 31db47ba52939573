"""Finds the agents' pods."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from cgwatch.kube.kubectl import ForbiddenError, Kubectl
from cgwatch.kube.wire import Object
from cgwatch.model.errors import UserError

AGENT_SELECTOR = "app.kubernetes.io/name=cgwatch,app.kubernetes.io/component=agent"
USUAL_NAMESPACE = "cgwatch"
_USUAL_PORT = 19781


class Agent(Struct, frozen=True):
    node: str
    namespace: str = ""
    pod: str = ""
    port: int = _USUAL_PORT
    trouble: str | None = None  # why there is no use in trying to reach it


def list_agent_pods(kubectl: Kubectl, namespace: str | None) -> list[Object]:
    """Return the agents' pods from the given namespace, else the usual one, else the only one that has any."""
    ours, hint = f"--selector={AGENT_SELECTOR}", "name their namespace with --agent-namespace"
    if namespace:
        if not (pods := kubectl.items("pods", namespace, ours)):
            raise UserError(f"namespace {namespace} has no cgwatch agents")
        return pods
    with suppress(ForbiddenError):
        if pods := kubectl.items("pods", USUAL_NAMESPACE, ours):
            return pods
    try:
        pods = kubectl.items("pods", None, ours)
    except ForbiddenError as error:
        raise UserError(f"you may see no cgwatch agents in {USUAL_NAMESPACE} and may not search: {hint}") from error
    # Anyone can put these labels on a pod, so do not choose among strangers.
    namespaces = sorted({pod["metadata"]["namespace"] for pod in pods})
    if len(namespaces) > 1:
        raise UserError(f"there are cgwatch agents in each of {', '.join(namespaces)}: {hint}")
    if not pods:
        raise UserError("this cluster has no cgwatch agents: install the chart first")
    return pods


def agents_on(nodes: Iterable[str] | None, agent_pods: Iterable[Object]) -> list[Agent]:
    """Return an Agent for each of these nodes, with or without a pod. None stands for every node that has a pod."""
    by_node: dict[str, Agent] = {}
    for agent in map(_agent, agent_pods):
        # During an upgrade a node can have two.
        if agent.node and (agent.node not in by_node or by_node[agent.node].trouble):
            by_node[agent.node] = agent
    names = sorted(by_node if nodes is None else set(nodes))
    return [by_node.get(name) or Agent(name, trouble="it has no cgwatch agent") for name in names]


def _agent(pod: Object) -> Agent:
    meta, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    ports = (port for container in spec["containers"] for port in container.get("ports", ()))
    port = next((port["containerPort"] for port in ports if port.get("name") == "api"), _USUAL_PORT)
    state = {each["name"]: each["state"] for each in status.get("containerStatuses", ())}.get("agent", {})
    trouble = None
    if "deletionTimestamp" in meta:
        trouble = f"its agent {meta['name']} is terminating"
    elif "running" not in state:
        reason = next((each.get("reason") for each in state.values()), None) or status.get("phase", "Pending")
        trouble = f"its agent {meta['name']} is not running ({reason})"
    return Agent(spec.get("nodeName", ""), meta["namespace"], meta["name"], port, trouble)
