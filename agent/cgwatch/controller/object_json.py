"""The API's Node, DaemonSet and Pod, as JSON, into the controller's."""

from datetime import datetime
from sys import intern
from typing import TypeVar

import msgspec
from msgspec import Struct

from cgwatch.controller.objects import (
    FENCE_ANNOTATION,
    WAITING_ANNOTATION,
    ApiStruct,
    Condition,
    DaemonPod,
    DaemonSet,
    Node,
    System,
    Taint,
    Term,
    Toleration,
)
from cgwatch.model.conditions import CONDITION_TYPES
from cgwatch.model.selector import Requirement

T = TypeVar("T")


class _Owner(ApiStruct, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool = False


class _Annotations(Struct, frozen=True):
    fence: str | None = msgspec.field(default=None, name=FENCE_ANNOTATION)
    waiting_for: str = msgspec.field(default="", name=WAITING_ANNOTATION)


class _Metadata(ApiStruct, frozen=True):
    name: str
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: _Annotations = _Annotations()
    owner_references: tuple[_Owner, ...] = ()


class _Condition(ApiStruct, frozen=True):
    type: str = ""
    status: str = "Unknown"
    reason: str = ""
    message: str = ""
    last_heartbeat_time: str | None = None
    last_transition_time: str | None = None


class _Waiting(ApiStruct, frozen=True):
    reason: str = ""


class _ContainerState(ApiStruct, frozen=True):
    waiting: _Waiting = _Waiting()


class _ContainerStatus(ApiStruct, frozen=True):
    state: _ContainerState = _ContainerState()


class _Status(ApiStruct, frozen=True):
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


class _NodeSpec(ApiStruct, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class _Terms(ApiStruct, frozen=True):
    node_selector_terms: tuple[Term, ...] = ()


class _NodeAffinity(ApiStruct, frozen=True):
    required: _Terms | None = msgspec.field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class _Affinity(ApiStruct, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class _PodSpec(ApiStruct, frozen=True):
    node_name: str = ""
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    affinity: _Affinity = _Affinity()
    tolerations: tuple[Toleration, ...] = ()
    host_network: bool = False


class _Template(ApiStruct, frozen=True):
    spec: _PodSpec


class _Selector(ApiStruct, frozen=True):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()


class _DaemonSetSpec(ApiStruct, frozen=True):
    selector: _Selector
    template: _Template


class _Node(ApiStruct, frozen=True):
    metadata: _Metadata
    spec: _NodeSpec = _NodeSpec()
    status: _Status = _Status()


class _Pod(ApiStruct, frozen=True):
    metadata: _Metadata
    spec: _PodSpec
    status: _Status = _Status()


class _DaemonSet(ApiStruct, frozen=True):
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
        waiting_for=raw.metadata.annotations.waiting_for,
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
