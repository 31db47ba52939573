"""All that `cgwatch explain` says of one resource of one container. The field names are those of its JSON."""

from typing import Literal, NamedTuple

from msgspec import Struct

from cgwatch.model.finding import Fix, Severity, Subject
from cgwatch.model.pod import Workload


class Forecast(Struct, frozen=True):
    limit_millicores: int
    burst_percent: int
    stall_share: float
    stall_at_most_share: float  # had each stalled busy run arrived all at once


class WhatIf(Struct, frozen=True):
    level: str  # whose limit varies: "container" or "pod"
    limit_millicores: int | None  # the present one
    target_share: float
    demand_hidden: bool  # work was always waiting, so forecasts are upper bounds
    smallest_limit_millicores: int | None
    smallest_limit_with_burst_millicores: int | None
    advised_limit_millicores: int | None  # None if the present one will do, or none meets the target
    forecasts: list[Forecast]

    @property
    def lower_limit_millicores(self) -> int | None:
        """The advised limit, if it is below the present one."""
        advised = self.advised_limit_millicores
        return advised if advised and advised < (self.limit_millicores or 0) else None


class Bursting(Struct, frozen=True, kw_only=True):
    """What CPU burst would do at the present limit.

    The stall for the present setting is measured; the other is a forecast.
    """

    verdict: Literal["cures", "helps", "cannot-help", "on", "unsupported"]
    message: str
    burst_us: int | None = None
    bursts: int | None = None  # periods in which it drew on the burst while it was watched
    used_us: int | None = None
    stall_without_share: float | None = None
    stall_with_share: float | None = None


class Sampled(Struct, frozen=True):
    """What was measured by sampling the CPU counters several times in each CFS period."""

    level: str
    duration_s: float
    interval_s: float
    use_cores: float
    throttled_share: float
    running_cores: float | None  # how many it used while it could run
    spikes: int  # busy runs that were stalled, and ended
    median_spike_cpu_s: float | None
    largest_spike_cpu_s: float | None


class AdvisedChange(Struct, frozen=True):
    summary: str
    lasting: Fix
    stopgap: Fix | None


class PlotColumn(NamedTuple):
    """The values in one column of a plot. An unknown one is None, and is drawn blank."""

    use: float | None
    limit: float | None
    stall: float | None


class Plot(Struct, frozen=True):
    """Use against its limit over time. A narrow terminal merges neighbouring columns."""

    title: str
    unit: Literal["cores", "bytes", "count", "share"]
    column_s: float
    columns: list[PlotColumn]
    start_wall_s: float | None = None  # None labels the time from 0


class ResourceEntry(Struct, frozen=True, kw_only=True):
    """What one resource did to one container, and what to change."""

    namespace: str | None
    pod: str | None
    container: str | None
    pod_uid: str | None
    workload: Workload | None
    cgroup: str | None
    running: bool
    at: str  # the end of the time that was judged
    resource: str
    reason: str | None
    cause: str | None
    severity: Severity | None
    muted: bool
    stall_share: float | None
    lost_to: dict[str, float]
    message: str
    evidence: dict[str, object]
    sampled: Sampled | None = None
    what_if: WhatIf | None = None
    burst: Bursting | None = None
    change: AdvisedChange | None = None
    alternative: AdvisedChange | None = None
    notes: list[str] = []


class Explanation(ResourceEntry, frozen=True, kw_only=True):
    """The JSON's fields, and those that only the terminal and the page show."""

    caveat: str | None = None  # the note that is shown even where the resource is not
    facts: list[tuple[str, str]] = []  # the evidence in words, each with a short label
    plots: list[Plot] = []


class ContainerExplanation(Struct, frozen=True):
    subject: Subject
    resources: tuple[Explanation, ...]  # worst first
    lost_to: dict[str, float]  # where its time went at one moment, the largest part first
