"""Turns a target, -n, -A and -l into pods, and the nodes to ask about them."""

from functools import cached_property

from msgspec import Struct

from cgwatch.cli import target
from cgwatch.kube.kubectl import Kubectl, KubectlError
from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Pod, Workload
from cgwatch.plugin.agents import is_forbidden

_PAST_HINT = "; for pods that have ended, use `check` or `explain` with --since 1h"


class Query(Struct, frozen=True):
    """What the user typed."""

    target: str | None = None
    namespace: str | None = None
    all_namespaces: bool = False
    selector: str | None = None


class Selection(Struct, frozen=True, dict=True):
    nodes: frozenset[str] | None  # None for all
    namespace: str | None = None  # None for all
    pods: tuple[Pod, ...] | None = None  # None for all in the namespace

    def holds(self, namespace: str | None, pod: str | None) -> bool:
        """What belongs to no pod is the node's, and bears on every pod there."""
        if namespace is None:
            return True
        if self.pods is None:
            return self.namespace in (None, namespace)
        return (namespace, pod) in self._names

    @cached_property
    def _names(self) -> frozenset[tuple[str, str]]:
        return frozenset((each.namespace, each.name) for each in self.pods or ())


def select(kubectl: Kubectl, query: Query) -> Selection:
    kind, name, namespace = parse_target(query)
    if kind == "Node":
        return _select_on_node(kubectl, name, namespace, query.selector)
    if not query.all_namespaces:
        namespace = namespace or kubectl.current_namespace()
    if kind is None and not query.selector:
        return _select_namespace(kubectl, namespace)

    flags = [f"--field-selector=metadata.name={name}"] if kind == "Pod" else []
    pods = _list_pods(kubectl, namespace, query.selector, *flags)
    if kind not in (None, "Pod"):
        pods = [pod for pod in pods if pod.workload == Workload(str(kind), name)]
    where = f"in namespace {namespace}" if namespace else "in any namespace"
    if not pods:
        what = "pod" if kind is None else f"pod {name}" if kind == "Pod" else f"pod of {kind.lower()}/{name}"
        matching = f" matches {query.selector}" if query.selector else ""
        hint = _workload_hint(kubectl, namespace, name) if kind == "Pod" else ""
        raise UserError(f"no {what}{matching} {where}{hint or _PAST_HINT}")
    placed = [pod for pod in pods if pod.node_name and not pod.finished]
    if not placed:
        phase, hint = pods[0].phase or "Pending", _PAST_HINT if pods[0].finished else ""
        raise UserError(f"{pods[0].namespace}/{pods[0].name} runs on no node: it is {phase}{hint}")
    return Selection(_nodes_of(placed), namespace, tuple(placed))


def parse_target(query: Query) -> tuple[str | None, str, str | None]:
    """Kind, name and namespace."""
    return target.parse_target(query.target, None if query.all_namespaces else query.namespace)


def _select_on_node(kubectl: Kubectl, node: str, namespace: str | None, selector: str | None) -> Selection:
    """A node is looked at whole, unless -n or -l narrows it."""
    pods = _list_pods(kubectl, namespace, selector, f"--field-selector=spec.nodeName={node}") if selector else None
    return Selection(frozenset([node]), namespace, None if pods is None else tuple(pods))


def _select_namespace(kubectl: Kubectl, namespace: str | None) -> Selection:
    """Listing only saves visits and finds nodes without an agent, so the Role for users is enough without it."""
    try:
        if namespace is None:
            return Selection(
                frozenset(name.partition("/")[2] for name in kubectl.run("get", "nodes", "-oname").split())
            )
        pods = [pod for pod in _list_pods(kubectl, namespace, None) if pod.node_name and not pod.finished]
    except KubectlError as error:
        if is_forbidden(error):
            return Selection(None, namespace)
        raise
    if not pods:
        raise UserError(f"no pod runs in namespace {namespace}: choose another with -n, or all with -A")
    return Selection(_nodes_of(pods), namespace)


def _list_pods(kubectl: Kubectl, namespace: str | None, selector: str | None, *flags: str) -> list[Pod]:
    scope = [f"--namespace={namespace}" if namespace else "--all-namespaces"]
    scope += [f"--selector={selector}"] if selector else []
    return [convert_pod(item) for item in kubectl.json("get", "pods", *scope, *flags)["items"]]


def _workload_hint(kubectl: Kubectl, namespace: str | None, name: str) -> str:
    workloads = (pod.workload for pod in _list_pods(kubectl, namespace, None) if pod.workload) if namespace else ()
    kind = next((each.kind for each in workloads if each.name == name and each.kind in target.SHORT_NAMES), "Pod")
    return "" if kind == "Pod" else f"; did you mean {kind.lower()}/{name}?"


def _nodes_of(pods: list[Pod]) -> frozenset[str]:
    return frozenset(pod.node_name for pod in pods if pod.node_name)
