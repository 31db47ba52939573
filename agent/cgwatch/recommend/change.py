"""The changes that checks advise: the lasting one to a workload's template, and the stopgap on the running pod."""

from collections.abc import Mapping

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
from cgwatch.model.field import Field, is_limit, resource_of
from cgwatch.model.finding import Fix, Remedy
from cgwatch.model.pod import Pod
from cgwatch.model.quantity import to_quantity
from cgwatch.model.view import ContainerView, PodView
from cgwatch.recommend.render import fix_of
from cgwatch.rules.expected import qos_class
from cgwatch.rules.resize import FIELD_NAMES, Resize, Resource, edit_of, target_of, valid_resize


def cpu_limit(pod: PodView, container: ContainerView | None, millicores: int) -> Remedy:
    """With no container, here and below, it is the pod-level value."""
    return resized(pod, container, "cpu-limit", millicores)


def cpu_request(pod: PodView, container: ContainerView | None, millicores: int) -> Remedy:
    return resized(pod, container, "cpu-request", millicores)


def memory_limit(pod: PodView, container: ContainerView | None, size_bytes: int) -> Remedy:
    return resized(pod, container, "memory-limit", size_bytes)


def resized(view: PodView, container: ContainerView | None, field: Field, value: int) -> Remedy:
    """`value` is in millicores or bytes."""
    pod, spec = view.pod, container.spec if container else None
    if pod is None or (container and spec is None):
        edit = Edit(None, FIELD_NAMES[field], to_quantity(resource_of(field), value))
        return _outside_kubernetes(view, container, edit)
    if spec and spec.role == "ephemeral":
        return Remedy(Fix("An ephemeral container has no resources of its own: it shares the pod's."))
    resize = valid_resize(pod, spec, field, value)
    lasting = fix_of(resize.action(EDIT_TEMPLATE))
    if spec and is_sized_by_vpa(pod, spec.name):
        return Remedy(_under_vpa(lasting, field, value))  # it would undo a resize of the running pod
    if not _may_resize_in_place(resize):
        return Remedy(lasting)
    restarts = spec is not None and resource_of(field) in spec.restart_on_resize
    text = "Until then, resize the running pod" + ("; its resizePolicy restarts the container." if restarts else ".")
    return Remedy(lasting, fix_of(resize.action(RESIZE_POD), text))


def is_sized_by_vpa(pod: Pod, container: str) -> bool:
    observed = pod.annotations.get("vpaObservedContainers", "")
    return container in observed.replace(",", " ").split()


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


def no_cpu_limit(view: PodView, container: ContainerView | None) -> Remedy:
    """There is no stopgap: the API refuses to take a limit off a running pod."""
    if view.pod is None:
        return Remedy(Fix("Remove the CPU limit."))
    return _in_template(view.pod, edit_of(view.pod, container.spec if container else None, "cpu-limit", None))


def environment(view: PodView, container: ContainerView, variables: Mapping[str, str]) -> Remedy:
    """Each value replaces the old one whole. There is no stopgap: a process keeps the environment it started with."""
    spec = container.spec
    if view.pod is None or spec is None or spec.role == "ephemeral":
        edits = (Edit(None, f"env.{name}", value) for name, value in variables.items())
        return _outside_kubernetes(view, container, *edits)
    edits = (Edit(spec.name, f"env.{name}", value, init=spec.role != "app") for name, value in variables.items())
    return _in_template(view.pod, *edits)


def restart_on_resize(view: PodView, container: ContainerView, resource: Resource) -> Remedy:
    """There is no stopgap: a pod's resizePolicy cannot change."""
    spec, policy = container.spec, "RestartContainer"
    if view.pod is None or spec is None:
        return _outside_kubernetes(view, container, Edit(None, f"resizePolicy.{resource}", policy))
    if view.pod.restart_policy == "Never":
        return Remedy(Fix("Size it in its manifest: with restartPolicy Never, a resize cannot restart it."))
    edits = (
        Edit(spec.name, f"resizePolicy.{name}", policy, init=spec.role != "app", follows=name != resource)
        for name in sorted({*spec.restart_on_resize, resource})  # a patch replaces the whole list
    )
    return _in_template(view.pod, *edits)


def annotation(view: PodView, key: str, value: str) -> Remedy:
    edit = Edit(None, f"annotations.{key}", value)
    if view.pod is None:
        return _outside_kubernetes(view, None, edit)
    stopgap = fix_of(Action(ANNOTATE_POD, target_of(view.pod), (edit,)), "Until then, annotate the running pod.")
    return Remedy(_in_template(view.pod, edit).lasting, stopgap if stopgap.command else None)


def recreate(pod: Pod) -> Fix:
    action = Action(RECREATE_POD, target_of(pod))
    if pod.config_hash:
        return fix_of(action, "Recreate the static pod: move its manifest away and back.")
    if pod.workload is None or pod.workload.kind == "Pod":
        return fix_of(action).remarked("No controller owns it, so have its manifest at hand.")
    if pod.generation == 1:
        return fix_of(action)
    return fix_of(action).remarked(f"The new one takes its resources from the {pod.workload.kind}'s template.")


def _in_template(pod: Pod, *edits: Edit) -> Remedy:
    return Remedy(fix_of(Action(EDIT_TEMPLATE, target_of(pod), edits)))


def _outside_kubernetes(view: PodView, container: ContainerView | None, *edits: Edit) -> Remedy:
    track = (container.track if container else None) or view.track
    target = Target(cgroup=track.cgroup.path if track else None)
    if track and track.cgroup.kind == "unit":
        cgroup, name = track.cgroup, track.cgroup.path.rpartition("/")[2]
        is_system_unit = name.endswith((".service", ".slice")) and "/user@" not in cgroup.path
        docker_id = cgroup.container_id[:12] if cgroup.runtime == "docker" and cgroup.container_id else None
        target = Target(cgroup=cgroup.path, systemd_unit=name if is_system_unit else None, docker_container=docker_id)
    return Remedy(fix_of(Action(EDIT_CGROUP, target, edits)))
