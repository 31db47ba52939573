"""The CPU that a container needs: a request from the busy hours of each day, and a limit from its stalls."""

import math
from collections import defaultdict
from statistics import median, pstdev
from typing import NamedTuple

from cgwatch.model.field import Field
from cgwatch.model.long_history import DAY_S, UNKNOWN_THROTTLING, ContainerHistory, Grid, ResourceNeeds, Window
from cgwatch.model.need import Need
from cgwatch.model.pod import Resources
from cgwatch.model.text import format_share
from cgwatch.recommend.needs import SATURATED_SHARE, after_throttling, fitting_threads, is_pool_too_large
from cgwatch.recommend.policy import target_share

_MARGIN = 1.055
_SPREADS = 0.25  # standard deviations from day to day
_MARGIN_OF_FEW_DAYS = 1.15  # their spread says nothing yet
_FEW_DAYS = 3
_PEAK_DAY_FACTOR = 2  # times a usual day's use
_CONTENDED_SHARE = 0.1
_CONTENDED_FACTOR = 1.5
_LEAST_STEADY_WINDOW_S = 600  # the worst of shorter ones is mostly the noise of their few samples


class WindowStall(NamedTuple):
    """The stall of one container in one window, as shares of wall time."""

    window: Window
    by_quota: float = 0.0
    by_contention: float = 0.0
    periods: float = 0.0  # the throttled periods, whole
    burst_cores: float = 0.0  # what it uses in those while it may run
    estimated: bool = False

    @property
    def share(self) -> float:
        return self.by_quota + self.by_contention


def _stall_of(window: Window, grid: Grid) -> WindowStall | None:
    """Split a window's stall by its cause. None if nothing is known of throttling or waiting.

    In a throttled period a container runs on `burst_cores` until its quota is spent, and is held for the rest. So the
    held share of the period is 1 - limit / burst_cores, and either of the two gives the other.
    """
    stalled = window.share(window.cpu_stalled_s, grid)
    periods = window.share(window.cpu_throttled_periods_s, grid)
    limit_cores = ((window.resources and window.resources.cpu_limit_millicores) or 0) / 1000
    if not window.observed_s or (stalled is None and periods is None):
        return None
    if periods is None:  # no period can be throttled without using up its quota
        periods = min(1.0, (window.cpu_busy_cores or 0.0) / limit_cores) if limit_cores else 0.0
    if not periods:
        return WindowStall(window, by_contention=stalled or 0.0)
    estimated = False
    if window.cpu_throttled_s and window.cpu_throttled_periods_s and limit_cores:
        # First choice: the stall may hold some waiting for a CPU, and a little of that would multiply the result.
        held_cores = window.cpu_throttled_s / window.cpu_throttled_periods_s
        held = held_cores / (limit_cores + held_cores)
    elif stalled is not None and stalled < periods:
        held = stalled / periods
    else:  # the fewest whole threads that would run into the limit
        held, estimated = 1 - limit_cores / (math.floor(limit_cores) + 1), stalled is None
        held = max(held, 0.5) if estimated else held  # the quota may have run out at any point of the period
    held = min(held, 0.999)
    by_quota = periods * held if stalled is None else min(stalled, periods * held)
    waited = max(0.0, (stalled or 0.0) - by_quota)
    return WindowStall(window, by_quota, waited, periods, limit_cores / (1 - held), estimated)


class CpuHistory:
    """The CPU of one container of a workload, whose values are now `present`. `asked_share` is `--target`."""

    def __init__(self, history: ContainerHistory, present: Resources, grid: Grid, asked_share: float | None) -> None:
        self._pool_size, self._grid, self._asked_share = history.runtime.pool_size, grid, asked_share
        self._request, self._limit = present.cpu_request_millicores or 0, present.cpu_limit_millicores
        self._harmless_share = target_share("cpu-limit", 0, asked_share)
        windows = list(history.windows())
        self._typical = _without_brief_replicas(windows)
        self._stalls = [stall for each in windows if (stall := _stall_of(each, grid))]
        # Harm under lower values than the present ones has been cured since.
        uncured = [self._uncured(each) for each in self._stalls if each.share]
        self._withheld = {id(each.window): each for each in uncured}
        self._throttled = [each for each in uncured if each.by_quota > self._harmless_share]
        self._contended = [each for each in uncured if each.by_contention > _CONTENDED_SHARE]
        self.worst_stall = max(self._stalls, key=lambda each: each.share, default=None)
        self.was_stalled = any(
            each.by_quota > self._harmless_share or each.by_contention > _CONTENDED_SHARE for each in self._stalls
        )
        rescued_from = max((each.cpu_rescued_from_millicores or 0 for each in windows), default=0)
        self._is_rescued = self._limit is not None and round(rescued_from) >= self._limit
        self.only_waits = bool(self._contended) and not self._throttled

    def busy_cores(self) -> float | None:
        days = self._days({})
        return _usual(days) if days else None

    def needs(self, is_guaranteed: bool) -> ResourceNeeds:
        harm, days = self._harm(), self._days(self._withheld)
        if not days:
            return ResourceNeeds([], harm, "CPU use unknown")
        millicores = 1000 * _with_margin(days, self._request / 1000)
        if self._contended and self._request < 1000 * max(1.0, 2 * _usual(days)):
            millicores = max(millicores, self._request * _CONTENDED_FACTOR)
        limit, remark = self._after_throttling() if self._throttled else (None, "")
        is_starved = self.only_waits and millicores > self._request
        if is_guaranteed and not limit and not remark:  # the request is also the limit
            room = millicores if harm else 1000 * self._room_for_bursts(max(days))
            return ResourceNeeds([self._need("cpu-limit", room, None, is_starved)], harm)
        request = self._need("cpu-request", millicores, limit.at_most if limit else self._limit, is_starved)
        return ResourceNeeds([limit, request] if limit else [request], harm, remark)

    def _need(self, field: Field, at_least: float, at_most: float | None, is_harmed: bool) -> Need:
        unknown = ["what its start needs"] if self._is_rescued and field == "cpu-limit" else []
        # Where only periods are counted, each may have been stalled from end to end.
        most_share = self._harmless_share / 10 if field == "cpu-limit" else self._harmless_share
        if self.was_stalled or any(
            (each.periods if each.estimated else each.by_quota) > most_share for each in self._stalls
        ):
            unknown.append("its demand while it was stalled")
        elif self._limit and not self._stalls:
            unknown.append(UNKNOWN_THROTTLING)
        return Need(
            field=field,
            at_least=at_least,
            at_most=at_most,
            cause="contention" if is_harmed else "use",
            span_s=self._grid.span_s,
            is_harmed=is_harmed,
            unknown=tuple(unknown),
        )

    def _harm(self) -> str:
        if worst := max(self._throttled, key=lambda each: each.by_quota, default=None):
            return f"throttled {'about ' if worst.estimated else ''}{format_share(worst.by_quota)} of the time"
        waits = [each.by_contention for each in self._contended]
        rescued = "its start was rescued from a probe" if self._is_rescued else ""
        return f"waits for a CPU {format_share(max(waits))} of the time" if waits else rescued

    def _after_throttling(self) -> tuple[Need | None, str]:
        """Return the limit that cures the worst window; or None and a remark, if it needs fewer threads instead."""
        limit_cores = (self._limit or 0) / 1000
        stalls = sorted(self._throttled, key=lambda each: each.burst_cores * (1 - self._harmless_share / each.periods))
        stall = stalls[-1 if self._grid.window_s >= _LEAST_STEADY_WINDOW_S else len(stalls) // 2]
        cpus, is_saturated = stall.burst_cores, stall.periods >= SATURATED_SHARE
        if not stall.estimated and is_pool_too_large(cpus, limit_cores, is_saturated):
            return None, f"it runs on {cpus:.0f} CPUs at once: cut its threads to {fitting_threads(limit_cores)}"
        cause = "limit-too-low" if is_saturated else "spikes"
        return after_throttling(cause, limit_cores, cpus, stall.periods, self._grid.span_s, self._asked_share), ""

    def _room_for_bursts(self, busiest_cores: float) -> float:
        """Return a limit that is known to be harmless, if the present one is not lower still.

        One thread cannot use up a whole core, and a stall is at most use / limit.
        """
        cores = min(busiest_cores / self._harmless_share, max(1.0, 2 * busiest_cores))
        return min(max(cores, self._pool_size or 0, 0.1), (self._limit or 0) / 1000)

    def _uncured(self, stall: WindowStall) -> WindowStall:
        then = stall.window.resources
        had_limit = then and self._limit and (then.cpu_limit_millicores or 0) >= self._limit
        had_request = then and (then.cpu_request_millicores or 0) >= self._request
        return stall._replace(
            by_quota=stall.by_quota if had_limit else 0.0, by_contention=stall.by_contention if had_request else 0.0
        )

    def _days(self, withheld: dict[int, WindowStall]) -> list[float]:
        """Return the use in each day's busiest window, latest first, with what these stalls withheld."""
        by_day: dict[int, float] = defaultdict(float)
        for window in self._typical:
            cores = window.cpu_busy_cores or 0.0
            if stall := withheld.get(id(window)):  # its use is what it got in the time in which it could run
                most_cores = min(stall.burst_cores or math.inf, max(2.0, 4 * cores))  # more would be a guess
                cores = max(cores, min(cores / max(1 - stall.share, 0.001), most_cores))
            day = window.age * self._grid.window_s // DAY_S
            by_day[day] = max(by_day[day], cores)
        return [by_day[day] for day in sorted(by_day)]


def _without_brief_replicas(windows: list[Window]) -> list[Window]:
    """Leave out a pod that ran for a small part of a window, since it shows little but its start-up."""
    longest_s: dict[int, float] = defaultdict(float)
    measured = [each for each in windows if each.cpu_busy_cores is not None]
    for each in measured:
        longest_s[each.age] = max(longest_s[each.age], each.observed_s)
    return [each for each in measured if each.observed_s >= longest_s[each.age] / 2]


def _usual(days: list[float]) -> float:
    """Return the latest day's use, or the median day's if that is more: a quiet Sunday must not size Monday."""
    return max(days[0], median(days))


def _with_margin(days: list[float], request_cores: float) -> float:
    """Return the cores to request. Peak days count if they come weekly or more often; a rarer one only stops a cut."""
    if len(days) < _FEW_DAYS:
        return max(days) * _MARGIN_OF_FEW_DAYS
    usual = _usual(days)
    cores = (usual + _SPREADS * pstdev(days)) * _MARGIN
    peaks = [each * _MARGIN for each in days if each > _PEAK_DAY_FACTOR * usual]
    if len(peaks) < max(1, len(days) // 7):
        peaks = [min(each, request_cores) for each in peaks]
    return max([cores, *peaks])
