"""What a container asked for, told from what it was given.

Outside stalls, use is demand. A spell of work that was stalled hides when its work arrived: all at its start, which is
the worst case, or in part while it waited. A spell that never ends also hides how much there was.
"""

import math
import random
import statistics
from bisect import bisect_left
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from msgspec import Struct

from cgwatch.explain.bandwidth import Job
from cgwatch.explain.timeline import Timeline

_BUSY_CORES = 0.5
_SATURATED_SHARE = 0.95  # of all periods, throttled
_TRICKLE_BIN_US = 20_000
_LONG_TICK_US = 8_000  # at HZ=100 a running task's use shows in every other sample
_STEPS_TO_TIME_A_RUN = 10
_LEAST_GAPS = 4
_SHORT_GAPS_SHARE = 0.15  # 0.39 is to be expected of random arrivals
_TIMING_ERROR = 0.06
_LOST_TO_NEIGHBOURS = 0.35


class Spell(NamedTuple):
    """A stretch in which the container was running or stalled without a break."""

    first: int  # intervals of the timeline, `end` not included
    end: int
    start_us: int
    length_us: int
    work_us: int
    stalled_us: float
    throttled_us: int


class Demand(Struct, frozen=True):
    timeline: Timeline
    spells: list[Spell]
    trickle: list[Job]  # the light use between spells
    pace_cores: float  # how fast it ran between stalls
    cores: float  # the same, had neighbours not slowed it
    endless: frozenset[Spell]  # long, and cut by an end of the capture
    typical_us: float  # the work of a spell
    arrivals_per_us: float  # how readily a spell follows on the heels of another: zero for work on a timer

    @property
    def hidden(self) -> bool:
        """Whether work was still waiting as the capture ended, so that its size is unknown."""
        return bool(self.endless)

    def worst_jobs(self) -> list[Job]:
        """Each spell's work arrives at its start."""
        return sorted([*self.trickle, *(self._whole(spell) for spell in self.spells)])

    def likely_jobs(self, chance: random.Random) -> list[Job]:
        """Work goes on arriving during a stall as it does outside one."""
        free_us = self.timeline.span_us - sum(spell.length_us for spell in self.spells)
        trickle_cores = sum(job.work_us for job in self.trickle) / free_us if free_us else 0.0
        return sorted(
            [*self.trickle, *(job for spell in self.spells for job in self._spread(spell, trickle_cores, chance))]
        )

    def _ran_us(self, spell: Spell) -> float:
        return max(spell.length_us - spell.stalled_us, self.timeline.step_us)

    def _whole(self, spell: Spell) -> Job:
        ran_us = self._ran_us(spell)
        if spell in self.endless:
            return Job(spell.start_us, math.inf, self.cores, spell.start_us + spell.length_us)
        if spell.stalled_us and ran_us < _STEPS_TO_TIME_A_RUN * self.timeline.step_us:
            return Job(spell.start_us, spell.work_us, max(1.0, self.cores))
        return Job(spell.start_us, spell.work_us, max(1.0, spell.work_us / ran_us))

    def _spread(self, spell: Spell, trickle_cores: float, chance: random.Random) -> list[Job]:
        whole = self._whole(spell)
        if spell not in self.endless:
            whole = whole._replace(cores=min(whole.cores, max(self.pace_cores, spell.work_us / self._ran_us(spell))))
        if not spell.stalled_us:
            return [whole]
        bins = math.ceil(spell.length_us / _TRICKLE_BIN_US)
        bin_us = min(trickle_cores * spell.stalled_us, spell.work_us) / bins
        trickle = [Job(spell.start_us + (n + 1) * spell.length_us / bins, bin_us, 1.0) for n in range(bins) if bin_us]
        work_us = spell.work_us - bins * bin_us
        expected = self.arrivals_per_us * spell.length_us
        count = max(1, round(work_us / self.typical_us)) if self.typical_us else math.inf
        if count - 1 <= math.ceil(expected + 2 * math.sqrt(expected)):  # it may well be a queue of ordinary spells
            parts = [(share, work_us / count) for share in _queue(int(count), chance)]
        elif spell in self.endless:
            return [whole]
        else:  # one large piece of work, and the ordinary ones that arrived behind it
            behind = [(chance.random(), self.typical_us) for _ in range(round(expected))]
            parts = [(0.0, work_us - len(behind) * self.typical_us), *behind]
        # Work that has queued up has no pauses in it.
        cores = whole.cores if len(parts) == 1 else max(whole.cores, self.cores, 1.0)
        return self._no_later_than_they_ran(spell, sorted(parts), cores) + trickle

    def _no_later_than_they_ran(self, spell: Spell, parts: list[tuple[float, float]], cores: float) -> list[Job]:
        """Each part is when it arrives, as a share of the spell, and its work."""
        done_us = list(accumulate(self.timeline.used_us[spell.first : spell.end]))
        jobs, ahead_us = [], 0.0
        for share, work_us in parts:
            its_turn_us = self.timeline.edges_us[spell.first + bisect_left(done_us, ahead_us)]
            jobs.append(Job(min(spell.start_us + share * spell.length_us, its_turn_us), work_us, cores))
            ahead_us += work_us
        return jobs


def _queue(count: int, chance: random.Random) -> list[float]:
    """When equal jobs arrive, as shares of their spell: at random, given that each came before the others were done.

    Of random points on a circle, exactly one is a start from which that holds (the cycle lemma).
    """
    points = sorted(chance.random() for _ in range(count))
    start = max(enumerate(points), key=lambda pair: pair[1] - pair[0] / count)[1]
    return [(point - start) % 1 for point in points]


def infer_demand(timeline: Timeline, period_us: int) -> Demand:
    count = len(timeline.used_us)
    saturated = timeline.throttled_periods >= _SATURATED_SHARE * (timeline.span_us // period_us)
    busy = [True] * count if saturated else _busy_intervals(timeline)
    runs = [list(run) for is_busy, run in groupby(range(count), busy.__getitem__) if is_busy]
    spells = [spell for run in runs if (spell := _spell(timeline, run[0], run[-1] + 1)).work_us]
    whole = [spell for spell in spells if spell.first > 0 and spell.end < count]
    longest_us = max([timeline.span_us / 5, *(spell.length_us for spell in whole)])
    pace_cores, cores = _running_cores(timeline, [spell for spell in spells if spell.stalled_us] or spells, period_us)
    return Demand(
        timeline=timeline,
        spells=spells,
        trickle=_trickle(timeline, busy),
        pace_cores=pace_cores,
        cores=cores,
        endless=frozenset(spell for spell in spells if spell.stalled_us and spell.length_us > longest_us),
        typical_us=statistics.median(spell.work_us for spell in whole) if whole else 0.0,
        arrivals_per_us=_arrival_rate(spells, timeline.step_us),
    )


def _busy_intervals(timeline: Timeline) -> list[bool]:
    used_us = [0, *timeline.used_us, 0]
    busy = []
    for index, (before_us, own_us, after_us) in enumerate(zip(used_us, used_us[1:], used_us[2:], strict=False)):
        neighbours_us = max(before_us, after_us)
        if own_us:  # a spell's ragged edge belongs to it
            working = max(own_us, neighbours_us) >= _BUSY_CORES * timeline.length_us(index)
        else:  # a running task has no use to show until the next scheduler tick
            let_go = index > 0 and timeline.throttled_us[index - 1] > 0
            working = after_us > 0 and (let_go or (before_us > 0 and neighbours_us >= _LONG_TICK_US))
        busy.append(working or timeline.stalled_us[index] > 0 or timeline.wanting[index])
    return busy


def _spell(timeline: Timeline, first: int, end: int) -> Spell:
    start_us = timeline.edges_us[first]
    return Spell(
        first=first,
        end=end,
        start_us=start_us,
        length_us=timeline.edges_us[end] - start_us,
        work_us=sum(timeline.used_us[first:end]),
        stalled_us=sum(timeline.stalled_us[first:end]),
        throttled_us=sum(timeline.throttled_us[first:end]),
    )


def _trickle(timeline: Timeline, busy: list[bool]) -> list[Job]:
    light = [index for index, used_us in enumerate(timeline.used_us) if used_us and not busy[index]]
    bins = [list(each) for _, each in groupby(light, lambda index: timeline.edges_us[index] // _TRICKLE_BIN_US)]
    return [Job(timeline.edges_us[each[0]], sum(timeline.used_us[index] for index in each), 1.0) for each in bins]


def _running_cores(timeline: Timeline, spells: list[Spell], period_us: int) -> tuple[float, float]:
    """As measured, and in whole CPUs where it is near that."""
    stalled_us = sum(spell.stalled_us for spell in spells)
    ran_us = sum(spell.length_us for spell in spells) - stalled_us
    throttled_cpus = sum(spell.throttled_us for spell in spells) / stalled_us if stalled_us else 0.0
    stalls = min(timeline.throttled_periods, timeline.span_us / period_us)
    if ran_us <= (2 * timeline.step_us * stalls if stalled_us else 0):
        cores = max(1.0, throttled_cpus)  # the quota is gone within two samples, too soon to time
    else:
        # A spell's two ends lie, on average, in the middle of their intervals.
        cores = sum(spell.work_us for spell in spells) / max(ran_us - timeline.step_us * len(spells), ran_us / 2)
    if abs(cores - round(cores)) < _TIMING_ERROR * cores:
        return round(cores), round(cores)
    # Neighbours take a little of each CPU that it runs on, and may not tomorrow.
    whole = math.ceil(cores)
    slowed = cores >= (1 - _LOST_TO_NEIGHBOURS) * whole and round(throttled_cpus) >= whole
    return cores, whole if slowed else cores


def _arrival_rate(spells: list[Spell], step_us: float) -> float:
    """Random arrivals leave many short gaps between spells, and a timer leaves none."""
    gaps_us = [after.start_us - before.start_us - before.length_us for before, after in pairwise(spells)]
    if len(gaps_us) < _LEAST_GAPS:
        return 0.0
    mean_us = statistics.fmean(gaps_us)
    if sum(gap_us <= mean_us / 2 + step_us / 2 for gap_us in gaps_us) < _SHORT_GAPS_SHARE * len(gaps_us):
        return 0.0
    return 1 / max(mean_us - step_us, step_us / 2)  # a gap of less than one step is never seen
