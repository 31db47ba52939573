"""Advice as commands to paste: the lasting change to a workload's template, and the stopgap on the running pod."""

from collections.abc import Mapping

from msgspec import Struct

from cgwatch.model.finding import Fix
from cgwatch.model.pod import Container, Pod, Workload
from cgwatch.model.quantity import to_quantity
from cgwatch.model.text import compact_json, shell
from cgwatch.model.view import ContainerView, PodView
from cgwatch.remedy.edits import Amounts, Edit, Resource, plan_edit

_Json = dict[str, object]
_TEMPLATE = ("spec", "template")
_TEMPLATE_PATHS = {
    "Deployment": _TEMPLATE,
    "StatefulSet": _TEMPLATE,
    "DaemonSet": _TEMPLATE,
    "ReplicaSet": _TEMPLATE,
    "ReplicationController": _TEMPLATE,
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
}
_KINDS_THAT_ROLL = ("Deployment", "StatefulSet", "DaemonSet")
_NOUNS = {"cpu": "CPU", "memory": "memory"}


class Remedy(Struct, frozen=True):
    """One change, in the two places where it can be made."""

    lasting: Fix  # no command where there is no template to patch: a bare or static pod, a Job, a custom kind
    stopgap: Fix | None = None  # on the running pod, where Kubernetes allows it

    @property
    def fix(self) -> Fix:
        """For a finding, which has room for one command."""
        if self.lasting.command or self.stopgap is None:
            return self.lasting
        return Fix(f"{self.lasting.text} {self.stopgap.text}", self.stopgap.command)


def cpu_limit(pod: PodView, container: ContainerView | None, millicores: int) -> Remedy:
    """With no container, here and below, it is the pod-level value."""
    return _resized(pod, container, "cpu", Amounts(limit=millicores))


def cpu_request(pod: PodView, container: ContainerView | None, millicores: int) -> Remedy:
    return _resized(pod, container, "cpu", Amounts(request=millicores))


def memory_limit(pod: PodView, container: ContainerView | None, size_bytes: int) -> Remedy:
    return _resized(pod, container, "memory", Amounts(limit=size_bytes))


def no_cpu_limit(pod: PodView, container: ContainerView | None) -> Remedy:
    """There is no stopgap: the API refuses to take a limit off a running pod."""
    spec = container.spec if container else None
    action = f"Remove the {'' if container else 'pod-level '}CPU limit{_of(spec)}"
    if pod.pod is None:
        return Remedy(Fix(f"{action}."))
    return Remedy(_lasting(pod.pod, action, _pod_patch(spec, {"resources": {"limits": {"cpu": None}}})))


def environment(pod: PodView, container: ContainerView, variables: Mapping[str, str]) -> Remedy:
    """Each value replaces the old one whole. There is no stopgap: a process keeps the environment it started with."""
    pairs = [f"{name}={value}" for name, value in variables.items()]
    action = f"Set {' '.join(pairs)}"
    spec = container.spec
    if pod.pod is None or spec is None or spec.role == "ephemeral":
        return Remedy(Fix(f"{action} and restart it."))
    entries = [{"name": name, "value": value, "valueFrom": None} for name, value in variables.items()]
    shortcut = ("env", "-c", spec.name, *pairs) if spec.role == "app" else None
    return Remedy(
        _lasting(pod.pod, f"{action} for container {spec.name}", _pod_patch(spec, {"env": entries}), shortcut)
    )


def restart_on_resize(pod: PodView, container: ContainerView, resource: Resource) -> Remedy:
    """There is no stopgap: a pod's resizePolicy cannot change."""
    spec, action = container.spec, f"Give {_NOUNS[resource]} the resizePolicy RestartContainer"
    if pod.pod is None or spec is None:
        return Remedy(Fix(f"{action}."))
    if pod.pod.restart_policy == "Never":
        return Remedy(Fix("Size it in its manifest: with restartPolicy Never, a resize cannot restart it."))
    names = sorted({*spec.restart_on_resize, resource})  # a patch replaces the whole list
    policy = [{"resourceName": name, "restartPolicy": "RestartContainer"} for name in names]
    return Remedy(_lasting(pod.pod, f"{action} for container {spec.name}", _pod_patch(spec, {"resizePolicy": policy})))


def annotation(pod: PodView, key: str, value: str) -> Remedy:
    action = f"Set the pod annotation {key}={value}"
    if pod.pod is None:
        return Remedy(Fix(f"{action}."))
    lasting = _lasting(pod.pod, action, {"metadata": {"annotations": {key: value}}})
    if pod.pod.config_hash:
        return Remedy(lasting)
    command = _kubectl(pod.pod, "annotate", "pod", pod.pod.name, "--overwrite", f"{key}={value}")
    return Remedy(lasting, Fix("Until then, annotate the running pod.", command))


def _resized(view: PodView, container: ContainerView | None, resource: Resource, wanted: Amounts) -> Remedy:
    pod, spec = view.pod, container.spec if container else None
    if pod is None or (container and spec is None):
        return Remedy(_outside_kubernetes(view, container, resource, wanted))
    if spec and spec.role == "ephemeral":
        return Remedy(Fix("An ephemeral container has no resources of its own: it shares the pod's."))
    edit = plan_edit(pod, spec, resource, wanted)
    patch = _resources_patch(spec, edit)
    shortcut = None
    if spec and spec.role == "app" and edit.container and not edit.pod:
        flags = (f"--{key}={resource}={value}" for key, value in _quantities(resource, edit.container).items())
        shortcut = ("resources", "-c", spec.name, *flags)
    return Remedy(_lasting(pod, _describe(spec, edit, wanted), patch, shortcut), _in_place(pod, spec, edit, patch))


def _describe(spec: Container | None, edit: Edit, wanted: Amounts) -> str:
    values = _quantities(edit.resource, edit.container or edit.pod or wanted)
    key, other = ("limits", "requests") if wanted.limit is not None else ("requests", "limits")
    action = f"Set the {'' if spec else 'pod-level '}{_NOUNS[edit.resource]} {key[:-1]}{_of(spec)} to {values[key]}"
    if edit.moves_other:
        action += f", and the {other[:-1]} to {values[other]}"
    if spec and edit.pod:
        action += ", with the pod-level values to fit"
    return action + ("," if edit.moves_other or (spec and edit.pod) else "")


def _in_place(pod: Pod, spec: Container | None, edit: Edit, patch: _Json) -> Fix | None:
    if pod.config_hash or not edit.in_place or (spec and spec.role == "init"):
        return None
    if pod.spec and not (pod.status or pod.allocated):
        return None  # a cluster that can resize pods with pod-level resources also reports those in the status
    text = "Until then, resize the running pod"
    if spec and edit.resource in spec.restart_on_resize:
        text += "; its resizePolicy restarts the container"
    return Fix(f"{text}.", _kubectl(pod, "patch", "pod", pod.name, "--subresource=resize", "-p", compact_json(patch)))


def _lasting(pod: Pod, action: str, patch: _Json, shortcut: tuple[str, ...] | None = None) -> Fix:
    """`patch` is relative to the pod's template; `shortcut` says the same in the words of `kubectl set`."""
    workload = pod.workload or Workload("Pod", pod.name)
    if pod.config_hash:
        return Fix(f"{action} in the static pod's manifest on the node.")
    if workload.kind == "Pod":
        return Fix(f"{action} in the pod's manifest.")
    if workload.kind == "Job":
        return Fix(f"{action} in the manifest of Job {workload.name}; a started Job's template cannot change.")
    text = f"{action} in {workload.kind} {workload.name}"
    if workload.kind not in _TEMPLATE_PATHS:
        return Fix(f"{text}.")
    text += "." if workload.kind in _KINDS_THAT_ROLL else "; only new pods get it."
    target = f"{workload.kind.lower()}/{workload.name}"
    if shortcut:
        return Fix(text, _kubectl(pod, "set", shortcut[0], target, *shortcut[1:]))
    for key in reversed(_TEMPLATE_PATHS[workload.kind]):
        patch = {key: patch}
    return Fix(text, _kubectl(pod, "patch", target, "-p", compact_json(patch)))


def _outside_kubernetes(pod: PodView, container: ContainerView | None, resource: Resource, wanted: Amounts) -> Fix:
    ((key, value),) = _quantities(resource, wanted).items()
    text = f"Set its {_NOUNS[resource]} {key[:-1]} to {value}."
    track = (container.track if container else None) or pod.track
    if track is None or track.cgroup.kind != "unit" or wanted.limit is None:
        return Fix(text)
    name = track.cgroup.path.rpartition("/")[2]
    if track.cgroup.runtime == "docker" and track.cgroup.container_id and resource == "cpu":
        return Fix(text, shell("docker", "update", f"--cpus={wanted.limit / 1000:g}", track.cgroup.container_id[:12]))
    if name.endswith((".service", ".slice")) and "/user@" not in track.cgroup.path:
        setting = f"CPUQuota={wanted.limit / 10:g}%" if resource == "cpu" else f"MemoryMax={wanted.limit}"
        return Fix(text, shell("systemctl", "set-property", "--", name, setting))
    return Fix(text)


def _resources_patch(spec: Container | None, edit: Edit) -> _Json:
    def fields(amounts: Amounts) -> _Json:
        return {"resources": {key: {edit.resource: text} for key, text in _quantities(edit.resource, amounts).items()}}

    pod_fields = fields(edit.pod) if edit.pod else {}
    if spec is None or edit.container is None:
        return {"spec": pod_fields}
    return {"spec": _entry(spec, fields(edit.container)) | pod_fields}


def _pod_patch(spec: Container | None, fields: _Json) -> _Json:
    return {"spec": _entry(spec, fields) if spec else fields}


def _entry(spec: Container, fields: _Json) -> _Json:
    return {"containers" if spec.role == "app" else "initContainers": [{"name": spec.name, **fields}]}


def _quantities(resource: Resource, amounts: Amounts) -> dict[str, str]:
    values = {"requests": amounts.request, "limits": amounts.limit}
    return {key: to_quantity(resource, value) for key, value in values.items() if value is not None}


def _of(spec: Container | None) -> str:
    return f" of container {spec.name}" if spec else ""


def _kubectl(pod: Pod, *words: str) -> str:
    return shell("kubectl", "-n", pod.namespace, *words)
