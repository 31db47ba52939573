"""What can be said of one container's CPU."""

import math
from typing import Literal, NamedTuple

from msgspec import Struct

from cgwatch.model.expected import DEFAULT_PERIOD_US
from cgwatch.model.finding import Fix, Remedy, Severity, Subject
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.topics.cpu.window import CpuWindow

CpuReason = Literal["CPUThrottled", "CPUContended", "GILBound"]
Cause = Literal["limit-too-low", "spikes", "too-many-workers", "too-many-threads", "pod-limit", "redundant-quota"]


class Case(NamedTuple):
    """A running container and the figures that it is judged by."""

    pod: PodView
    container: ContainerView
    track: Track
    node: NodeView
    window: CpuWindow
    limit_cores: float  # effective; infinite for none

    @property
    def period_s(self) -> float:
        return (self.track.sample.cpu_period_us or DEFAULT_PERIOD_US) / 1e6

    @property
    def cpu_count(self) -> int | None:
        return self.track.sample.cpu_count(self.node.host.cpu_count)


class Advice(Struct, frozen=True):
    """The one change to make."""

    kind: Literal["limit", "pod-limit", "no-limit", "request", "pool"]
    summary: str  # fits a table cell: "limit 600m", "OMP_NUM_THREADS=1"
    remedy: Remedy
    millicores: int | None = None  # the new limit or request
    pool_size: int | None = None
    env: dict[str, str] = {}  # where variables size the pool


class Verdict(Struct, frozen=True, kw_only=True):
    reason: CpuReason
    cause: Cause | None = None
    message: str
    evidence: dict[str, object] = {}
    advice: Advice | None = None
    needs_inspection: bool = False  # a fresh look at its processes would decide more


class Diagnosis(Struct, frozen=True, kw_only=True):
    """Without a reason the container is not stalled, or, without a window, not measured yet."""

    subject: Subject
    message: str
    window: CpuWindow | None = None
    limit_cores: float | None = None  # effective; infinite for none
    stall_share: float | None = None  # prefer it to the window's: it also draws on the threads' run delay
    reason: CpuReason | None = None
    cause: Cause | None = None  # only for CPUThrottled, and None where the evidence does not decide
    severity: Severity | None = None  # None: too little to be a finding
    excuse: str | None = None  # why a stall this large is only `info`
    rising: bool = False  # it has just begun, and will be a warning if it goes on
    evidence: dict[str, object] = {}
    advice: Advice | None = None
    needs_inspection: bool = False

    @property
    def label(self) -> str | None:
        """The cause in one word, also for the reasons that have none."""
        if self.reason is None:
            return None
        return self.cause or {"CPUThrottled": "undecided", "CPUContended": "contended"}.get(self.reason, "gil-bound")

    @property
    def fix(self) -> Fix | None:
        return self.advice.remedy.fix if self.advice else None


def format_share(share: float | None) -> str:
    """80%, 1.7%, 0%."""
    if share is None:
        return "unknown"
    return f"{share:.1%}" if 0.0005 <= share < 0.0995 else f"{share:.0%}"


def round_up_millicores(cores: float) -> int:
    """A figure that a person would write: steps of 10m, then 50m, then 100m."""
    millicores = round(cores * 1000)
    step = 10 if millicores <= 200 else 50 if millicores <= 1000 else 100
    return max(step, math.ceil(millicores / step) * step)
