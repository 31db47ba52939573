"""The CPU request, from the busy hours of each day, and the limit, from the stall."""

import math
from collections import defaultdict
from statistics import median, pstdev
from typing import NamedTuple

from cgwatch.model.pod import Resources
from cgwatch.model.text import format_cores
from cgwatch.sizing.amounts import Verdict, round_millicores, round_up_cpu_limit, worthwhile
from cgwatch.sizing.history import DAY_S, ContainerHistory, Grid, Window
from cgwatch.sizing.policy import Policy, percent, share_of

_MARGIN = 1.055
_SPREADS = 0.25  # standard deviations from day to day
_MARGIN_OF_FEW_DAYS = 1.15  # their spread says nothing yet
_FEW_DAYS = 3
_CONTENDED_SHARE = 0.1
_CONTENDED_FACTOR = 1.5
_LIMIT_MARGIN = 1.1
_LEAST_LIMIT_FACTOR = 1.25
_MOST_LIMIT_FACTOR = 4  # beyond this, and beyond the next, a forecast from so low a limit is a guess
_TRUSTED_CORES = 2.0
_LEAST_STEADY_WINDOW_S = 600  # the worst of shorter ones is mostly the noise of their few samples
_NEAR_LIMIT_SHARE = 0.8


class Stall(NamedTuple):
    """Of one window, as shares of wall time."""

    by_quota: float = 0.0
    by_contention: float = 0.0
    periods: float = 0.0  # the throttled periods, whole
    burst_cores: float = 0.0  # what it uses in those while it may run
    estimated: bool = False


class Use(NamedTuple):
    busy_cores: float | None
    stall_share: float | None  # in the worst window
    stall_estimated: bool


def stall_of(window: Window, grid: Grid) -> Stall | None:
    """None if nothing is known of throttling or waiting.

    In a throttled period a container runs on `burst_cores` until its quota is spent, and is held for the rest. So the
    held share of the period is 1 - limit / burst_cores, and either of the two gives the other.
    """
    stalled = share_of(window.cpu_stalled_s, window, grid)
    periods = share_of(window.cpu_throttled_periods_s, window, grid)
    limit_cores = ((window.resources and window.resources.cpu_limit_millicores) or 0) / 1000
    if not window.observed_s or (stalled is None and periods is None):
        return None
    if periods is None:  # no period can be throttled without using up its quota
        periods = min(1.0, (window.cpu_busy_cores or 0.0) / limit_cores) if limit_cores else 0.0
    if not periods:
        return Stall(by_contention=stalled or 0.0)
    estimated = False
    if window.cpu_throttled_s and window.cpu_throttled_periods_s and limit_cores:
        # First choice: the stall may hold some waiting for a CPU, and a little of that would multiply the result.
        held_cores = window.cpu_throttled_s / window.cpu_throttled_periods_s
        held = held_cores / (limit_cores + held_cores)
    elif stalled is not None and stalled < periods:
        held = stalled / periods
    else:  # the fewest whole threads that would run into the limit
        held, estimated = 1 - limit_cores / (math.floor(limit_cores) + 1), stalled is None
    held = min(held, 0.999)
    by_quota = periods * held if stalled is None else min(stalled, periods * held)
    return Stall(by_quota, max(0.0, (stalled or 0.0) - by_quota), periods, limit_cores / (1 - held), estimated)


class CpuSizing:
    """The CPU of one container of a workload."""

    def __init__(self, history: ContainerHistory, current: Resources, grid: Grid, policy: Policy) -> None:
        self._runtime, self._grid, self._policy = history.runtime, grid, policy
        self._request, self._limit = current.cpu_request_millicores, current.cpu_limit_millicores
        windows = list(history.windows())
        self._typical = _without_brief_replicas(windows)
        self._stalls = [(each, stall) for each in windows if (stall := stall_of(each, grid))]
        self._throttled = [(each, stall) for each, stall in self._stalls if stall.by_quota > policy.stall_target_share]
        self._contended = [(each, stall) for each, stall in self._stalls if stall.by_contention > _CONTENDED_SHARE]

    def use(self) -> Use:
        worst = max((stall for _, stall in self._stalls), key=_total, default=None)
        days = self._days(with_unmet_demand=False)
        return Use(_usual(days) if days else None, worst and _total(worst), bool(worst and worst.estimated))

    def harm(self) -> str:
        """What it suffers at its present values; empty if nothing."""
        if throttled := self._throttled_now():
            worst = max(throttled, key=lambda each: each.by_quota)
            return f"throttled {'about ' if worst.estimated else ''}{percent(worst.by_quota)} of the time"
        if contended := self._contended_now():
            return f"waits for a CPU {percent(max(each.by_contention for each in contended))} of the time"
        return ""

    def was_stalled(self) -> bool:
        """At any values."""
        return bool(self._throttled or self._contended)

    def only_waits(self) -> bool:
        """It is stalled, and not by its own limit."""
        return bool(self._contended_now()) and not self._throttled_now()

    def verdict(self, guaranteed: bool) -> Verdict:
        days = self._days(with_unmet_demand=True)
        if not days:
            return Verdict(reason="CPU use unknown")
        request = round_millicores(1000 * _with_margin(days))
        if self._contended_now() and (self._request or 0) < 1000 * max(1.0, 2 * _usual(days)):
            request = max(request, round_millicores((self._request or 0) * _CONTENDED_FACTOR))
        if guaranteed:
            return self._guaranteed_verdict(request, max(days))
        limit, reason = self._limit_verdict()
        if (ceiling := limit or self._limit) and request > ceiling:
            limit = round_up_cpu_limit(request * _LEAST_LIMIT_FACTOR)
        kept_for = self._why_not_lower(max(days))
        advised = worthwhile("cpu", self._request, request, may_lower=not kept_for)
        if advised is None and limit != math.inf and not self._throttled_now():
            limit = None
        if not reason and advised:
            reason = _request_reason(self._request, advised)
        elif not reason and worthwhile("cpu", self._request, request):
            reason = f"CPU kept: {kept_for}"
        return Verdict(advised, limit, reason, bool(self.harm()))

    def _limit_verdict(self) -> tuple[float | None, str]:
        harm = self.harm()
        if self._limit is None or not (self._policy.remove_cpu_limits or self._throttled_now()):
            return None, harm
        needed, is_guess = self._needed_limit()
        pool = self._runtime.pool_size
        if self._policy.remove_cpu_limits:
            return math.inf, (harm or "CPU limit removed as asked") + (f"; pin its pool of {pool}" if pool else "")
        if is_guess and not pool:  # a pool that follows the limit would grow to the size of the node
            return math.inf, f"{harm}; it bursts far above any such limit"
        return needed, harm + (f"; its pool of {pool} can still use up the limit" if (pool or 0) > needed / 500 else "")

    def _guaranteed_verdict(self, request: int, busiest_cores: float) -> Verdict:
        """The request is also the limit, so it must leave room for bursts."""
        assert self._limit
        whole_cores = self._limit % 1000 == 0  # it may have CPUs of its own

        def rounded(millicores: float) -> int:
            return math.ceil(millicores / 1000) * 1000 if whole_cores else round_up_cpu_limit(millicores)

        if harm := self.harm():
            wanted = rounded(max(request, self._needed_limit()[0] if self._throttled_now() else 0))
            return Verdict(wanted, wanted, harm, True) if wanted > self._limit else Verdict(reason=harm, harmed=True)
        # One thread cannot use up a whole core, and the stall is at most use / limit.
        burst_cores = min(busiest_cores / self._policy.stall_target_share, max(1.0, 2 * busiest_cores))
        wanted = rounded(1000 * max(burst_cores, self._runtime.pool_size or 0, 0.1))
        if wanted < self._limit and worthwhile("cpu", self._limit, wanted):
            kept_for = self._why_not_lower(busiest_cores) or ("" if self._stalls else "throttling unknown")
            if kept_for or any(stall.by_quota > self._policy.stall_target_share / 10 for _, stall in self._stalls):
                return Verdict(reason=f"CPU kept: {kept_for or 'it bursts up to its limit'}")
            return Verdict(wanted, wanted, _request_reason(self._limit, wanted))
        is_spare = request < self._limit and worthwhile("cpu", self._limit, request)
        return Verdict(reason="CPU kept: a Guaranteed pod's limit needs room for bursts" if is_spare else "")

    def _why_not_lower(self, busiest_cores: float) -> str:
        if self.was_stalled():
            return "it was stalled in this span"
        if self._limit and not self._stalls and 1000 * busiest_cores > _NEAR_LIMIT_SHARE * self._limit:
            return "it runs near its limit, and throttling is unknown"
        return ""

    def _needed_limit(self) -> tuple[int, bool]:
        """The limit at which the worst window would have met the target, and whether that was cut short as a guess."""
        assert self._limit
        target = self._policy.stall_target_share
        needs = [each.burst_cores * (1 - target / each.periods) for each in self._throttled_now()] or [0.0]
        cores = max(needs) if self._grid.window_s >= _LEAST_STEADY_WINDOW_S else median(needs)
        trusted = self._trusted_cores(self._limit)
        millicores = max(1000 * min(cores, trusted) * _LIMIT_MARGIN, self._limit * _LEAST_LIMIT_FACTOR)
        return round_up_cpu_limit(millicores), cores > trusted

    @staticmethod
    def _trusted_cores(limit_millicores: int) -> float:
        return max(_TRUSTED_CORES, _MOST_LIMIT_FACTOR * limit_millicores / 1000)

    def _throttled_now(self) -> list[Stall]:
        """Leaves out what happened under a lower limit, which has been cured since."""
        return [stall for window, stall in self._throttled if self._had_present_limit(window)]

    def _contended_now(self) -> list[Stall]:
        return [stall for window, stall in self._contended if self._had_present_request(window)]

    def _had_present_limit(self, window: Window) -> bool:
        return bool(self._limit and window.resources and (window.resources.cpu_limit_millicores or 0) >= self._limit)

    def _had_present_request(self, window: Window) -> bool:
        return window.resources is not None and (window.resources.cpu_request_millicores or 0) >= (self._request or 0)

    def _days(self, with_unmet_demand: bool) -> list[float]:
        """For each day, latest first, the use of the busiest replica in the busiest window."""
        by_day: dict[int, float] = defaultdict(float)
        for window in self._typical:
            cores = window.cpu_busy_cores or 0.0
            if with_unmet_demand and (stall := stall_of(window, self._grid)):
                # Its use says what it got in the time in which it could run. After a cure, use itself tells.
                uncured = stall.by_quota * self._had_present_limit(window)
                uncured += stall.by_contention * self._had_present_request(window)
                most_cores = max(cores, min(stall.burst_cores or math.inf, self._trusted_cores(round(1000 * cores))))
                cores = min(cores / max(1 - uncured, 0.001), most_cores)
            day = window.age * self._grid.window_s // DAY_S
            by_day[day] = max(by_day[day], cores)
        return [by_day[day] for day in sorted(by_day)]


def _without_brief_replicas(windows: list[Window]) -> list[Window]:
    """A pod that ran for a small part of a window shows little but its start-up."""
    longest_s: dict[int, float] = defaultdict(float)
    measured = [each for each in windows if each.cpu_busy_cores is not None]
    for each in measured:
        longest_s[each.age] = max(longest_s[each.age], each.observed_s)
    return [each for each in measured if each.observed_s >= longest_s[each.age] / 2]


def _usual(days: list[float]) -> float:
    """The latest day, or a usual one if that was busier: a quiet Sunday must not size Monday."""
    return max(days[0], median(days))


def _with_margin(days: list[float]) -> float:
    if len(days) < _FEW_DAYS:
        return max(days) * _MARGIN_OF_FEW_DAYS
    return (_usual(days) + _SPREADS * pstdev(days)) * _MARGIN


def _total(stall: Stall) -> float:
    return stall.by_quota + stall.by_contention


def _request_reason(current: int | None, advised: int) -> str:
    if not current:
        return "no CPU request"
    return "CPU to spare" if advised < current else f"needs more CPU than its {format_cores(current / 1000)}"
