"""What `nodes -o json` prints."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from cgwatch.api.common import Silence, Time, Versioned

Coverage = Literal["covered", "unmonitored", "unknown", "not-applicable"]


class ConditionRow(Struct, frozen=True):
    type: str
    status: str
    reason: str
    message: str
    since: Time | None
    stale: bool


class NodeRow(Struct, frozen=True, kw_only=True):
    name: str
    ready: bool
    coverage: Coverage
    coverage_detail: str | None  # why it is not covered
    exempt: bool
    image: str | None
    kernel: str | None
    runtime: str | None
    kubelet: str | None
    cgroup_version: int | None
    kubelet_driver: str | None
    runtime_driver: str | None
    conditions: tuple[ConditionRow, ...]
    taints: tuple[str, ...]
    waiting_for: str | None  # what its start-up taint waits for
    faults: list[str]  # those in its conditions, and those that only its agent holds


class NodesDocument(Versioned):
    """Every node's agent, drivers, conditions and taints."""

    nodes: Sequence[NodeRow]
    unanswered: Sequence[Silence]
