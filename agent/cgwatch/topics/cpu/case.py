"""The types that the CPU's diagnosis is made of."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec import Struct

from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.rules.expected import DEFAULT_PERIOD_US
from cgwatch.topics.shared.cpu_window import CpuWindow

CpuReason = Literal["CPUThrottled", "CPUContended", "GILBound"]
ThrottlingCause = Literal[
    "limit-too-low", "spikes", "too-many-workers", "too-many-threads", "pod-limit", "redundant-quota"
]


class CpuCase(NamedTuple):
    """A running container and the figures that it is judged by."""

    pod: PodView
    container: ContainerView
    track: Track
    node: NodeView
    window: CpuWindow
    limit_cores: float  # effective; infinite for none
    for_report: bool = False  # it should name the cause that the open finding names, as far as the figures allow

    @property
    def open_cause(self) -> str | None:
        finding = self.node.open.get(("CPUThrottled", "cpu", self.container.subject))
        return finding.cause if finding else None

    @property
    def period_s(self) -> float:
        return (self.track.sample.cpu_period_us or DEFAULT_PERIOD_US) / 1e6

    @property
    def cpu_count(self) -> int | None:
        return self.track.sample.cpu_count(self.node.host.cpu_count)


class Attribution(Struct, frozen=True, kw_only=True):
    """Why the container is stalled, and what to do, whatever the severity."""

    reason: CpuReason
    cause: ThrottlingCause | None = None
    message: str
    evidence: dict[str, object] = {}
    advise: Callable[[], Advice] | None = None  # put off, since most stalls are too small to need any
    needs_inspection: bool = False  # a fresh look at its processes would decide more


class CpuDiagnosis(Diagnosis, frozen=True, kw_only=True):
    """Its stall share draws on the threads' run delay too, so prefer it to the window's."""

    resource: str = "cpu"
    window: CpuWindow | None = None
