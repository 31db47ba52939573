"""What `rightsize` reads from the API server beside pods: owners, autoscalers, bounds and a runtime's settings."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from cgwatch.kube.bounds import bounds_of
from cgwatch.kube.kubectl import Kubectl, KubectlError
from cgwatch.model.long_history import JVM_IMAGES, ContainerHistory, Runtime
from cgwatch.model.need import Scaler
from cgwatch.model.pod import Pod, Workload
from cgwatch.model.quantity import to_bytes, to_millicores
from cgwatch.recommend.constraints import NodeRoom
from cgwatch.recommend.workloads import History, Workloads

_Object = Mapping[str, Any]
_HEAP = re.compile(
    r"(?:-Xmx|-XX:MaxHeapSize=|GOMEMLIMIT=)([0-9]{1,13})([kmgt]?)|--max.old.space.size[= ]([0-9]{1,7})", re.I
)
_HEAP_FROM_LIMIT = re.compile(r"RAMPercentage|\bjava\b|JAVA_(TOOL_)?OPT|JDK_JAVA_OPTIONS|DOTNET_GCHeap|GOMEMLIMIT")
_POOL = re.compile(
    r"(?:GOMAXPROCS|WEB_CONCURRENCY|_NUM_THREADS|ActiveProcessorCount|DOTNET_PROCESSOR_COUNT|--workers)"
    r"[= ]([0-9]{1,4})\b"
)
_KINDS_WITH_TEMPLATES = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")
_BOTH = ("cpu", "memory")


def list_objects(kubectl: Kubectl, resource: str, namespace: str | None) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = kubectl.json(
        "get", resource, f"--namespace={namespace}" if namespace else "--all-namespaces"
    )["items"]
    return items


def follow_owners(kubectl: Kubectl, namespace: str | None, pods: list[Pod]) -> list[Pod]:
    """Give each pod of a ReplicaSet the workload that controls that ReplicaSet, of whatever kind."""
    if not any(pod.workload and pod.workload.kind == "ReplicaSet" for pod in pods):
        return pods
    owners: dict[tuple[str, Workload | None], Workload] = {
        (meta["namespace"], Workload("ReplicaSet", meta["name"])): Workload(owner["kind"], owner["name"])
        for meta in (each["metadata"] for each in _listed(kubectl, "replicasets", namespace) or ())
        for owner in meta.get("ownerReferences") or ()
        if owner.get("controller")
    }
    return [replace(pod, workload=owners.get((pod.namespace, pod.workload), pod.workload)) for pod in pods]


def add_manifests(
    kubectl: Kubectl, namespace: str | None, workloads: Workloads, history: History, pods: Iterable[_Object]
) -> None:
    """Add what the API server's objects tell to the history and its workloads."""

    def listed(resource: str, consequence: str = "") -> list[dict[str, Any]]:
        items = _listed(kubectl, resource, namespace)
        if items is None and consequence:
            history.notes.append(f"You may not list {resource.partition('.')[0]}, so {consequence}.")
        return items or []

    for hpa in listed("horizontalpodautoscalers.v2.autoscaling", "a resource that one scales on may be advised here"):
        _mark(workloads, hpa, "scaleTargetRef", "HPA", scaled_on(hpa["spec"]))
    for vpa in listed("verticalpodautoscalers.autoscaling.k8s.io", "only a pod's annotation tells that one owns it"):
        _mark(workloads, vpa, "targetRef", "VPA", _owned(vpa["spec"]))
    for kind in {each.workload.kind for each in workloads.all()}.intersection(_KINDS_WITH_TEMPLATES):
        for manifest in listed(f"{kind.lower()}s"):
            _mark_injected(workloads, kind, manifest)
    for pod in pods:
        _add_pod(workloads, pod)
    both = [listed(kind, "advice may break one") for kind in ("limitranges", "resourcequotas")]
    for name in {each["metadata"]["namespace"] for items in both for each in items}:
        own = ([each for each in items if each["metadata"]["namespace"] == name] for items in both)
        history.bounds[name] = bounds_of(*own)
    sizes = [each.get("status", {}).get("allocatable", {}) for each in listed("nodes")]
    for resource, parse in (("cpu", to_millicores), ("memory", to_bytes)):
        if most := max((parse(each[resource]) for each in sizes if resource in each), default=0):
            history.room[resource] = NodeRoom(most, most, "the largest node")


def _listed(kubectl: Kubectl, resource: str, namespace: str | None) -> list[dict[str, Any]] | None:
    """Return the objects, or None if the user may not list them. A kind that the cluster lacks has none."""
    try:
        return list_objects(kubectl, resource, namespace)
    except KubectlError as error:
        if error.status != "Forbidden" and "doesn't have a resource type" not in str(error):
            raise
        return None if error.status else []


def runtime_of(container: _Object, known: Runtime) -> Runtime:
    """`known`, with what a container's image, command and variables say. Only numbers are kept of those."""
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


def scaled_on(spec: _Object) -> list[str]:
    """Return the resources that an HPA with this spec scales on."""
    sources = (each.get("resource") or each.get("containerResource") for each in spec.get("metrics") or ())
    return [each["name"] for each in sources if each]


def _owned(spec: _Object) -> Iterable[str]:
    if (spec.get("updatePolicy") or {}).get("updateMode") == "Off":
        return ()
    policies = (spec.get("resourcePolicy") or {}).get("containerPolicies") or ()
    default: _Object = next((each for each in policies if each.get("containerName") == "*"), {})
    active = (each for each in (default, *policies) if each.get("mode") != "Off")
    return {resource for each in active for resource in each.get("controlledResources") or _BOTH}


def _mark(workloads: Workloads, autoscaler: _Object, key: str, name: Scaler, resources: Iterable[str]) -> None:
    target = autoscaler["spec"].get(key) or {}
    if workload := workloads.named(
        autoscaler["metadata"]["namespace"], Workload(target.get("kind", ""), target.get("name", ""))
    ):
        workload.autoscalers |= dict.fromkeys(resources, name)


def _mark_injected(workloads: Workloads, kind: str, manifest: _Object) -> None:
    if workload := workloads.named(manifest["metadata"]["namespace"], Workload(kind, manifest["metadata"]["name"])):
        spec = manifest["spec"]["jobTemplate"]["spec"] if kind == "CronJob" else manifest["spec"]
        own = {each["name"] for each in _containers(spec["template"])}
        workload.injected = frozenset(each.name for each in workload.pod.containers) - own


def _add_pod(workloads: Workloads, pod: _Object) -> None:
    workload = workloads.of_pod(pod["metadata"]["namespace"], pod["metadata"]["name"])
    if workload is None or workload.pod.name != pod["metadata"]["name"]:
        return
    if "vpaUpdates" in workload.pod.annotations and "VPA" not in workload.autoscalers.values():
        workload.autoscalers = {"cpu": "VPA", "memory": "VPA", **workload.autoscalers}
    for container in _containers(pod):
        history = workload.containers.setdefault(container["name"], ContainerHistory())
        history.runtime = runtime_of(container, history.runtime)


def _containers(pod: _Object) -> list[_Object]:
    return [*(pod["spec"].get("initContainers") or ()), *pod["spec"]["containers"]]
