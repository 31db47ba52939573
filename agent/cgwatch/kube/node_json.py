"""The API's Node: what the controller keeps of thousands, and what an agent reads of its own."""

from sys import intern
from urllib.parse import quote

from msgspec import Struct, field

from cgwatch.kube.wire import ApiStruct, Condition, Metadata, decode, wall_s
from cgwatch.model.conditions import CONDITION_TYPES
from cgwatch.model.host import NodeInfo
from cgwatch.model.quantity import to_bytes, to_millicores

NODES = "/api/v1/nodes"
FENCE_ANNOTATION = "cgwatch/fence"
WAITING_ANNOTATION = "cgwatch/waiting-for"


class Taint(ApiStruct, frozen=True, omit_defaults=True):
    """This has every field of the API's taint, since the taints of others are written back."""

    key: str
    effect: str
    value: str = ""
    time_added: str | None = None

    def __str__(self) -> str:
        return f"{self.key}{f'={self.value}' if self.value else ''}:{self.effect}"

    def is_like(self, other: "Taint") -> bool:
        """Say whether the two have one key and effect, of which a node can hold only one taint."""
        return self.key == other.key and self.effect == other.effect

    @property
    def repels(self) -> bool:
        return self.effect != "PreferNoSchedule"


class NodeSystem(ApiStruct, frozen=True):
    os_image: str = ""
    kernel_version: str = ""
    container_runtime_version: str = ""
    kubelet_version: str = ""


class ConditionState(Struct, frozen=True, gc=False):
    status: str
    reason: str
    message: str  # kept for our own types only
    heard_wall_s: float  # its heartbeat, else its last change; 0 if it has neither
    changed_wall_s: float


class Node(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    uid: str
    version: str
    created_wall_s: float = 0.0
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    conditions: dict[str, ConditionState] = {}
    cordoned: bool = False
    deleting: bool = False
    fenced: bool = False
    waiting_for: str = ""  # what its start-up taint waits for, as the controller last wrote it
    system: NodeSystem = NodeSystem()

    @property
    def ready(self) -> bool:
        return "Ready" in self.conditions and self.conditions["Ready"].status == "True"

    def bears(self, taint: Taint) -> bool:
        return any(taint.is_like(each) for each in self.taints)


class _Annotations(ApiStruct, frozen=True):
    fence: str | None = field(default=None, name=FENCE_ANNOTATION)
    waiting_for: str = field(default="", name=WAITING_ANNOTATION)


class _Metadata(Metadata, frozen=True):
    uid: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    resource_version: str = ""
    annotations: _Annotations = _Annotations()


class _Spec(ApiStruct, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class _Status(ApiStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    allocatable: dict[str, str] = field(default_factory=dict)
    node_info: NodeSystem = NodeSystem()


class ApiNode(ApiStruct, frozen=True):
    """A Node as the API server sends it. An agent reads its own so; the controller keeps the smaller `Node`."""

    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = field(default_factory=_Status)

    def info(self) -> NodeInfo:
        allocatable, system = self.status.allocatable, self.status.node_info
        return NodeInfo(
            uid=self.metadata.uid,
            kubelet_version=system.kubelet_version or None,
            runtime_version=system.container_runtime_version or None,
            allocatable_millicores=to_millicores(allocatable["cpu"]) if "cpu" in allocatable else None,
            allocatable_bytes=to_bytes(allocatable["memory"]) if "memory" in allocatable else None,
            labels=self.metadata.labels,
        )


def node_path(name: str) -> str:
    return f"{NODES}/{quote(name, safe='')}"


def decode_node(source: object) -> Node:
    raw = decode(source, ApiNode)
    return Node(
        name=raw.metadata.name,
        uid=raw.metadata.uid,
        version=raw.metadata.resource_version,
        created_wall_s=wall_s(raw.metadata.creation_timestamp),
        labels={intern(key): intern(value) for key, value in raw.metadata.labels.items()},
        taints=raw.spec.taints,
        conditions={intern(each.type): _state(each) for each in raw.status.conditions},
        cordoned=raw.spec.unschedulable,
        deleting=raw.metadata.deletion_timestamp is not None,
        fenced=raw.metadata.annotations.fence is not None,
        waiting_for=raw.metadata.annotations.waiting_for,
        system=raw.status.node_info,
    )


def _state(raw: Condition) -> ConditionState:
    message = intern(raw.message) if raw.type in CONDITION_TYPES else ""
    changed_wall_s = wall_s(raw.last_transition_time)
    heard_wall_s = wall_s(raw.last_heartbeat_time) or changed_wall_s
    return ConditionState(intern(raw.status), intern(raw.reason), message, heard_wall_s, changed_wall_s)
