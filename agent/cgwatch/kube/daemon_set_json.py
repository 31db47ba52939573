"""The API's DaemonSet and its pods: where they should run, and whether they do."""

from sys import intern

from msgspec import Struct, field

from cgwatch.kube.wire import ApiStruct, Condition, Metadata, Owner, decode, wall_s
from cgwatch.model.selector import Requirement


class Toleration(ApiStruct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Term(ApiStruct, frozen=True):
    """One of a node affinity's alternatives."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class _Terms(ApiStruct, frozen=True):
    node_selector_terms: tuple[Term, ...] = ()


class _NodeAffinity(ApiStruct, frozen=True):
    required: _Terms | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class _Affinity(ApiStruct, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class PodPlacement(ApiStruct, frozen=True):
    """The part of a pod's spec that decides on which nodes it may run."""

    node_name: str = ""
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: _Affinity = _Affinity()
    tolerations: tuple[Toleration, ...] = ()
    host_network: bool = False


class DaemonSet(Struct, frozen=True, kw_only=True):
    name: str
    placement: PodPlacement
    created_wall_s: float = 0.0
    pod_selector: tuple[Requirement, ...] = ()
    rolling: bool = False
    deleting: bool = False


class DaemonPod(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    node: str  # for a pending pod, the node that it is meant for
    owner: str | None = None  # KIND/NAME
    created_wall_s: float = 0.0
    ready: bool = False
    trouble: str = ""  # why it is not ready


class _Metadata(Metadata, frozen=True):
    generation: int = 0
    owner_references: tuple[Owner, ...] = ()


class _Waiting(ApiStruct, frozen=True):
    reason: str = ""


class _ContainerState(ApiStruct, frozen=True):
    waiting: _Waiting = _Waiting()


class _ContainerStatus(ApiStruct, frozen=True):
    state: _ContainerState = _ContainerState()


class _Status(ApiStruct, frozen=True):
    """This has the fields of a pod and of a DaemonSet, whose names do not clash."""

    conditions: tuple[Condition, ...] = ()
    phase: str = ""
    reason: str = ""
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    observed_generation: int = 0
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0


class _Template(ApiStruct, frozen=True):
    spec: PodPlacement


class _Selector(ApiStruct, frozen=True):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()


class _DaemonSetSpec(ApiStruct, frozen=True):
    selector: _Selector
    template: _Template


class _Pod(ApiStruct, frozen=True):
    metadata: _Metadata
    spec: PodPlacement
    status: _Status = _Status()


class _DaemonSet(ApiStruct, frozen=True):
    metadata: _Metadata
    spec: _DaemonSetSpec
    status: _Status = _Status()


def decode_daemon_set(source: object) -> DaemonSet:
    raw = decode(source, _DaemonSet)
    selector, status = raw.spec.selector, raw.status
    equalities = (Requirement(key, "In", (value,)) for key, value in selector.match_labels.items())
    return DaemonSet(
        name=raw.metadata.name,
        created_wall_s=wall_s(raw.metadata.creation_timestamp),
        pod_selector=(*equalities, *selector.match_expressions),
        placement=raw.spec.template.spec,
        rolling=status.observed_generation < raw.metadata.generation
        or status.updated_number_scheduled < status.desired_number_scheduled,
        deleting=raw.metadata.deletion_timestamp is not None,
    )


def decode_daemon_pod(source: object) -> DaemonPod:
    raw = decode(source, _Pod)
    ready = any(each.type == "Ready" and each.status == "True" for each in raw.status.conditions)
    ready = ready and raw.metadata.deletion_timestamp is None
    owners = (intern(f"{each.kind}/{each.name}") for each in raw.metadata.owner_references if each.controller)
    return DaemonPod(
        name=raw.metadata.name,
        node=raw.spec.node_name or _pinned_node(raw.spec),
        owner=next(owners, None),
        created_wall_s=wall_s(raw.metadata.creation_timestamp),
        ready=ready,
        trouble="" if ready else _trouble(raw),
    )


def _pinned_node(spec: PodPlacement) -> str:
    """Return the node of a pending pod, which the DaemonSet controller names in the pod's affinity."""
    required = spec.affinity.node_affinity.required or _Terms()
    names = (each for term in required.node_selector_terms for each in term.match_fields)
    return next((each.values[0] for each in names if each.operator == "In" and each.values), "")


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
