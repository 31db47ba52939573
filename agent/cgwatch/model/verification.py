"""A pod's resources beside the kernel's values, and the prediction for a resize: what `cgwatch verify` prints."""

from typing import Literal

from msgspec import Struct

from cgwatch.model.field import Field, resource_of
from cgwatch.model.finding import Fix, Subject
from cgwatch.model.pod import Pod
from cgwatch.model.sample import UNLIMITED, Limit
from cgwatch.model.text import format_bytes, format_cores

LandingOutcome = Literal["landed", "failed", "pending", "unknown"]
# In the order in which a resize meets them.
PlanOutcome = Literal["rejected", "infeasible", "deferred", "blocked", "not-landed", "unknown", "restart", "landed"]


class Landing(Struct, frozen=True):
    """Whether a pod's resize landed."""

    outcome: LandingOutcome
    message: str
    final: bool = True  # False while a few more seconds of looking may change it


class KernelValue(Struct, frozen=True):
    """What one cgroup file holds, and whether that is at odds with the pod."""

    cgroup: str
    file: str
    value: Limit
    period_us: int | None  # only for a CPU limit
    text: str  # as a quantity, where it is one
    is_fault: bool


class Layers(Struct, frozen=True):
    """One value of one container, or of the pod, from its spec down to the kernel. In millicores or bytes."""

    container: str | None
    field: Field
    spec: Limit
    allocated: int | None
    status: int | None
    pod_cgroup: KernelValue | None
    container_cgroup: KernelValue | None
    effective: Limit  # the tightest limit of all levels
    state: str
    note: str | None


class Prediction(Struct, frozen=True):
    outcome: PlanOutcome
    cause: str
    message: str


class Plan(Struct, frozen=True):
    outcome: PlanOutcome
    predictions: list[Prediction]  # every obstacle, so that removing the first brings no surprise
    notes: list[str]
    container: str | None
    changes: list[tuple[Field, int | None, int]]  # each with its present and its new value
    fix: Fix | None  # the change in words, and its patch; None if nothing would change


class Verification(Struct, frozen=True):
    subject: Subject
    pod: Pod
    landing: Landing
    values: list[Layers]
    is_fresh: bool  # the pod was fetched after we asked: a watch may not have brought a patch that was just sent
    is_inspected: bool  # the processes of each running container were looked at
    plan: Plan | None = None


def name_of(field: Field) -> str:
    return field.replace("-", " ").replace("cpu", "CPU")


def show_amount(field: Field, value: Limit) -> str:
    if value is None:
        return "unknown"
    if value == UNLIMITED:
        return "none"
    return format_cores(value / 1000) if resource_of(field) == "cpu" else format_bytes(value)
