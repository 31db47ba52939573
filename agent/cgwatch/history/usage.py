"""Measures each container's counters between two flushes. The topics declare which counters there are."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from cgwatch.model.finding import Subject
from cgwatch.model.past import STALLED, Mark, Usage
from cgwatch.model.report import Report, Row
from cgwatch.model.sample import UNLIMITED
from cgwatch.topics.catalog import COUNTERS

_LEAST_SPAN_S = 0.5  # a rate over less is mostly the jitter of the sampling
_POSITIONS = {each.name: index for index, each in enumerate(COUNTERS)}
_STALLS = [index for name, index in _POSITIONS.items() if name.endswith(STALLED)]
_READS = [each.read or each.of for each in COUNTERS]
_TOTALS = [(index, each.weight) for index, each in enumerate(COUNTERS) if each.kind == "total"]
_EXTREMES = [(index, each.kind) for index, each in enumerate(COUNTERS) if each.each_sample or each.kind == "peak_rate"]
_SAMPLED = tuple({_READS[index] for index, _ in _EXTREMES})  # a reader that two counters share is called once
_STRIDE = 1 + len(_SAMPLED)


class ContainerUsage(NamedTuple):
    subject: Subject
    cgroup: str
    usage: Usage


@dataclass(slots=True)
class _Tally:
    """What one cgroup has shown since the last flush."""

    first_values: list[float | None]  # of each counter
    first_s: float
    latest: Row
    read_s: float
    readings: list[float | None]  # for each sample, the seconds since the one before, and then the values of _SAMPLED


class UsageMeter:
    def __init__(self) -> None:
        self._tallies: dict[str, _Tally] = {}  # by cgroup
        self._kills: defaultdict[Subject, int] = defaultdict(int)
        self._rows: tuple[Row, ...] = ()  # of the latest report

    def add(self, report: Report, marks: Iterable[Mark], is_whole: bool) -> None:
        """Note the report's rows. `is_whole` says that every pod was read. It runs in each tick, so it does little."""
        now_s, tallies = report.monotonic_s, self._tallies
        for mark in marks:
            self._kills[mark.subject] += mark.oom_kills
        if report.containers is self._rows and not is_whole:
            return
        self._rows = report.containers
        for row in report.containers:
            if (tally := tallies.get(row.cgroup)) is None:
                tallies[row.cgroup] = _new_tally(row, now_s)
                continue
            if row.sample is not tally.latest.sample:
                readings = tally.readings
                readings.append(now_s - tally.read_s)
                for read in _SAMPLED:
                    readings.append(read(row))
                tally.read_s = now_s
            elif is_whole:
                tally.read_s = now_s
            tally.latest = row

    def take(self, report: Report) -> list[ContainerUsage]:
        """Return what has been used since the last call, up to this report, which must be the latest."""
        tallies, kills, now_s, wall_s = self._tallies, self._kills, report.monotonic_s, report.wall_s
        used = [
            ContainerUsage(each.latest.subject, cgroup, _take(each, wall_s - now_s, kills.pop(each.latest.subject, 0)))
            for cgroup, each in tallies.items()
        ]
        for subject, count in kills.items():  # of containers that died before they could be sampled
            if count:
                usage = Usage(wall_s, wall_s, 0.0, count, None, (None,) * len(COUNTERS), _POSITIONS)
                used.append(ContainerUsage(subject, "", usage))
        self._tallies = {row.cgroup: tallies[row.cgroup] for row in report.containers}
        kills.clear()
        return used


def _new_tally(row: Row, read_s: float) -> _Tally:
    return _Tally([read(row) for read in _READS], read_s, row, read_s, [0.0, *[read(row) for read in _SAMPLED]])


def _take(tally: _Tally, wall_offset_s: float, kills: int) -> Usage:
    """Return the usage in the tally, and start it again from its latest row."""
    row, readings, observed_s = tally.latest, tally.readings, tally.read_s - tally.first_s
    latest_values = [read(row) for read in _READS]
    values = latest_values.copy()
    for index, weight_of in _TOTALS:
        before, after, weight = tally.first_values[index], values[index], weight_of(row) if weight_of else 1
        if before is None or after is None or after < before or not weight:
            values[index] = None
        else:
            values[index] = (after - before) * weight
    for index, kind in _EXTREMES:
        samples = readings[1 + _SAMPLED.index(_READS[index]) :: _STRIDE]
        if kind == "peak_rate":
            values[index] = _peak_rate(samples, readings[_STRIDE::_STRIDE])
        elif known := [each for each in samples if each is not None]:
            values[index] = min(known) if kind == "floor" else max(known)
    stalls_s = [each for index in _STALLS if (each := values[index]) is not None]
    usage = Usage(
        start_wall_s=tally.first_s + wall_offset_s,
        end_wall_s=tally.read_s + wall_offset_s,
        observed_s=observed_s,
        oom_kills=kills or (None if row.sample.oom_kills is None else 0),
        stall_peak_share=min(1.0, sum(stalls_s) / observed_s) if stalls_s and observed_s >= _LEAST_SPAN_S else None,
        values=tuple([UNLIMITED if each == math.inf else each for each in values] if math.inf in values else values),
        positions=_POSITIONS,
    )
    tally.first_values, tally.first_s, tally.readings = latest_values, tally.read_s, readings[-_STRIDE:]
    return usage


def _peak_rate(totals: list[float | None], spans_s: list[float | None]) -> float | None:
    """Return the fastest increase per second between two neighbours, which are `spans_s` apart."""
    rates = [
        (after - before) / (span_s if span_s > _LEAST_SPAN_S else _LEAST_SPAN_S)
        for (before, after), span_s in zip(pairwise(totals), spans_s, strict=True)
        if before is not None and after is not None and span_s is not None and after > before
    ]
    return max(rates) if rates else None if totals[-1] is None else 0.0
