"""Reads who else has a hand on a workload's resources: autoscalers, and a controller that syncs it from Git."""

from collections.abc import Iterator
from typing import NamedTuple

from cgwatch.kube.kubectl import Kubectl
from cgwatch.kube.wire import Object, at
from cgwatch.model.pod import Pod, Workload
from cgwatch.recommend.render import workload_patch

HPAS = "horizontalpodautoscalers.v2.autoscaling"
VPAS = "verticalpodautoscalers.autoscaling.k8s.io"
# A label, an annotation or a manager of its fields that each leaves. Argo CD's default label is also Helm's.
_SYNCERS = {
    "Argo CD": ("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "argocd-controller"),
    "Flux": ("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"),
}


class Owners(NamedTuple):
    hpa_resources: frozenset[str] | None  # None here and below if the user may not list them
    vpa_sets: frozenset[tuple[str, str]] | None  # containers, each with a resource
    syncer: str | None


def read_owners(kubectl: Kubectl, pod: Pod, workload: Workload) -> Owners:
    """Return the owners of the workload that this pod belongs to."""
    hpas = kubectl.items_if_allowed(HPAS, pod.namespace)
    vpas = kubectl.items_if_allowed(VPAS, pod.namespace) if pod.vpa_managed else None
    own_hpas, own_vpas = ([each for each in items or () if target_of(each) == workload] for items in (hpas, vpas))
    return Owners(
        None if hpas is None else frozenset(name for hpa in own_hpas for name in scaled_on(hpa)),
        frozenset(each for vpa in own_vpas for each in set_by(vpa, pod)) if own_vpas else None,
        _syncer(kubectl, pod.namespace, workload),
    )


def target_of(autoscaler: Object) -> Workload:
    """Return the workload that an HPA or a VPA acts on."""
    target = at(autoscaler, "spec", "scaleTargetRef") or at(autoscaler, "spec", "targetRef") or {}
    return Workload(target.get("kind", ""), target.get("name", ""))


def scaled_on(hpa: Object) -> list[str]:
    """Return the resources that this HPA scales on."""
    sources = (each.get("resource") or each.get("containerResource") for each in hpa["spec"].get("metrics") or ())
    return [each["name"] for each in sources if each]


def set_by(vpa: Object, pod: Pod) -> Iterator[tuple[str, str]]:
    """Yield each container of the pod with each of its resources that this VPA sets."""
    policies = {
        each.get("containerName"): each for each in at(vpa, "spec", "resourcePolicy", "containerPolicies") or ()
    }
    for container in pod.containers:
        policy = policies.get(container.name) or policies.get("*") or {}
        if "Off" not in (at(vpa, "spec", "updatePolicy", "updateMode"), policy.get("mode")):
            yield from ((container.name, each) for each in policy.get("controlledResources", ("cpu", "memory")))


def _syncer(kubectl: Kubectl, namespace: str, workload: Workload) -> str | None:
    if workload_patch(workload.kind, ()) is None:
        return None
    meta = at(kubectl.get_if_allowed(workload.kind, namespace, workload.name), "metadata") or {}
    managers = (each.get("manager") for each in meta.get("managedFields") or ())
    marks = {*(meta.get("labels") or ()), *(meta.get("annotations") or ()), *managers}
    return next((name for name, own in _SYNCERS.items() if marks.intersection(own)), None)
