"""A fix as data. `-o json` prints it as `fix.action`, so the field names are public."""

from typing import Final

from msgspec import Struct

from cgwatch.model.pod import Workload

# The kinds of action. `Action.kind` is a plain string, so that a plugin can read those of a newer agent.
EDIT_TEMPLATE: Final = "edit-template"  # the workload's pod template, or the manifest of a pod that has none
RESIZE_POD: Final = "resize-pod"
ANNOTATE_POD: Final = "annotate-pod"
RECREATE_POD: Final = "recreate-pod"
EDIT_CGROUP: Final = "edit-cgroup"  # outside Kubernetes


class Target(Struct, frozen=True):
    namespace: str | None = None
    pod: str | None = None
    workload: Workload | None = None
    static: bool = False  # a static pod, which only its manifest on the node can change
    cgroup: str | None = None  # this and the next two are for what runs outside Kubernetes
    systemd_unit: str | None = None
    docker_container: str | None = None


class Edit(Struct, frozen=True):
    """One field of a pod and its new value, both spelled as in a manifest."""

    container: str | None  # None for the pod itself
    field: str  # requests.cpu, limits.memory, env.NAME, resizePolicy.cpu or annotations.KEY
    value: str | None  # None removes it
    before: str | None = None  # None if it was unset, or is not known
    init: bool = False  # the container is listed under initContainers
    follows: bool = False  # it is not the cure, and is set only to keep the pod valid and in its QoS class

    @property
    def section(self) -> str:
        return self.field.partition(".")[0]

    @property
    def name(self) -> str:
        return self.field.partition(".")[2]


class Action(Struct, frozen=True):
    kind: str
    target: Target
    edits: tuple[Edit, ...] = ()
