"""Nodes, DaemonSets and their pods, cut down to what the controller needs. Thousands of each are held at once."""

from msgspec import Struct

from cgwatch.model.selector import Requirement

FENCE_ANNOTATION = "cgwatch/fence"
WAITING_ANNOTATION = "cgwatch/waiting-for"


class ApiStruct(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """Has the API's own field names, so it is decoded as it is."""


class Taint(ApiStruct, frozen=True):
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


class Toleration(ApiStruct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Term(ApiStruct, frozen=True):
    """One of a node affinity's alternatives."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class System(ApiStruct, frozen=True):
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
    waiting_for: str = ""  # what its start-up taint waits for, as the controller last wrote it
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
