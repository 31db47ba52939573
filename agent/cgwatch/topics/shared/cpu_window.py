"""A container's use of the CPU and its stalls, over time.

The stall is the share of wall time in which the container wanted to run and none of it could. It has two parts:
throttled by the quota of any level, and waiting for a CPU that others hold.
"""

import math
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from cgwatch.model.sample import Sample
from cgwatch.model.view import State

_NEVER_S = -1e9  # JSON has no infinity
_ROW_SPACING_S = 1.9  # every second tick, though ticks come a hair early


class CpuStep(NamedTuple):
    """What one frame adds. The meter's rows are the time, then the running sums of these."""

    used_s: float = 0.0
    waiting_s: float = 0.0  # for a CPU, averaged over the CPUs that it wanted
    all_waiting_s: float = 0.0  # on all of them at once
    periods: float = 0.0
    throttled_s: float = 0.0  # wall time, unlike the kernel's sum over CPUs
    throttled_periods: float = 0.0  # by the level that throttled most
    own_throttled_periods: float = 0.0
    pod_throttled_periods: float = 0.0
    cpu_periods: float = 0.0  # throttled periods, each weighted by the CPUs then in use


_WIDTH = 1 + len(CpuStep._fields)
_THROTTLED = 1 + CpuStep._fields.index("throttled_s")


class CpuWindow(Struct, frozen=True, gc=False):
    """A container's figures between two times. Shares are of wall time, from 0 to 1."""

    start_s: float
    end_s: float
    use_cores: float
    throttled_share: float
    waiting_share: float | None  # averaged over the CPUs that it wanted; None without pressure files
    stall_share: float  # throttled, or waiting on all of them at once
    periods: float  # only those in which it was active; fractions come from cutting a row
    throttled_periods: float
    own_throttled_periods: float
    pod_throttled_periods: float
    parallelism: float | None  # the CPUs in use when the quota ran out; None if it never did

    @property
    def span_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def throttled_ratio(self) -> float | None:
        """Throttled periods over periods: what the usual alert looks at."""
        return min(1.0, self.throttled_periods / self.periods) if self.periods else None


@dataclass(slots=True)
class CpuMeter(State):
    """One container's running sums of CPU time. Time in which nothing was added was idle."""

    stalled_s: float | None = None  # since the container was first seen; None until it can be told
    valid_from_s: float | None = None  # its first reading, or the last change of quota, reset or gap
    last_busy_s: float = _NEVER_S  # last throttled, waiting over 5%, or near one core
    step_s: float = 0.0  # how far apart frames come
    sample: Sample | None = None  # the next step is measured from this sample of the container's cgroup,
    levels: Sequence[Sample] = ()  # and from these: its innermost level, followed by each that has a quota
    unseen_pressure_s: float = 0.0  # throttling that pressure has yet to show
    waiting_factor: float = 1.0  # the wait that its threads show over that in the pressure, when it was last judged
    rows: array = field(default_factory=lambda: array("d"))  # type: ignore[type-arg]  # no subscript before 3.12

    def restart(self, now_s: float) -> None:
        """Forget the window, since what came before no longer describes the container."""
        self.valid_from_s = now_s
        self.rows = array("d")

    def stall_s(self, span_s: float, used_s: float, throttled_s: float, waiting_s: float) -> float:
        """Return the stall in one step, with its pressure corrected as the latest diagnosis corrected the window's."""
        if self.waiting_factor != 1:
            waiting_s = min(waiting_s * self.waiting_factor, max(waiting_s, span_s - used_s - throttled_s))
        return throttled_s + waiting_s

    def add(self, previous_s: float, now_s: float, step: Sequence[float], keep_s: float) -> None:
        """Add a Step, or its first few values, for the time between two frames."""
        rows = self.rows
        if not rows:
            rows.extend((previous_s, *CpuStep()))
        elif previous_s - rows[-_WIDTH] > _ROW_SPACING_S:  # mark the end of an idle stretch
            rows.extend(rows[-_WIDTH:])
            rows[-_WIDTH] = previous_s
        if len(rows) == _WIDTH or rows[-_WIDTH] - rows[-2 * _WIDTH] >= _ROW_SPACING_S:
            rows.extend(rows[-_WIDTH:])
            while rows[_WIDTH] < now_s - keep_s and len(rows) > 2 * _WIDTH:
                del rows[:_WIDTH]
        rows[-_WIDTH] = now_s
        for column, amount in enumerate(step, 1 - _WIDTH):
            rows[column] += amount

    def window(self, start_s: float, end_s: float) -> CpuWindow | None:
        """The figures of as much of that time as is known; None if that is nothing."""
        start_s = self._known_from_s(start_s)
        if self.sample is None or (span_s := end_s - start_s) <= 0:
            return None
        sums = CpuStep(
            *[b - a if b > a else 0.0 for a, b in zip(self._sums_at(start_s), self._sums_at(end_s), strict=True)]
        )
        return CpuWindow(
            start_s=start_s,
            end_s=end_s,
            use_cores=sums.used_s / span_s,
            throttled_share=min(1.0, sums.throttled_s / span_s),
            waiting_share=None if self.sample.cpu_pressure_full_us is None else min(1.0, sums.waiting_s / span_s),
            stall_share=min(1.0, (sums.throttled_s + sums.all_waiting_s) / span_s),
            periods=sums.periods,
            throttled_periods=sums.throttled_periods,
            own_throttled_periods=sums.own_throttled_periods,
            pod_throttled_periods=sums.pod_throttled_periods,
            parallelism=sums.cpu_periods / sums.throttled_periods if sums.throttled_periods > 1e-6 else None,
        )

    def use_cores(self, start_s: float, end_s: float) -> float | None:
        """The window's use alone, which takes a fraction of the time."""
        start_s = self._known_from_s(start_s)
        if self.sample is None or end_s <= start_s:
            return None
        return max(0.0, self._sums_at(end_s, 1)[0] - self._sums_at(start_s, 1)[0]) / (end_s - start_s)

    @property
    def kept_use_s(self) -> float:
        """The CPU time in all that is kept, which no window exceeds."""
        return float(self.rows[1 - _WIDTH] - self.rows[1]) if self.rows else 0.0

    def _known_from_s(self, start_s: float) -> float:
        """Infinite if nothing is known."""
        if self.valid_from_s is None:
            return math.inf
        were_dropped = self.rows and any(self.rows[1:_WIDTH])  # older rows
        return max(start_s, self.valid_from_s, self.rows[0] if were_dropped else start_s)

    def parts(self, window: CpuWindow, count: int) -> list[CpuWindow]:
        """The window cut into equal parts."""
        part_s = window.span_s / count
        starts = (window.start_s + index * part_s for index in range(count))
        return [part for start_s in starts if (part := self.window(start_s, start_s + part_s))]

    def throttled_stretch(self, window: CpuWindow) -> CpuWindow | None:
        """The window without the calm before its first throttling and after its last."""
        times, sums = self.rows[::_WIDTH], self.rows[_THROTTLED::_WIDTH]
        rising = [i for i in range(1, len(times)) if sums[i] > sums[i - 1] and times[i] > window.start_s]
        if not rising:
            return None
        return self.window(max(window.start_s, times[rising[0] - 1]), min(window.end_s, times[rising[-1]]))

    def _sums_at(self, at_s: float, count: int = _WIDTH - 1) -> Sequence[float]:
        rows = self.rows
        if not rows:
            return CpuStep()
        after = len(rows) if at_s >= rows[-_WIDTH] else bisect_right(rows[::_WIDTH], at_s) * _WIDTH
        if after == 0:
            return rows[1:_WIDTH]
        before = after - _WIDTH
        if after == len(rows):
            return rows[before + 1 :]
        part = (at_s - rows[before]) / (rows[after] - rows[before])
        return [rows[before + i] + part * (rows[after + i] - rows[before + i]) for i in range(1, count + 1)]
