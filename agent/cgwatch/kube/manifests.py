"""What `rightsize` reads from the API server beside pods: owners, autoscalers, bounds and a runtime's settings."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from cgwatch.kube.bounds import BOUND_KINDS, bounds_of
from cgwatch.kube.kubectl import Kubectl
from cgwatch.kube.owners import HPAS, VPAS, scaled_on, set_by, target_of
from cgwatch.kube.wire import Object, at, containers_of, controller_of
from cgwatch.model.long_history import JVM_IMAGES, ContainerHistory, Runtime
from cgwatch.model.pod import Pod, Workload
from cgwatch.model.quantity import to_amount
from cgwatch.recommend.constraints import NodeRoom
from cgwatch.recommend.workloads import History, Workloads

_HEAP = re.compile(
    r"(?:-Xmx|-XX:MaxHeapSize=|GOMEMLIMIT=)([0-9]{1,13})([kmgt]?)|--max.old.space.size[= ]([0-9]{1,7})", re.I
)
_HEAP_FROM_LIMIT = re.compile(r"RAMPercentage|\bjava\b|JAVA_(TOOL_)?OPT|JDK_JAVA_OPTIONS|DOTNET_GCHeap|GOMEMLIMIT")
_POOL = re.compile(
    r"(?:GOMAXPROCS|WEB_CONCURRENCY|_NUM_THREADS|ActiveProcessorCount|DOTNET_PROCESSOR_COUNT|--workers)"
    r"[= ]([0-9]{1,4})\b"
)
_KINDS_WITH_TEMPLATES = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")


def follow_owners(kubectl: Kubectl, namespace: str | None, pods: list[Pod]) -> list[Pod]:
    """Give each pod of a ReplicaSet the workload that controls that ReplicaSet, of whatever kind."""
    if not any(pod.workload and pod.workload.kind == "ReplicaSet" for pod in pods):
        return pods
    owners: dict[tuple[str, Workload | None], Workload] = {
        (meta["namespace"], Workload("ReplicaSet", meta["name"])): Workload(owner["kind"], owner["name"])
        for each in kubectl.items_if_allowed("replicasets", namespace) or ()
        if (meta := each["metadata"]) and (owner := controller_of(each))
    }
    return [replace(pod, workload=owners.get((pod.namespace, pod.workload), pod.workload)) for pod in pods]


def add_manifests(
    kubectl: Kubectl, namespace: str | None, workloads: Workloads, history: History, pods: Iterable[Object]
) -> None:
    """Add what the API server's objects tell to the history and its workloads."""

    def listed(resource: str, consequence: str = "") -> list[Object]:
        items = kubectl.items_if_allowed(resource, namespace)
        if items is None and consequence:
            history.notes.append(f"You may not list {resource.partition('.')[0]}, so {consequence}.")
        return items or []

    for hpa in listed(HPAS, "a resource that one scales on may be advised here"):
        if scaled := workloads.named(hpa["metadata"]["namespace"], target_of(hpa)):
            scaled.autoscalers |= dict.fromkeys(scaled_on(hpa), "HPA")
    for vpa in listed(VPAS, "only a pod's annotation tells that one owns it"):
        if scaled := workloads.named(vpa["metadata"]["namespace"], target_of(vpa)):
            scaled.autoscalers |= {resource: "VPA" for _, resource in set_by(vpa, scaled.pod)}
    for kind in {each.workload.kind for each in workloads.all()}.intersection(_KINDS_WITH_TEMPLATES):
        for manifest in listed(f"{kind.lower()}s"):
            _mark_injected(workloads, kind, manifest)
    for pod in pods:
        _add_pod(workloads, pod)
    both = [listed(kind, "advice may break one") for kind in BOUND_KINDS]
    for name in {each["metadata"]["namespace"] for items in both for each in items}:
        own = ([each for each in items if each["metadata"]["namespace"] == name] for items in both)
        history.bounds[name] = bounds_of(*own)
    _add_node_room(history, listed("nodes"))


def _add_node_room(history: History, nodes: list[Object]) -> None:
    for resource in ("cpu", "memory"):
        sizes = (to_amount(resource, at(each, "status", "allocatable", resource) or "0") for each in nodes)
        if most := max(sizes, default=0):
            history.room[resource] = NodeRoom(most, most, "the largest node")


def runtime_of(container: Object, known: Runtime) -> Runtime:
    """Return `known`, with what a container's image, command and variables say. Only numbers are kept of those."""
    variables = (f"{each['name']}={each.get('value', '')}" for each in container.get("env") or ())
    words = " ".join((*variables, *(container.get("command") or ()), *(container.get("args") or ())))
    heaps = [
        int(mebibytes) << 20 if mebibytes else int(number) << 10 * " kmgt".index(unit.lower() or " ")
        for number, unit, mebibytes in _HEAP.findall(words)
    ]
    return Runtime(
        max(heaps, default=known.heap_bytes),
        known.heap_may_follow_limit
        or bool(_HEAP_FROM_LIMIT.search(words) or re.search(JVM_IMAGES, container.get("image", ""))),
        max(map(int, _POOL.findall(words)), default=known.pool_size),
    )


def _mark_injected(workloads: Workloads, kind: str, manifest: Object) -> None:
    if workload := workloads.named(manifest["metadata"]["namespace"], Workload(kind, manifest["metadata"]["name"])):
        own = {each["name"] for each in containers_of(manifest)}
        workload.injected = frozenset(each.name for each in workload.pod.containers) - own


def _add_pod(workloads: Workloads, pod: Object) -> None:
    workload = workloads.of_pod(pod["metadata"]["namespace"], pod["metadata"]["name"])
    if workload is None or workload.pod.name != pod["metadata"]["name"]:
        return
    if "vpaUpdates" in workload.pod.annotations and "VPA" not in workload.autoscalers.values():
        workload.autoscalers = {"cpu": "VPA", "memory": "VPA", **workload.autoscalers}
    for container in containers_of(pod):
        history = workload.containers.setdefault(container["name"], ContainerHistory())
        history.runtime = runtime_of(container, history.runtime)
