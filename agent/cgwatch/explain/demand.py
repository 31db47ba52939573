"""What a container asked for, told from what it was given.

Outside stalls, use is demand. A spell of work that was stalled hides when its work arrived: all at its start, which is
the worst case, or in part while it waited. A spell that never ends also hides how much there was.
"""

import math
import random
import statistics
from itertools import groupby, pairwise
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
_TIMING_ERROR = 0.06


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
    cores: float  # how fast it ran, when it could, in the spells that were stalled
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

    def _whole(self, spell: Spell) -> Job:
        ran_us = spell.length_us - spell.stalled_us
        if spell in self.endless:
            return Job(spell.start_us, math.inf, self.cores, spell.start_us + spell.length_us)
        if spell.stalled_us and ran_us < _STEPS_TO_TIME_A_RUN * self.timeline.step_us:
            return Job(spell.start_us, spell.work_us, max(1.0, self.cores))
        return Job(spell.start_us, spell.work_us, max(1.0, spell.work_us / ran_us))

    def _spread(self, spell: Spell, trickle_cores: float, chance: random.Random) -> list[Job]:
        whole = self._whole(spell)
        if not spell.stalled_us:
            return [whole]
        trickle_us = min(trickle_cores * spell.stalled_us, spell.work_us)
        work_us = spell.work_us - trickle_us
        expected = self.arrivals_per_us * spell.length_us
        count = max(0, round(work_us / self.typical_us) - 1) if self.typical_us else 0
        size_us = work_us / (count + 1)
        if count > math.ceil(expected + 2 * math.sqrt(expected)):  # too much to be a queue of ordinary spells
            if spell in self.endless:
                return [whole]
            count, size_us = round(expected), self.typical_us
        head_us = work_us - count * size_us
        arrivals_us = sorted(chance.uniform(0, spell.length_us) for _ in range(count))
        jobs = [Job(spell.start_us, head_us, whole.cores)]
        for order, arrival_us in enumerate(arrivals_us):
            its_turn_us = spell.length_us * (head_us + order * size_us) / work_us  # or the spell would have ended
            jobs.append(Job(spell.start_us + min(arrival_us, its_turn_us), size_us, whole.cores))
        bins = math.ceil(spell.length_us / _TRICKLE_BIN_US) if trickle_us else 0
        return jobs + [
            Job(spell.start_us + (n + 1) * spell.length_us / bins, trickle_us / bins, 1.0) for n in range(bins)
        ]


def infer_demand(timeline: Timeline, period_us: int) -> Demand:
    count = len(timeline.used_us)
    saturated = timeline.throttled_periods >= _SATURATED_SHARE * (timeline.span_us // period_us)
    busy = [saturated or _is_busy(timeline, index) for index in range(count)]
    runs = [list(run) for is_busy, run in groupby(range(count), busy.__getitem__) if is_busy]
    spells = [_spell(timeline, run[0], run[-1] + 1) for run in runs]
    whole = [spell for spell in spells if spell.first > 0 and spell.end < count]
    longest_us = max([timeline.span_us / 5, *(spell.length_us for spell in whole)])
    cores = _running_cores(timeline, [spell for spell in spells if spell.stalled_us] or spells, period_us)
    return Demand(
        timeline=timeline,
        spells=spells,
        trickle=_trickle(timeline, busy),
        cores=round(cores) if abs(cores - round(cores)) < _TIMING_ERROR * cores else cores,
        endless=frozenset(spell for spell in spells if spell.stalled_us and spell.length_us > longest_us),
        typical_us=statistics.median(spell.work_us for spell in whole) if whole else 0.0,
        arrivals_per_us=_arrival_rate(spells),
    )


def _is_busy(timeline: Timeline, index: int) -> bool:
    used_us = timeline.used_us
    if timeline.stalled_us[index] or used_us[index] >= _BUSY_CORES * timeline.length_us(index):
        return True
    before_us, after_us = used_us[index - 1] if index else 0, sum(used_us[index + 1 : index + 2])
    if used_us[index]:  # the ragged edge of a spell
        return max(before_us, after_us) >= _BUSY_CORES * timeline.length_us(index)
    # A task that has just been let go has no use to show until the next scheduler tick.
    return after_us > 0 and (min(before_us, after_us) >= _LONG_TICK_US or timeline.throttled_us[index - 1] > 0)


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


def _running_cores(timeline: Timeline, spells: list[Spell], period_us: int) -> float:
    stalled_us = sum(spell.stalled_us for spell in spells)
    ran_us = sum(spell.length_us for spell in spells) - stalled_us
    stalls = min(timeline.throttled_periods, timeline.span_us / period_us)
    if stalled_us and ran_us < 2 * timeline.step_us * stalls:
        # The quota is gone within two samples, too soon to time. Count the CPUs that were throttled instead.
        return max(1.0, sum(spell.throttled_us for spell in spells) / stalled_us)
    # A spell's two ends lie, on average, in the middle of their intervals.
    ran_us = max(ran_us - timeline.step_us * len(spells), ran_us / 2)
    return max(sum(spell.work_us for spell in spells) / ran_us, 0.001) if ran_us else 1.0


def _arrival_rate(spells: list[Spell]) -> float:
    """From the short gaps alone: random arrivals leave many, and a timer leaves none."""
    gaps_us = [after.start_us - before.start_us - before.length_us for before, after in pairwise(spells)]
    if len(gaps_us) < _LEAST_GAPS:
        return 0.0
    short_us = statistics.mean(gaps_us) / 2
    return sum(gap_us < short_us for gap_us in gaps_us) / sum(min(gap_us, short_us) for gap_us in gaps_us)
