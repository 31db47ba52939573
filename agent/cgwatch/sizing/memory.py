"""The memory limit, from the highest peak and from kills, and the request, from the usual peaks."""

import math
from collections import defaultdict
from statistics import median
from typing import NamedTuple

from cgwatch.model.pod import Resources
from cgwatch.model.text import counted, format_bytes
from cgwatch.sizing.amounts import MIB, Verdict, round_up_bytes, worthwhile
from cgwatch.sizing.history import DAY_S, ContainerHistory, Grid, Window
from cgwatch.sizing.leaks import leak_bytes_per_s, unfinished_growth_bytes
from cgwatch.sizing.policy import percent, share_of

_LIMIT_MARGIN = 1.11
_MARGIN_OF_FEW_DAYS = 1.25
_FEW_DAYS = 3
_LEAST_HEADROOM_BYTES = 8 * MIB
_LEAST_LIMIT_BYTES = 32 * MIB  # the runtime needs some to start a container, and `kubectl exec` some more
_REQUEST_MARGIN = 1.05
_HARM_FACTOR = 1.5
_STALLED_SHARE = 0.02
_AT_LIMIT_SHARE = 0.5  # what thrashes is mostly cache, of which the working set counts only a part
_HEAP_FACTOR = 1.25
_BESIDE_HEAP_BYTES = 64 * MIB
_LARGEST_PAGE_BYTES = 1 << 16  # the kernel rounds a limit down to whole pages
_LIMIT_CUT_SHARE = 0.5  # a lower limit frees nothing, so it has to be far too high


class Use(NamedTuple):
    peak_bytes: float | None
    stall_share: float | None  # in the worst window
    oom_kills: int | None


class MemorySizing:
    """The memory of one container of a workload."""

    def __init__(self, history: ContainerHistory, current: Resources, grid: Grid) -> None:
        self._history, self._grid = history, grid
        self._request, self._limit = current.memory_request_bytes, current.memory_limit_bytes
        self._windows = list(history.windows())
        self._harmed = [each for each in self._windows if each.oom_kills or self._stall(each) > _STALLED_SHARE]
        self._harmed_now = [each for each in self._harmed if self._had_present_values(each)]
        self._leak_bytes_per_s = leak_bytes_per_s(history, grid, self._limit)
        self._growth_bytes = unfinished_growth_bytes(history, grid)
        self._peaks: dict[int, float] = defaultdict(float)  # of all replicas, by the window's age
        for each in self._windows:
            if each.memory_peak_bytes is not None:
                self._peaks[each.age] = max(self._peaks[each.age], each.memory_peak_bytes)

    def use(self) -> Use:
        stalls = [self._stall(each) for each in self._windows if each.memory_stalled_s is not None]
        kills = [each.oom_kills for each in self._windows if each.oom_kills is not None]
        return Use(max(self._peaks.values(), default=None), max(stalls, default=None), sum(kills) if kills else None)

    def harm(self) -> str:
        """What it suffers at its present values; empty if nothing."""
        kills = sum(each.oom_kills or 0 for each in self._harmed_now)
        killed = f"OOM-killed {'once' if kills == 1 else counted(kills, 'time')}" if kills else ""
        if self._leak_bytes_per_s:
            return f"looks like a leak of {_rate(self._leak_bytes_per_s)}" + (killed and f", {killed}")
        if killed or not self._harmed_now:
            return killed
        return f"waits for memory {percent(max(map(self._stall, self._harmed_now)))} of the time"

    def verdict(self, guaranteed: bool) -> Verdict:
        harm = self.harm()
        if self._leak_bytes_per_s:
            return Verdict(reason=f"{harm}: more memory only delays a kill", harmed=True)
        if not self._peaks:
            return Verdict(reason=harm or "memory use unknown", harmed=bool(harm))
        request = round_up_bytes(self._usual_peak_bytes() * _REQUEST_MARGIN)
        limit, kept_for = self._wanted_limit()
        if self._limit and (guaranteed or self._request == self._limit):  # someone chose to have them equal
            advised_limit = advised = worthwhile("memory", self._limit, limit)
        else:
            if self._harmed_now and not any(map(self._was_at_limit, self._harmed_now)):
                # The node ran short. What protects a pod from that is its request.
                request = max(request, round_up_bytes(max(self._peaks.values()) * _MARGIN_OF_FEW_DAYS))
                limit = max(limit, request)
            advised_limit = worthwhile("memory", self._limit, limit, limit <= (self._limit or 0) * _LIMIT_CUT_SHARE)
            if self._limit is None and (self._harmed or kept_for):
                advised_limit = None
            is_unsettled = self._growth_bytes and self._has_few_days()
            request = min(request, advised_limit or self._limit or request)
            advised = worthwhile("memory", self._request, request, may_lower=not (self._harmed or is_unsettled))
            if advised_limit and not advised and advised_limit < (self._request or 0):
                advised = request
        reasons = harm or self._reason(advised, advised_limit), kept_for if not harm else ""
        return Verdict(advised, advised_limit, "; ".join(filter(None, reasons)), bool(harm))

    def _wanted_limit(self) -> tuple[int, str]:
        """With what keeps it above the working set's peak, if that matters."""
        peak = max(self._peaks.values())
        wanted = peak * (_MARGIN_OF_FEW_DAYS if self._has_few_days() else _LIMIT_MARGIN)
        wanted = max(wanted, peak + _LEAST_HEADROOM_BYTES, _LEAST_LIMIT_BYTES)
        if self._limit and any(map(self._was_at_limit, self._harmed_now)):
            return round_up_bytes(max(wanted, self._limit * _HARM_FACTOR)), ""
        floor, why = max(self._floors())
        limit = round_up_bytes(wanted)
        floor = min(floor, self._limit or floor)  # none of these is a reason to raise it
        if floor <= limit:
            return limit, ""
        why = why if self._limit is None or worthwhile("memory", self._limit, limit) else ""
        if floor == (self._limit or math.inf):
            return self._limit or limit, why
        return round_up_bytes(floor), why

    def _has_few_days(self) -> bool:
        return len({age * self._grid.window_s // DAY_S for age in self._peaks}) < _FEW_DAYS

    def _floors(self) -> list[tuple[float, str]]:
        """Sizes that the limit must not go below."""
        runtime, present = self._history.runtime, self._limit or math.inf
        floors = [(0.0, "")]
        if self._harmed:
            floors.append((present, "memory kept: it was killed or stalled in this span"))
        if self._growth_bytes and self._has_few_days():
            floors.append((present, "memory kept: it is still growing"))
        elif self._growth_bytes:  # room to keep up its latest pace
            floors.append((max(self._peaks.values()) + self._growth_bytes, "its memory is still growing"))
        if runtime.heap_bytes:
            size_bytes = runtime.heap_bytes * _HEAP_FACTOR + _BESIDE_HEAP_BYTES
            floors.append((size_bytes, f"its heap may grow to {format_bytes(int(runtime.heap_bytes))}"))
        elif runtime.heap_may_follow_limit:
            floors.append((present, "memory limit kept: its heap may be sized from it"))
        for replica in self._history.replicas.values():
            # Samples miss a short peak, as at start-up. The kernel's own does not, but it counts the cache too.
            high_water = max((each.memory_high_water_bytes or 0 for each in replica.windows.values()), default=0)
            cache = max((each.memory_cache_bytes or 0 for each in replica.windows.values()), default=0)
            if (unseen := high_water - cache) > max(self._peaks.values()) * _LIMIT_MARGIN:
                floors.append((unseen * _LIMIT_MARGIN, f"it peaked at {format_size(unseen)} between samples"))
        return floors

    def _usual_peak_bytes(self) -> float:
        """Leaves out the few windows with a start-up in them, but follows a recent rise."""
        peaks = sorted(self._peaks.values())
        latest = [self._peaks[age] for age in sorted(self._peaks)[:3]]
        return max(peaks[len(peaks) * 3 // 4], median(latest))

    def _had_present_values(self, window: Window) -> bool:
        """False for harm under lower values, which has been cured since."""
        then, unlimited = window.resources, math.inf
        if then is None or (then.memory_limit_bytes or unlimited) + _LARGEST_PAGE_BYTES < (self._limit or unlimited):
            return False
        return self._was_at_limit(window) or (then.memory_request_bytes or 0) >= (self._request or 0)

    def _was_at_limit(self, window: Window) -> bool:
        """A kill can come between two samples, so it is put down to the limit whatever those show."""
        if self._limit is None:
            return False
        return bool(window.oom_kills) or (window.memory_peak_bytes or self._limit) >= _AT_LIMIT_SHARE * self._limit

    def _stall(self, window: Window) -> float:
        return share_of(window.memory_stalled_s, window, self._grid) or 0.0

    def _reason(self, request: int | None, limit: int | None) -> str:
        if limit and self._limit and limit > self._limit:
            return "peaks near its memory limit"
        if request and not self._request:
            return "no memory request"
        if request and self._request:
            return "memory to spare" if request < self._request else "uses more memory than it requests"
        if limit:
            return "memory limit far above its peak" if self._limit else "no memory limit"
        return ""


def format_size(size_bytes: float) -> str:
    """A measured size, without false precision."""
    unit = MIB if size_bytes >= 10 * MIB else 1024
    return format_bytes(round(size_bytes / unit) * unit)


def _rate(bytes_per_s: float) -> str:
    per_hour = bytes_per_s * 3600
    return f"{format_size(per_hour)} an hour" if per_hour >= 10 * MIB else f"{format_size(per_hour * 24)} a day"
