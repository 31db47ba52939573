"""The changes that checks advise: the lasting one to a workload's template, and the stopgap on the running pod."""

import re
from collections.abc import Mapping
from functools import partial

from cgwatch.model.action import (
    ANNOTATE_POD,
    EDIT_CGROUP,
    EDIT_TEMPLATE,
    RECREATE_POD,
    RESIZE_POD,
    Action,
    Edit,
    Target,
)
from cgwatch.model.diagnosis import Advice
from cgwatch.model.field import Field, is_limit, resource_of
from cgwatch.model.finding import Fix
from cgwatch.model.pod import Pod
from cgwatch.model.quantity import to_quantity
from cgwatch.model.verification import name_of, show_amount
from cgwatch.model.view import ContainerView, PodView
from cgwatch.recommend.render import fix_of
from cgwatch.rules.expected import qos_class
from cgwatch.rules.resize import FIELD_NAMES, Resize, Resource, edit_of, target_of, valid_resize


def resized(view: PodView, container: ContainerView | None, field: Field, value: int) -> Advice:
    """Return the advice to set a field to `value` millicores or bytes. With no container it is the pod-level value."""
    pod, spec = view.pod, container.spec if container else None
    advice = partial(Advice, kind_of(field, container), summary_of(field, value, of_pod=container is None))
    if pod is None or (container and spec is None):
        edit = Edit(None, FIELD_NAMES[field], to_quantity(resource_of(field), value))
        return advice(_outside_kubernetes(view, container, edit))
    if spec and spec.role == "ephemeral":
        return advice(Fix("An ephemeral container has no resources of its own: it shares the pod's."))
    resize = valid_resize(pod, spec, field, value)
    lasting = fix_of(resize.action(EDIT_TEMPLATE))
    if spec and is_sized_by_vpa(pod, spec.name, resource_of(field)):
        return advice(_under_vpa(lasting, field, value))  # it would undo a resize of the running pod
    if not _may_resize_in_place(resize):
        return advice(lasting)
    restarts = spec is not None and resource_of(field) in spec.restart_on_resize
    text = "Until then, resize the running pod" + ("; its resizePolicy restarts the container." if restarts else ".")
    return advice(lasting, fix_of(resize.action(RESIZE_POD), text))


def kind_of(field: Field, container: ContainerView | None) -> str:
    return "request" if not is_limit(field) else "limit" if container else "pod-limit"


def summary_of(field: Field, value: int, of_pod: bool) -> str:
    return f"{'pod ' if of_pod else ''}{name_of(field).removeprefix('CPU ')} {show_amount(field, value)}"


def is_sized_by_vpa(pod: Pod, container: str, resource: str) -> bool:
    """Return whether a VPA sets this resource of the container, by what its webhook wrote on the pod.

    `vpaObservedContainers` lists every container, whatever the policy. `vpaUpdates` has what was set, as in
    "Pod resources updated by web: container 0: cpu request, cpu limit; container 1: ". If it lists nothing at all,
    the VPA had no recommendation yet, and may set anything.
    """
    if container not in pod.annotations.get("vpaObservedContainers", "").replace(",", " ").split():
        return False
    updates = dict(re.findall(r"container ([0-9]+): ([^;]+)", pod.annotations.get("vpaUpdates", "")))
    apps = [each.name for each in pod.containers if each.role == "app"]
    return not updates or container not in apps or resource in updates.get(str(apps.index(container)), "")


def _under_vpa(in_template: Fix, field: Field, value: int) -> Fix:
    """Its webhook replaces a template's request, and scales the limit along with it."""
    resource = resource_of(field)
    floor = f"minAllowed.{resource}"
    if not is_limit(field):
        quantity = to_quantity(resource, value)
        return Fix(f"A VPA overwrites this container's request: set {floor} to {quantity} in its containerPolicies.")
    return in_template.remarked(
        f"A VPA scales this limit with the request: first set controlledValues to RequestsOnly in its"
        f" containerPolicies, or raise {floor}."
    )


def _may_resize_in_place(resize: Resize) -> bool:
    pod, container = resize.before, resize.container
    if pod.config_hash or qos_class(resize.after) != qos_class(pod) or (container and container.role == "init"):
        return False
    if pod.spec is None:
        return container is not None  # a running pod cannot gain its first pod-level value
    # A cluster that can resize pods with pod-level resources also reports those in the status.
    return bool(pod.status or pod.allocated)


def no_cpu_limit(view: PodView, container: ContainerView | None) -> Advice:
    """There is no stopgap: the API refuses to take a limit off a running pod."""
    fix = Fix("Remove the CPU limit.")
    if view.pod is not None:
        fix = _in_template(view.pod, edit_of(view.pod, container.spec if container else None, "cpu-limit", None))
    return Advice("no-limit", "remove the limit", fix)


def environment(view: PodView, container: ContainerView, variables: Mapping[str, str]) -> Fix:
    """Each value replaces the old one whole. There is no stopgap: a process keeps the environment it started with."""
    spec = container.spec
    if view.pod is None or spec is None or spec.role == "ephemeral":
        edits = (Edit(None, f"env.{name}", value) for name, value in variables.items())
        return _outside_kubernetes(view, container, *edits)
    edits = (Edit(spec.name, f"env.{name}", value, init=spec.role != "app") for name, value in variables.items())
    return _in_template(view.pod, *edits)


def restart_on_resize(view: PodView, container: ContainerView, resource: Resource) -> Fix:
    """There is no stopgap: a pod's resizePolicy cannot change."""
    spec, policy = container.spec, "RestartContainer"
    if view.pod is None or spec is None:
        return _outside_kubernetes(view, container, Edit(None, f"resizePolicy.{resource}", policy))
    if view.pod.restart_policy == "Never":
        return Fix("Size it in its manifest: with restartPolicy Never, a resize cannot restart it.")
    edits = (
        Edit(spec.name, f"resizePolicy.{name}", policy, init=spec.role != "app", follows=name != resource)
        for name in sorted({*spec.restart_on_resize, resource})  # a patch replaces the whole list
    )
    return _in_template(view.pod, *edits)


def annotation(view: PodView, key: str, value: str) -> Advice:
    edit, advice = Edit(None, f"annotations.{key}", value), partial(Advice, "annotation", f"{key}={value}")
    if view.pod is None:
        return advice(_outside_kubernetes(view, None, edit))
    stopgap = fix_of(Action(ANNOTATE_POD, target_of(view.pod), (edit,)), "Until then, annotate the running pod.")
    return advice(_in_template(view.pod, edit), stopgap if stopgap.command else None)


def recreate(pod: Pod) -> Fix:
    action = Action(RECREATE_POD, target_of(pod))
    if pod.config_hash:
        return fix_of(action, "Recreate the static pod: move its manifest away and back.")
    if pod.workload is None or pod.workload.kind == "Pod":
        return fix_of(action).remarked("No controller owns it, so have its manifest at hand.")
    if pod.generation == 1:
        return fix_of(action)
    return fix_of(action).remarked(f"The new one takes its resources from the {pod.workload.kind}'s template.")


def _in_template(pod: Pod, *edits: Edit) -> Fix:
    return fix_of(Action(EDIT_TEMPLATE, target_of(pod), edits))


def _outside_kubernetes(view: PodView, container: ContainerView | None, *edits: Edit) -> Fix:
    track = (container.track if container else None) or view.track
    target = Target(cgroup=track.cgroup.path if track else None)
    if track and track.cgroup.kind == "unit":
        cgroup, name = track.cgroup, track.cgroup.path.rpartition("/")[2]
        is_system_unit = name.endswith((".service", ".slice")) and "/user@" not in cgroup.path
        docker_id = cgroup.container_id[:12] if cgroup.runtime == "docker" and cgroup.container_id else None
        target = Target(cgroup=cgroup.path, systemd_unit=name if is_system_unit else None, docker_container=docker_id)
    return fix_of(Action(EDIT_CGROUP, target, edits))
