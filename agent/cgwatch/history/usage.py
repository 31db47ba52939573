"""Sums up each container's use between two flushes, and keeps the peaks that the sums would hide."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from cgwatch.model.finding import Subject
from cgwatch.model.past import Mark, Usage
from cgwatch.model.pod import Resources
from cgwatch.model.report import Report, Row
from cgwatch.model.sample import UNLIMITED, Limit, Sample, increase

_LEAST_SPAN_S = 0.5  # a rate over less is mostly the jitter of the sampling


class Used(NamedTuple):
    subject: Subject
    cgroup: str
    usage: Usage


@dataclass(slots=True)
class _Tally:
    """One run of one container."""

    first: Row
    first_s: float
    latest: Row
    read_s: float
    sizes_bytes: list[int]  # of the working set
    cpu_peak_cores: float = 0.0


class UsageMeter:
    def __init__(self) -> None:
        self._tallies: dict[str, _Tally] = {}  # by cgroup
        self._kills: Counter[Subject] = Counter()
        self._rows: tuple[Row, ...] = ()  # of the latest report

    def add(self, report: Report, marks: Iterable[Mark], is_whole: bool) -> None:
        """`is_whole`: every pod was read. This runs in each tick, so it does the least that it can."""
        now_s, tallies = report.monotonic_s, self._tallies
        for mark in marks:
            self._kills[mark.subject] += mark.oom_kills
        if report.containers is self._rows and not is_whole:
            return
        self._rows = report.containers
        for row in report.containers:
            if (tally := tallies.get(row.cgroup)) is None:
                tallies[row.cgroup] = _begun(row, now_s)
                continue
            before, sample, tally.latest = tally.latest.sample, row.sample, row
            if sample is before:
                if is_whole:
                    tally.read_s = now_s
                continue
            if used_us := increase(before.cpu_usage_us, sample.cpu_usage_us):
                cores = used_us / 1e6 / max(_LEAST_SPAN_S, now_s - tally.read_s)
                tally.cpu_peak_cores = max(cores, tally.cpu_peak_cores)
            tally.read_s = now_s
            if (size := sample.working_set_bytes) is not None:
                tally.sizes_bytes.append(size)

    def take(self, report: Report) -> list[Used]:
        """What has been used since the last call, up to this report, which is the latest."""
        tallies, kills, now_s, wall_s = self._tallies, self._kills, report.monotonic_s, report.wall_s
        used = [
            Used(each.latest.subject, cgroup, _usage(each, wall_s - now_s, kills.pop(each.latest.subject, 0)))
            for cgroup, each in tallies.items()
        ]
        used += [Used(key, "", Usage(wall_s, wall_s, 0.0, oom_kills=count)) for key, count in kills.items() if count]
        self._tallies = {row.cgroup: _begun(row, tallies[row.cgroup].read_s) for row in report.containers}
        kills.clear()
        return used


def _begun(row: Row, read_s: float) -> _Tally:
    size = row.sample.working_set_bytes
    return _Tally(row, read_s, row, read_s, [] if size is None else [size])


def _usage(tally: _Tally, wall_offset_s: float, kills: int) -> Usage:
    row, before, after = tally.latest, tally.first.sample, tally.latest.sample
    observed_s, earlier = tally.read_s - tally.first_s, tally.first.totals
    cpu_s, memory_s, io_s = stalls_s = [
        None if (total_s := row.totals.get(key)) is None else max(0.0, total_s - earlier.get(key, total_s))
        for key in ("cpu_stalled_s", "memory_stalled_s", "io_stalled_s")
    ]
    known_s = [each for each in stalls_s if each is not None]
    used_s = _seconds(increase(before.cpu_usage_us, after.cpu_usage_us))
    period_us = after.cpu_period_us or 0
    declared = (row.spec.status or row.spec.spec) if row.spec else Resources()
    return Usage(
        start_wall_s=tally.first_s + wall_offset_s,
        end_wall_s=tally.read_s + wall_offset_s,
        observed_s=observed_s,
        cpu_used_s=used_s,
        cpu_stalled_s=cpu_s,
        cpu_throttled_s=_seconds(increase(before.throttled_us, after.throttled_us)),
        cpu_throttled_periods_s=_seconds(increase(before.nr_throttled, after.nr_throttled), period_us),
        cpu_periods_s=_seconds(increase(before.nr_periods, after.nr_periods), period_us),
        memory_stalled_s=memory_s,
        io_stalled_s=io_s,
        io_bytes=increase(_io_bytes(before), _io_bytes(after)),
        oom_kills=kills or (None if after.oom_kills is None else 0),
        cpu_peak_cores=None if used_s is None else tally.cpu_peak_cores,
        stall_peak_share=min(1.0, sum(known_s) / observed_s) if known_s and observed_s >= _LEAST_SPAN_S else None,
        memory_peak_bytes=max(tally.sizes_bytes, default=None),
        memory_floor_bytes=min(tally.sizes_bytes, default=None),
        memory_high_water_bytes=after.memory_peak_bytes,
        memory_cache_bytes=after.memory_file_bytes,
        cpu_limit_millicores=_limit(row.cpu_limit_cores, 1000),
        memory_limit_bytes=_limit(row.memory_limit_bytes, 1),
        cpu_request_millicores=declared.cpu_request_millicores,
        memory_request_bytes=declared.memory_request_bytes,
    )


def _seconds(count: int | None, each_us: int = 1) -> float | None:
    return None if count is None or not each_us else count * each_us / 1e6


def _io_bytes(sample: Sample) -> int | None:
    return None if sample.io is None else sum([each.read_bytes + each.written_bytes for each in sample.io])


def _limit(value: float | None, scale: int) -> Limit:
    return None if value is None else UNLIMITED if math.isinf(value) else round(value * scale)
