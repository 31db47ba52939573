"""Reads who else has a hand on a workload's resources: autoscalers, and a controller that syncs it from Git."""

from typing import Any, NamedTuple

from cgwatch.kube.kubectl import Kubectl, KubectlError
from cgwatch.kube.manifests import list_objects, scaled_on
from cgwatch.model.pod import Pod, Workload
from cgwatch.recommend.render import workload_patch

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
    hpas = _aimed_at(kubectl, "horizontalpodautoscalers.v2.autoscaling", "scaleTargetRef", pod, workload)
    vpas = None
    if pod.vpa_managed:
        vpas = _aimed_at(kubectl, "verticalpodautoscalers.autoscaling.k8s.io", "targetRef", pod, workload)
    sets = ((each.name, name) for spec in vpas or () for each in pod.containers for name in _set_by(spec, each.name))
    return Owners(
        None if hpas is None else frozenset(name for spec in hpas for name in scaled_on(spec)),
        frozenset(sets) if vpas else None,
        _syncer(kubectl, pod.namespace, workload),
    )


def _aimed_at(kubectl: Kubectl, resource: str, key: str, pod: Pod, workload: Workload) -> list[dict[str, Any]] | None:
    try:
        specs = [each["spec"] for each in list_objects(kubectl, resource, pod.namespace)]
    except KubectlError as error:
        if error.status != "Forbidden" and "doesn't have a resource type" not in str(error):
            raise
        return None
    return [
        each for each in specs if {"kind": workload.kind, "name": workload.name}.items() <= each.get(key, {}).items()
    ]


def _set_by(vpa: dict[str, Any], container: str) -> list[str]:
    policies = {
        each.get("containerName"): each for each in (vpa.get("resourcePolicy") or {}).get("containerPolicies") or ()
    }
    policy = policies.get(container) or policies.get("*") or {}
    is_off = "Off" in ((vpa.get("updatePolicy") or {}).get("updateMode"), policy.get("mode"))
    return [] if is_off else list(policy.get("controlledResources", ("cpu", "memory")))


def _syncer(kubectl: Kubectl, namespace: str, workload: Workload) -> str | None:
    if workload_patch(workload.kind, ()) is None:
        return None
    try:
        item = kubectl.get(workload.kind.lower(), workload.name, f"--namespace={namespace}", "--show-managed-fields")
    except KubectlError as error:
        if error.status != "Forbidden":
            raise
        return None
    meta = item["metadata"] if item else {}
    managers = (each.get("manager") for each in meta.get("managedFields") or ())
    marks = {*(meta.get("labels") or ()), *(meta.get("annotations") or ()), *managers}
    return next((name for name, own in _SYNCERS.items() if marks.intersection(own)), None)
