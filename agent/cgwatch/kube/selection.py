"""Turns a target, -n, -A and -l into pods, and the nodes to ask about them."""

import time
from contextlib import suppress
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from cgwatch.kube.kubectl import ForbiddenError, Kubectl
from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Pod, Workload

_PAST_HINT = "; for pods that have ended, use `check` or `explain` with --since 1h"
_RECENT_S = 900.0
_SHORT_NAMES = {
    "Pod": "po",
    "Node": "no",
    "Deployment": "deploy",
    "Rollout": "ro",
    "StatefulSet": "sts",
    "DaemonSet": "ds",
    "Job": "job",
    "CronJob": "cj",
}
_KINDS = {word: kind for kind, short in _SHORT_NAMES.items() for word in (short, kind.lower(), kind.lower() + "s")}
_SERVICE = ("svc", "service", "services")


class PodQuery(Struct, frozen=True):
    """The pods that a command is asked about, as the user typed them."""

    target: str | None = None  # POD, NAMESPACE/POD, deployment/NAME, svc/NAME or node/NAME
    namespace: str | None = None
    all_namespaces: bool = False
    selector: str | None = None

    @property
    def is_service(self) -> bool:
        kind, has_kind, _ = (self.target or "").partition("/")
        return bool(has_kind) and kind.lower() in _SERVICE

    def parts(self) -> tuple[str | None, str, str | None]:
        """Return the target's kind, name and namespace. A namespace in the target outranks -n."""
        namespace = None if self.all_namespaces else self.namespace
        if self.target is None:
            return None, "", namespace
        prefix, _, name = self.target.rpartition("/")
        if not name or "/" in prefix or set(name) & set(",=! "):
            raise UserError(f"{self.target!r} is not a target such as web-7d9f-x2, deployment/web or node/node-a")
        kind = _KINDS.get(prefix.lower().partition(".")[0] or "pod")
        return (kind, name, namespace) if kind else ("Pod", name, prefix)  # NAMESPACE/POD, as findings name it


class Selection(Struct, frozen=True, dict=True):
    nodes: frozenset[str] | None  # None for all
    namespace: str | None = None  # None for all
    pods: tuple[Pod, ...] | None = None  # None for all in the namespace
    unplaced: tuple[Pod, ...] | None = ()  # those that wait for a node, if asked for; None if they may not be listed
    why_empty: str | None = None  # the error for a query without any pod, unless a workload can say why it has none

    def holds(self, namespace: str | None, pod: str | None) -> bool:
        if self.pods is None:
            return self.namespace in (None, namespace)
        return (namespace, pod) in self._names

    @cached_property
    def _names(self) -> frozenset[tuple[str, str]]:
        return frozenset((each.namespace, each.name) for each in self.pods or ())


def select(kubectl: Kubectl, query: PodQuery, with_down: bool = False) -> Selection:
    """Return the pods and nodes that a query means.

    `with_down` adds pods that failed lately or have no node, and leaves it to the caller to raise `why_empty`.
    """
    selection = _select(kubectl, query, with_down)
    if selection.why_empty and not with_down:
        raise UserError(selection.why_empty)
    return selection


def _select(kubectl: Kubectl, query: PodQuery, with_down: bool) -> Selection:
    kind, name, namespace = query.parts()
    if kind == "Node":
        return _select_on_node(kubectl, name, namespace, query.selector)
    if not query.all_namespaces:
        namespace = namespace or kubectl.current_namespace()
    if kind is None and not query.selector:
        return _select_namespace(kubectl, namespace, with_down)

    flags = [f"--field-selector=metadata.name={name}"] if kind == "Pod" else []
    pods = list_pods(kubectl, namespace, query.selector, *flags)
    if kind not in (None, "Pod"):
        pods = [pod for pod in pods if pod.workload == Workload(str(kind), name)]
    where = f"in namespace {namespace}" if namespace else "in any namespace"
    if not pods:
        what = "pod" if kind is None else f"pod {name}" if kind == "Pod" else f"pod of {kind.lower()}/{name}"
        matching = f" matches {query.selector}" if query.selector else ""
        hint = _workload_hint(kubectl, namespace, name) if kind == "Pod" else ""
        return Selection(frozenset(), namespace, (), why_empty=f"no {what}{matching} {where}{hint or _PAST_HINT}")
    placed, unplaced = _placed(pods, with_down), _unplaced(pods) if with_down else ()
    if with_down and not (placed or unplaced):
        placed = sorted((pod for pod in pods if pod.node_name), key=lambda pod: pod.ended_wall_s or 0.0)[-1:]
    if not (placed or unplaced):
        phase, hint = pods[0].phase or "Pending", _PAST_HINT if pods[0].finished else ""
        raise UserError(f"{pods[0].namespace}/{pods[0].name} runs on no node: it is {phase}{hint}")
    return Selection(_nodes_of(placed), namespace, tuple(placed), unplaced)


def _placed(pods: list[Pod], with_failed: bool) -> list[Pod]:
    def has_just_failed(pod: Pod) -> bool:
        return (pod.phase == "Failed" or pod.is_cut_short) and time.time() - (pod.ended_wall_s or 0.0) < _RECENT_S

    return [pod for pod in pods if pod.node_name and (not pod.finished or (with_failed and has_just_failed(pod)))]


def _unplaced(pods: list[Pod]) -> tuple[Pod, ...]:
    return tuple(pod for pod in pods if not (pod.node_name or pod.finished or pod.deleting))


def without_service(kubectl: Kubectl, query: PodQuery) -> PodQuery:
    """Return the same query, in which a Service is replaced by its selector."""
    if not query.is_service:
        return query
    name = str(query.target).partition("/")[2]
    if query.all_namespaces:
        raise UserError(f"{query.target} is in one namespace: give it with -n, not -A")
    namespace = query.namespace or kubectl.current_namespace()
    labels = kubectl.json("get", f"service/{name}", f"--namespace={namespace}")["spec"].get("selector")
    if not labels:
        raise UserError(f"service {name} has no selector, so no pods are its own")
    terms = [f"{key}={value}" for key, value in labels.items()]
    return replace(query, target=None, namespace=namespace, selector=",".join(filter(None, (*terms, query.selector))))


def _select_on_node(kubectl: Kubectl, node: str, namespace: str | None, selector: str | None) -> Selection:
    """Select all the pods of a node, unless -n or -l narrows them."""
    pods = list_pods(kubectl, namespace, selector, f"--field-selector=spec.nodeName={node}") if selector else None
    return Selection(frozenset([node]), namespace, None if pods is None else tuple(pods))


def _select_namespace(kubectl: Kubectl, namespace: str | None, with_down: bool) -> Selection:
    """Select a namespace, or all for None. A user who may not list pods gets every node asked."""
    if namespace is None:
        nodes, waiting = None, None
        with suppress(ForbiddenError):
            nodes = frozenset(name.partition("/")[2] for name in kubectl.run("get", "nodes", "-oname").split())
        with suppress(ForbiddenError):
            waiting = _unplaced(list_pods(kubectl, None, None, "--field-selector=spec.nodeName=")) if with_down else ()
        return Selection(nodes, unplaced=waiting)
    try:
        pods = list_pods(kubectl, namespace, None)
    except ForbiddenError:
        return Selection(None, namespace, unplaced=None)
    placed, unplaced = _placed(pods, with_down), _unplaced(pods) if with_down else ()
    why_empty = f"no pod runs in namespace {namespace}: choose another with -n, or all with -A"
    return Selection(_nodes_of(placed), namespace, None, unplaced, None if placed or unplaced else why_empty)


def list_pods(kubectl: Kubectl, namespace: str | None, selector: str | None = None, *flags: str) -> list[Pod]:
    return [convert_pod(item) for item in kubectl.items("pods", namespace, f"--selector={selector or ''}", *flags)]


def _workload_hint(kubectl: Kubectl, namespace: str | None, name: str) -> str:
    workloads = (pod.workload for pod in list_pods(kubectl, namespace, None) if pod.workload) if namespace else ()
    kind = next((each.kind for each in workloads if each.name == name and each.kind in _SHORT_NAMES), "Pod")
    return "" if kind == "Pod" else f"; did you mean {kind.lower()}/{name}?"


def _nodes_of(pods: list[Pod]) -> frozenset[str]:
    return frozenset(pod.node_name for pod in pods if pod.node_name)
