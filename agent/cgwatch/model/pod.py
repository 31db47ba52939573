"""What the API server says of a pod, cut down to what cgwatch compares with the kernel."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

from cgwatch.model.selector import Requirement, matches


class Resources(Struct, frozen=True, gc=False, omit_defaults=True):
    """Requests and limits. None means not declared; in a pod's status, that does not mean unlimited."""

    cpu_request_millicores: int | None = None
    cpu_limit_millicores: int | None = None
    memory_request_bytes: int | None = None
    memory_limit_bytes: int | None = None


class Workload(Struct, frozen=True, gc=False):
    kind: str
    name: str


class Termination(Struct, frozen=True, gc=False, omit_defaults=True):
    reason: str | None = None
    exit_code: int | None = None
    container_id: str | None = None
    finished_wall_s: float | None = None
    started_wall_s: float | None = None
    message: str | None = None  # only the runtime's, of a start that failed: a program's own may hold secrets


class Probe(Struct, frozen=True, gc=False, omit_defaults=True):
    """A container's probe, with the API server's defaults for what it leaves out."""

    timeout_s: int = 1
    period_s: int = 10
    failure_threshold: int = 3
    initial_delay_s: int = 0
    handler: Literal["httpGet", "tcpSocket", "grpc", "exec"] | None = None  # None in a recording of 0.1.0
    port: int | None = None  # of the pod; None for a command, or a probe of another host
    grace_s: int | None = None  # in place of the pod's


class MemoryVolume(Struct, frozen=True, gc=False, omit_defaults=True):
    """An emptyDir with `medium: Memory`. Its files count as the pod's memory and outlive the containers."""

    name: str
    size_limit_bytes: int | None = None


class Container(Struct, frozen=True, gc=False, omit_defaults=True):
    name: str
    role: Literal["app", "sidecar", "init", "ephemeral"] = "app"
    image: str = ""
    spec: Resources = Resources()
    allocated: Resources | None = None  # requests only
    status: Resources | None = None
    restart_on_resize: tuple[str, ...] = ()  # the resources whose resizePolicy is RestartContainer
    id: str | None = None  # without the runtime's prefix
    state: Literal["waiting", "running", "terminated"] = "waiting"
    waiting_reason: str | None = None
    started_wall_s: float | None = None
    started: bool = True  # false until its startup probe has passed
    ready: bool = False
    restart_count: int = 0
    termination: Termination | None = None  # the latest: the present state, else the last
    liveness_probe: Probe | None = None
    startup_probe: Probe | None = None
    readiness_probe: Probe | None = None
    waiting_message: str | None = None
    ports: tuple[int, ...] = ()  # those that it declares


ResizeState = Literal["proposed", "deferred", "infeasible", "in-progress", "error"]


class ResizeCondition(Struct, frozen=True, gc=False, omit_defaults=True):
    """The state of a resize, from `status.resize` up to Kubernetes 1.32 and from pod conditions since 1.33."""

    state: ResizeState
    message: str = ""
    since_wall_s: float | None = None
    observed_generation: int | None = None


class NotReady(Struct, frozen=True, gc=False, omit_defaults=True):
    """The first of a pod's conditions PodScheduled and Ready that is false."""

    reason: str = ""  # such as Unschedulable, ContainersNotReady or ReadinessGatesNotReady
    message: str = ""
    since_wall_s: float | None = None


class LastResize(Struct, frozen=True, gc=False):
    """The field manager that last used a pod's `resize` subresource."""

    manager: str
    wall_s: float | None


class Pod(Struct, frozen=True, gc=False, omit_defaults=True):
    uid: str
    namespace: str
    name: str
    containers: tuple[Container, ...] = ()  # init containers and sidecars first, in their order
    node_name: str | None = None
    config_hash: str | None = None  # static pods only
    resource_version: str = ""
    generation: int | None = None
    observed_generation: int | None = None
    workload: Workload | None = None
    workload_uid: str | None = None  # only where the workload owns the pod directly
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}  # only those that cgwatch reads: others may hold secrets
    phase: str = ""
    qos_class: str | None = None
    restart_policy: str = "Always"
    runtime_class: str | None = None
    created_wall_s: float | None = None
    deleting: bool = False
    overhead: Resources | None = None
    spec: Resources | None = None  # this and the next two are the pod-level resources
    allocated: Resources | None = None
    status: Resources | None = None
    resize: tuple[ResizeCondition, ...] = ()
    has_claimed_resources: bool = False  # DRA claims add to its limits
    memory_volumes: tuple[MemoryVolume, ...] = ()
    status_reason: str | None = None  # why the kubelet ended or refused it, such as Evicted
    status_message: str | None = None
    has_all_labels: bool = True  # false if it has more than are kept
    grace_s: int = 30  # from SIGTERM to SIGKILL
    not_ready: NotReady | None = None
    ready_wall_s: float | None = None  # since when it has been ready
    resizer: LastResize | None = None
    host_network: bool = False
    has_disk_volume: bool = False  # an emptyDir on the node's disk
    addresses: tuple[str, ...] = ()  # none with hostNetwork
    port_range: tuple[int, int] | None = None  # its sysctl net.ipv4.ip_local_port_range

    def matches(self, selector: Iterable[Requirement]) -> bool | None:
        """Return whether the selector picks this pod, or None if that depends on a label that was not kept."""
        judged = [(each, self.has_all_labels or each.key in self.labels) for each in selector]
        if not matches((each for each, is_known in judged if is_known), self.labels):
            return False
        return all(is_known for _, is_known in judged) or None

    @property
    def cgroup_uid(self) -> str:
        """The UID that the kubelet puts in the name of this pod's cgroup."""
        return self.config_hash or self.uid

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_cut_short(self) -> bool:
        """Whether the kubelet ended a pod that was to run for ever. If its programs exit with 0, no reason is kept."""
        return self.phase == "Succeeded" and self.restart_policy == "Always" and not self.deleting

    @property
    def is_gated(self) -> bool:
        """Whether only a readiness gate keeps it from being ready."""
        return self.not_ready is not None and self.not_ready.reason == "ReadinessGatesNotReady"

    @property
    def ended_wall_s(self) -> float | None:
        """When a finished pod ended. One that the kubelet refused has only the time of its creation."""
        times = [each.termination.finished_wall_s for each in self.containers if each.termination]
        return max(
            filter(None, (*times, self.not_ready.since_wall_s if self.not_ready else None, self.created_wall_s)),
            default=None,
        )

    @property
    def vpa_managed(self) -> bool:
        """Whether a VerticalPodAutoscaler selects this pod, going by the mark of its admission controller."""
        return any(key.startswith("vpa") for key in self.annotations)


def is_default_limit(annotations: Mapping[str, str], container: str, resource: str) -> bool:
    """Return whether a pod's annotations say that a LimitRange gave this container its limit for this resource."""
    # As in "LimitRanger plugin set: cpu, memory request for container app; memory limit for container app".
    said = annotations.get("kubernetes.io/limit-ranger", "")
    defaults = re.findall(r"([a-z, -]+) limit for (?:init )?container ([^;]+)", said)
    return any(resource in resources and name == container for resources, name in defaults)
