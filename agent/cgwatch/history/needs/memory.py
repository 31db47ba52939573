"""The memory that a container needs: a limit from its highest peak and its kills, a request from its usual peaks."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median

from cgwatch.history.needs.growth import memory_growth
from cgwatch.model.field import Field
from cgwatch.model.long_history import DAY_S, UNKNOWN_KILLS, UNKNOWN_PEAK, ContainerHistory, Grid, ResourceNeeds, Window
from cgwatch.model.need import Need
from cgwatch.model.pod import Resources
from cgwatch.model.text import counted, format_duration, format_share, format_size
from cgwatch.recommend.growth import HORIZON_S, Growth
from cgwatch.recommend.needs import after_growth, after_memory_harm, after_start_up_kill, room_for_spike
from cgwatch.recommend.policy import MIB

_LIMIT_MARGIN = 1.11
_MARGIN_OF_FEW_DAYS = 1.25
_FEW_DAYS = 3
_LEAST_HEADROOM_BYTES = 8 * MIB
_LEAST_LIMIT_BYTES = 32 * MIB  # the runtime needs some to start a container, and `kubectl exec` some more
_REQUEST_MARGIN = 1.05
_STALLED_SHARE = 0.02
_AT_LIMIT_SHARE = 0.5  # what thrashes is mostly cache, of which the working set counts only a part
_NOTABLE_CACHE_SHARE = 0.25
_LARGEST_PAGE_BYTES = 1 << 16  # the kernel rounds a limit down to whole pages


class WorkloadMemory:
    """The memory of one container of a workload, whose values are now `present`."""

    def __init__(self, history: ContainerHistory, present: Resources, grid: Grid) -> None:
        self._history, self._grid = history, grid
        self._request, self._limit = present.memory_request_bytes, present.memory_limit_bytes
        self._windows = list(history.windows())
        self._harmed = [
            each
            for each in self._windows
            if each.oom_kills or each.memory_rescued_from_bytes or self._stall(each) > _STALLED_SHARE
        ]
        self._uncured = [each for each in self._harmed if self._had_present_values(each)]
        self._peaks = self._highest(lambda each: each.memory_peak_bytes)
        self._growth = memory_growth(history, grid, self._limit)
        self._has_few_days = len({age * grid.window_s // DAY_S for age in self._peaks}) < _FEW_DAYS
        self.peak_bytes = max(self._peaks.values(), default=None)
        stalls = [self._stall(each) for each in self._windows if each.memory_stalled_s is not None]
        self.stall_share = max(stalls, default=None)
        # A pod may come or go between the samples of two exporters.
        kills = [
            each.oom_kills for each in self._windows if each.oom_kills is not None or each.observed_s > 2 * grid.step_s
        ]
        self.oom_kills = sum(filter(None, kills)) or (0 if kills and None not in kills else None)
        self.uncured_kills = sum(each.oom_kills or 0 for each in self._uncured)
        self._was_killed_at_start = any(each.oom_kills and each.was_killed_at_start for each in self._uncured)
        self.is_rescued = any(each.memory_rescued_from_bytes for each in self._uncured)

    def needs(self) -> ResourceNeeds:
        harm, peak, kills = self._harm(), self.peak_bytes or 0, self.uncured_kills
        if self._growth and self._growth.is_leak:
            return self._of_leak(self._growth, harm)
        own_peaks = self._highest(_own_bytes)
        margin = _MARGIN_OF_FEW_DAYS if self._has_few_days else _LIMIT_MARGIN
        if self._limit and any(map(self._was_at_limit, self._uncured)):
            least = max(own_peaks.values(), default=0) * margin
            if kills and self._peaks:
                least = max(least, room_for_spike(self._limit, _usual(self._peaks)))
            cause = "kill" if kills or self.is_rescued else "thrashing"
            after = after_start_up_kill if self._was_killed_at_start else partial(after_memory_harm, cause)
            limit = after(self._limit, self._grid.span_s, least)
            return ResourceNeeds([limit, *self._request_need(own_peaks)], harm)
        if self._uncured:  # the node ran short, and what protects a pod from that is its request
            least = (peak or self._request or 0) * _MARGIN_OF_FEW_DAYS
            return ResourceNeeds([self._need("memory-request", least, is_harmed=True)] if least else [], harm)
        if not peak:
            return ResourceNeeds([], remark="memory use unknown")
        # Cache raises nothing, since the kernel can drop it. No cut takes it away either, since it may be in use.
        least, remark = max(self._floors(peak * margin))
        least = max(min(least, self._limit or least), max(own_peaks.values()) * margin)
        notable_bytes = _NOTABLE_CACHE_SHARE * peak + _LEAST_LIMIT_BYTES
        if (cache_bytes := peak - max(own_peaks.values())) > notable_bytes:
            remark = f"{format_size(cache_bytes)} of its memory is file cache, which needs no request"
        # Where the series do not tell its own memory apart, any of its cache may be in the working set.
        untold = (each.memory_cache_bytes or 0 for each in self._windows if not each.memory_anon_bytes)
        if self._limit is None and max([cache_bytes, *untold]) > notable_bytes:
            return ResourceNeeds(self._request_need(own_peaks), remark=remark)
        return ResourceNeeds([self._need("memory-limit", least), *self._request_need(own_peaks)], remark=remark)

    def _request_need(self, own_peaks: dict[int, float]) -> list[Need]:
        if not own_peaks:
            return []
        in_use = max(_usual(self._peaks) * _REQUEST_MARGIN, self._history.runtime.heap_bytes or 0)
        return [self._need("memory-request", max(_usual(own_peaks) * _REQUEST_MARGIN, min(in_use, self._request or 0)))]

    def _of_leak(self, leak: Growth, harm: str) -> ResourceNeeds:
        """More memory only buys time, so it is advised only after a kill, or shortly before one."""
        per_hour = leak.per_s * 3600
        rate = f"{format_size(per_hour)} an hour" if per_hour >= 10 * MIB else f"{format_size(per_hour * 24)} a day"
        harm = f"looks like a leak of {rate}" + (harm and f", {harm}")
        if self._limit is None:
            return ResourceNeeds([], harm, "find the leak")
        left_s = (self._limit - self._peaks.get(min(self._peaks, default=0), 0)) / leak.per_s
        if self._uncured or left_s < max(HORIZON_S, self._grid.window_s):
            return ResourceNeeds([after_growth(self._limit, leak)], harm)
        return ResourceNeeds([], harm, f"find the leak, which reaches the limit in about {format_duration(left_s)}")

    def _need(self, field: Field, at_least: float, is_harmed: bool = False) -> Need:
        runtime, is_limit = self._history.runtime, field == "memory-limit"
        doubts = {
            UNKNOWN_KILLS: self.oom_kills is None,
            "its demand when it was killed or stalled": self._harmed,
            UNKNOWN_PEAK: is_limit and not any(each.memory_high_water_bytes for each in self._windows),
            "its heap, which may be sized from the limit": is_limit
            and runtime.heap_may_follow_limit
            and not runtime.heap_bytes,
        }
        return Need(
            field=field,
            at_least=at_least,
            cause="node-memory" if is_harmed else "use",
            span_s=self._grid.span_s,
            is_harmed=is_harmed,
            unknown=tuple(what for what, applies in doubts.items() if applies),
            growth_bytes_per_s=self._growth.per_s if self._growth and self._has_few_days else None,
        )

    def _harm(self) -> str:
        if kills := self.uncured_kills:
            return f"OOM-killed {'once' if kills == 1 else counted(kills, 'time')}"
        if self.is_rescued:
            return "rescued from an OOM kill"
        stalls = list(map(self._stall, self._uncured))
        return f"waits for memory {format_share(max(stalls))} of the time" if stalls else ""

    def _floors(self, usual_bytes: float) -> list[tuple[float, str]]:
        """Return the sizes that no cut of the limit may go below, each with a remark."""
        peak = self.peak_bytes or 0
        floors = [(max(usual_bytes, peak + _LEAST_HEADROOM_BYTES, _LEAST_LIMIT_BYTES), "")]
        if self._growth:  # room to keep up its pace for a third as long again
            floors.append((peak + self._growth.per_s * self._growth.span_s / 3, "its memory is still growing"))
        for replica in self._history.replicas.values():
            # Samples miss a short peak, as at start-up. The kernel's own does not, but it counts the cache too.
            high_water = max((each.memory_high_water_bytes or 0 for each in replica.windows.values()), default=0)
            cache = max((each.memory_cache_bytes or 0 for each in replica.windows.values()), default=0)
            if (unseen := high_water - cache) > peak:
                remark = f"it peaked at {format_size(unseen)} between samples" if unseen > usual_bytes else ""
                floors.append((unseen * _LIMIT_MARGIN, remark))
        return floors

    def _highest(self, size_of: Callable[[Window], float | None]) -> dict[int, float]:
        """Return the largest size among the replicas, by the window's age."""
        sizes: dict[int, float] = defaultdict(float)
        for each in self._windows:
            if (size := size_of(each)) is not None:
                sizes[each.age] = max(sizes[each.age], size)
        return sizes

    def _had_present_values(self, window: Window) -> bool:
        """Return False for harm under lower values, which has been cured since."""
        then, unlimited = window.resources, math.inf
        if window.memory_rescued_from_bytes and not window.oom_kills:
            return window.memory_rescued_from_bytes >= (self._limit or unlimited)
        if then is None or (then.memory_limit_bytes or unlimited) + _LARGEST_PAGE_BYTES < (self._limit or unlimited):
            return False
        return self._was_at_limit(window) or (then.memory_request_bytes or 0) >= (self._request or 0)

    def _was_at_limit(self, window: Window) -> bool:
        """A kill can come between two samples, so it is put down to the limit whatever those show."""
        if self._limit is None:
            return False
        if window.oom_kills or window.memory_rescued_from_bytes:
            return True
        return (window.memory_peak_bytes or self._limit) >= _AT_LIMIT_SHARE * self._limit

    def _stall(self, window: Window) -> float:
        return window.share(window.memory_stalled_s, self._grid) or 0.0


def _own_bytes(window: Window) -> float | None:
    """Return the peak of the working set without its file cache, as far as the series tell them apart."""
    peak, anon, cache = window.memory_peak_bytes, window.memory_anon_bytes, window.memory_cache_bytes
    return peak if not (peak and anon) else min(peak, max(anon, peak - (peak if cache is None else cache)))


def _usual(peaks: dict[int, float]) -> float:
    """Return a usual window's peak. That leaves out the few with a start-up in them, but follows a recent rise."""
    latest = [peaks[age] for age in sorted(peaks)[:3]]
    return max(sorted(peaks.values())[len(peaks) * 3 // 4], median(latest))
