"""Nodes, DaemonSets and their pods, cut down to what the controller needs. Thousands of each are held at once."""

from datetime import datetime
from sys import intern
from typing import TypeVar

import msgspec
from msgspec import Struct

from cgwatch.model.conditions import CONDITION_TYPES
from cgwatch.model.selector import Requirement

FENCE_ANNOTATION = "cgwatch/fence"

T = TypeVar("T")


class _Json(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class Taint(_Json, frozen=True):
    """With every field that the API has, since other people's taints are written back."""

    key: str
    effect: str
    value: str = ""
    time_added: str | None = None

    def __str__(self) -> str:
        return f"{self.key}{f'={self.value}' if self.value else ''}:{self.effect}"

    def is_like(self, other: "Taint") -> bool:
        """A node can hold one taint for each key and effect."""
        return self.key == other.key and self.effect == other.effect

    @property
    def repels(self) -> bool:
        return self.effect != "PreferNoSchedule"


class Toleration(_Json, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Term(_Json, frozen=True):
    """One of a node affinity's alternatives."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class System(_Json, frozen=True):
    os_image: str = ""
    kernel_version: str = ""
    container_runtime_version: str = ""
    kubelet_version: str = ""


class Condition(Struct, frozen=True, gc=False):
    status: str
    reason: str = ""
    message: str = ""  # kept for our own types only
    heartbeat_wall_s: float | None = None
    changed_wall_s: float | None = None


class Node(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    uid: str
    version: str
    created_wall_s: float = 0.0
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    conditions: dict[str, Condition] = {}
    cordoned: bool = False
    deleting: bool = False
    fenced: bool = False
    system: System = System()

    @property
    def ready(self) -> bool:
        return "Ready" in self.conditions and self.conditions["Ready"].status == "True"

    def bears(self, taint: Taint) -> bool:
        return any(taint.is_like(each) for each in self.taints)


class DaemonSet(Struct, frozen=True, kw_only=True):
    name: str
    created_wall_s: float = 0.0
    pod_selector: tuple[Requirement, ...] = ()
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: tuple[Term, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    host_network: bool = False
    rolling: bool = False
    deleting: bool = False


class DaemonPod(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    node: str  # for a pending pod, the node that it is meant for
    owner: str | None = None  # KIND/NAME
    created_wall_s: float = 0.0
    ready: bool = False
    trouble: str = ""  # why it is not ready


class _Owner(_Json, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool = False


class _Annotations(Struct, frozen=True):
    fence: str | None = msgspec.field(default=None, name=FENCE_ANNOTATION)


class _Metadata(_Json, frozen=True):
    name: str
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: _Annotations = _Annotations()
    owner_references: tuple[_Owner, ...] = ()


class _Condition(_Json, frozen=True):
    type: str = ""
    status: str = "Unknown"
    reason: str = ""
    message: str = ""
    last_heartbeat_time: str | None = None
    last_transition_time: str | None = None


class _Waiting(_Json, frozen=True):
    reason: str = ""


class _ContainerState(_Json, frozen=True):
    waiting: _Waiting = _Waiting()


class _ContainerStatus(_Json, frozen=True):
    state: _ContainerState = _ContainerState()


class _Status(_Json, frozen=True):
    """The fields of all three kinds: their names do not clash."""

    conditions: tuple[_Condition, ...] = ()
    node_info: System = System()
    phase: str = ""
    reason: str = ""
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    observed_generation: int = 0
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0


class _NodeSpec(_Json, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class _Terms(_Json, frozen=True):
    node_selector_terms: tuple[Term, ...] = ()


class _NodeAffinity(_Json, frozen=True):
    required: _Terms | None = msgspec.field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class _Affinity(_Json, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class _PodSpec(_Json, frozen=True):
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: _Affinity = _Affinity()
    tolerations: tuple[Toleration, ...] = ()
    host_network: bool = False


class _Template(_Json, frozen=True):
    spec: _PodSpec


class _Selector(_Json, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class _DaemonSetSpec(_Json, frozen=True):
    selector: _Selector
    template: _Template


class _Node(_Json, frozen=True):
    metadata: _Metadata
    spec: _NodeSpec = _NodeSpec()
    status: _Status = _Status()


class _Pod(_Json, frozen=True):
    metadata: _Metadata
    spec: _PodSpec
    status: _Status = _Status()


class _DaemonSet(_Json, frozen=True):
    metadata: _Metadata
    spec: _DaemonSetSpec
    status: _Status = _Status()


def _read(source: object, shape: type[T]) -> T:
    """From JSON text, or from what was parsed already. Raises ValueError."""
    if isinstance(source, bytes | msgspec.Raw):
        return msgspec.json.decode(source, type=shape)
    return msgspec.convert(source, shape)


def _wall_s(moment: str | None) -> float | None:
    """The API accepts times that Python does not, such as the year 0. One node's must not hide all the others."""
    try:
        return datetime.fromisoformat(moment).timestamp() if moment else None
    except ValueError:
        return None


def decode_node(source: object) -> Node:
    raw = _read(source, _Node)
    return Node(
        name=raw.metadata.name,
        uid=raw.metadata.uid,
        version=raw.metadata.resource_version,
        created_wall_s=_wall_s(raw.metadata.creation_timestamp) or 0.0,
        labels={intern(key): intern(value) for key, value in raw.metadata.labels.items()},
        taints=raw.spec.taints,
        conditions={intern(each.type): _condition(each) for each in raw.status.conditions},
        cordoned=raw.spec.unschedulable,
        deleting=raw.metadata.deletion_timestamp is not None,
        fenced=raw.metadata.annotations.fence is not None,
        system=raw.status.node_info,
    )


def _condition(raw: _Condition) -> Condition:
    return Condition(
        intern(raw.status),
        intern(raw.reason),
        intern(raw.message) if raw.type in CONDITION_TYPES else "",
        _wall_s(raw.last_heartbeat_time),
        _wall_s(raw.last_transition_time),
    )


def decode_daemon_set(source: object) -> DaemonSet:
    raw = _read(source, _DaemonSet)
    selector, pod, status = raw.spec.selector, raw.spec.template.spec, raw.status
    required = pod.affinity.node_affinity.required
    equalities = (Requirement(key, "In", (value,)) for key, value in selector.match_labels.items())
    return DaemonSet(
        name=raw.metadata.name,
        created_wall_s=_wall_s(raw.metadata.creation_timestamp) or 0.0,
        pod_selector=(*equalities, *selector.match_expressions),
        node_name=pod.node_name,
        node_selector=pod.node_selector,
        affinity=required.node_selector_terms if required else None,
        tolerations=pod.tolerations,
        host_network=pod.host_network,
        rolling=status.observed_generation < raw.metadata.generation
        or status.updated_number_scheduled < status.desired_number_scheduled,
        deleting=raw.metadata.deletion_timestamp is not None,
    )


def decode_pod(source: object) -> DaemonPod:
    raw = _read(source, _Pod)
    ready = any(each.type == "Ready" and each.status == "True" for each in raw.status.conditions)
    ready = ready and raw.metadata.deletion_timestamp is None
    owners = (intern(f"{each.kind}/{each.name}") for each in raw.metadata.owner_references if each.controller)
    return DaemonPod(
        name=raw.metadata.name,
        node=raw.spec.node_name or _pinned_node(raw.spec),
        owner=next(owners, None),
        created_wall_s=_wall_s(raw.metadata.creation_timestamp) or 0.0,
        ready=ready,
        trouble="" if ready else _trouble(raw),
    )


def _pinned_node(spec: _PodSpec) -> str:
    """The DaemonSet controller leaves binding to the scheduler, and names the node in the pod's affinity."""
    required = spec.affinity.node_affinity.required or _Terms()
    fields = (field for term in required.node_selector_terms for field in term.match_fields)
    return next((field.values[0] for field in fields if field.operator == "In" and field.values), "")


def _trouble(pod: _Pod) -> str:
    if pod.metadata.deletion_timestamp:
        return "Terminating"
    for condition in pod.status.conditions:
        if condition.type == "PodScheduled" and condition.status == "False":
            return f"Pending: {condition.message[:200] or condition.reason}"
    containers = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    waiting = next((each.state.waiting.reason for each in containers if each.state.waiting.reason), "")
    if any(each.type == "PodReadyToStartContainers" and each.status == "False" for each in pod.status.conditions):
        waiting = waiting and f"{waiting}, with no sandbox"
    return waiting or pod.status.reason or ("not ready" if pod.status.phase in ("", "Running") else pod.status.phase)
