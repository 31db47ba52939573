"""Measures each container's counters between two flushes. The topics declare which counters there are."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from cgwatch.model.counter import Counter
from cgwatch.model.finding import Subject
from cgwatch.model.past import STALLED, Mark, Usage
from cgwatch.model.report import Report, Row
from cgwatch.model.sample import UNLIMITED
from cgwatch.topics.catalog import COUNTERS

_LEAST_SPAN_S = 0.5  # a rate over less is mostly the jitter of the sampling
_POSITIONS = {each.name: index for index, each in enumerate(COUNTERS)}
_STALLS = [index for name, index in _POSITIONS.items() if name.endswith(STALLED)]
_SAMPLED = tuple({each.read or each.of for each in COUNTERS if each.each_sample or each.kind == "peak_rate"})
_STRIDE = 1 + len(_SAMPLED)


class ContainerUsage(NamedTuple):
    subject: Subject
    cgroup: str
    usage: Usage


@dataclass(slots=True)
class _Tally:
    """What one cgroup has shown since the last flush."""

    first: Row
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
            ContainerUsage(each.latest.subject, cgroup, _usage(each, wall_s - now_s, kills.pop(each.latest.subject, 0)))
            for cgroup, each in tallies.items()
        ]
        for subject, count in kills.items():  # of containers that died before they could be sampled
            if count:
                usage = Usage(wall_s, wall_s, 0.0, count, None, (None,) * len(COUNTERS), _POSITIONS)
                used.append(ContainerUsage(subject, "", usage))
        self._tallies = {row.cgroup: _new_tally(row, tallies[row.cgroup].read_s) for row in report.containers}
        kills.clear()
        return used


def _new_tally(row: Row, read_s: float) -> _Tally:
    return _Tally(row, read_s, row, read_s, [0.0, *[read(row) for read in _SAMPLED]])


def _usage(tally: _Tally, wall_offset_s: float, kills: int) -> Usage:
    observed_s = tally.read_s - tally.first_s
    values = [_measure(each, tally) for each in COUNTERS]
    stalls_s = [each for index in _STALLS if (each := values[index]) is not None]
    return Usage(
        start_wall_s=tally.first_s + wall_offset_s,
        end_wall_s=tally.read_s + wall_offset_s,
        observed_s=observed_s,
        oom_kills=kills or (None if tally.latest.sample.oom_kills is None else 0),
        stall_peak_share=min(1.0, sum(stalls_s) / observed_s) if stalls_s and observed_s >= _LEAST_SPAN_S else None,
        values=tuple([UNLIMITED if each == math.inf else each for each in values]),
        positions=_POSITIONS,
    )


def _measure(counter: Counter, tally: _Tally) -> float | None:
    """Return the counter's value over the tally's span, or None if it is unknown."""
    if counter.kind == "total":
        before, after = counter.of(tally.first), counter.of(tally.latest)
        weight = counter.weight(tally.latest) if counter.weight else 1
        return None if before is None or after is None or after < before or not weight else (after - before) * weight
    if not counter.each_sample and counter.kind != "peak_rate":
        return counter.of(tally.latest)
    values = tally.readings[1 + _SAMPLED.index(counter.read or counter.of) :: _STRIDE]
    if counter.kind != "peak_rate":
        return (min if counter.kind == "floor" else max)([each for each in values if each is not None], default=None)
    rates = [
        (after - before) / (span_s if span_s > _LEAST_SPAN_S else _LEAST_SPAN_S)
        for (before, after), span_s in zip(pairwise(values), tally.readings[_STRIDE::_STRIDE], strict=True)
        if before is not None and after is not None and span_s is not None and after > before
    ]
    return max(rates, default=None if values[-1] is None else 0.0)
