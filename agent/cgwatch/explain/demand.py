"""What a container asked for, told from what it was given.

Outside stalls, use is demand. A spell of work that was stalled hides when its work arrived: all at its start, which is
the worst case, or in part while it waited. A spell that never ends also hides how much there was.
"""

import math
import random
import statistics
from bisect import bisect_left
from itertools import accumulate, groupby, pairwise

from msgspec import Struct

from cgwatch.explain.bandwidth import Job
from cgwatch.explain.spells import Spell, find_spells
from cgwatch.explain.timeline import Timeline

_BIN_US = 20_000
_STEPS_TO_TIME_A_RUN = 10
_LEAST_GAPS = 4
_LEAST_LOOPS = 3
_UNEVEN_STEPS = 2  # less is the error of sampling
_MOST_GAPS_SHARE = 0.75
_EVEN_FACTOR = 0.8
_SHORT_GAPS_SHARE = 0.15  # 0.39 is to be expected of random arrivals
_TIMING_ERROR = 0.06
_LOST_TO_NEIGHBOURS = 0.35


class Demand(Struct, frozen=True):
    timeline: Timeline
    spells: list[Spell]  # those that were stalled
    seen: list[Job]  # all other use
    trickle_cores: float  # the light use between spells
    pace_cores: float  # how fast it ran between stalls
    cores: float  # the same, had neighbours not slowed it
    endless: frozenset[Spell]  # long, and cut by an end of the capture
    typical_us: float  # the work of a spell
    arrivals_per_us: float  # how readily a spell follows on the heels of another: zero for work on a timer
    paces_itself: bool  # it rests for a set time after each spell, so with less stall it does more

    @property
    def hidden(self) -> bool:
        """Whether work was still waiting as the capture ended, so that its size is unknown."""
        return bool(self.endless)

    def worst_jobs(self) -> list[Job]:
        """Each spell's work arrives at its start."""
        return sorted([*self.seen, *(self._whole(spell) for spell in self.spells)])

    def likely_jobs(self, chance: random.Random) -> list[Job]:
        """Work goes on arriving during a stall as it does outside one."""
        if self.paces_itself:  # a loop has all its work from the start
            return self.worst_jobs()
        return sorted([*self.seen, *(job for spell in self.spells for job in self._spread(spell, chance))])

    def _ran_us(self, spell: Spell) -> float:
        return max(spell.length_us - spell.stalled_us, self.timeline.step_us)

    def _whole(self, spell: Spell) -> Job:
        ran_us = self._ran_us(spell)
        if spell in self.endless:
            return Job(spell.start_us, math.inf, self.cores, spell.start_us + spell.length_us)
        if ran_us < _STEPS_TO_TIME_A_RUN * self.timeline.step_us:
            return Job(spell.start_us, spell.work_us, max(1.0, self.cores))
        return Job(spell.start_us, spell.work_us, max(1.0, spell.work_us / ran_us))

    def _spread(self, spell: Spell, chance: random.Random) -> list[Job]:
        whole = self._whole(spell)
        if spell not in self.endless:
            whole = whole._replace(cores=min(whole.cores, max(self.pace_cores, spell.work_us / self._ran_us(spell))))
        full_cores = max(whole.cores, self.cores, 1.0)  # work that has queued up has no pauses in it
        bins = math.ceil(spell.length_us / _BIN_US)
        bin_us = min(self.trickle_cores * spell.stalled_us, spell.work_us) / bins
        trickle = [
            Job(spell.start_us + (n + 1) * spell.length_us / bins, bin_us, full_cores) for n in range(bins) if bin_us
        ]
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
        cores = whole.cores if len(parts) == 1 else full_cores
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


def infer_demand(timeline: Timeline, limit_cores: float, period_us: int, cpu_count: float) -> Demand:
    spells = find_spells(timeline, limit_cores, period_us)
    stalled = [spell for spell in spells if spell.stalled_us]
    whole = [spell for spell in spells if spell.first > 0 and spell.end < len(timeline.used_us)]
    longest_us = max([timeline.span_us / 5, *(spell.length_us for spell in whole)])
    pace_cores, cores = (min(each, cpu_count) for each in _running_cores(timeline, stalled or spells, period_us))
    free_us = timeline.span_us - sum(spell.length_us for spell in spells)
    trickle_us = sum(timeline.used_us) - sum(spell.work_us for spell in spells)
    return Demand(
        timeline=timeline,
        spells=stalled,
        seen=_as_seen(timeline, stalled, max(1.0, cores)),
        trickle_cores=trickle_us / free_us if free_us else 0.0,
        pace_cores=pace_cores,
        cores=cores,
        endless=frozenset(spell for spell in stalled if spell.length_us > longest_us),
        typical_us=statistics.median(spell.work_us for spell in whole) if whole else 0.0,
        arrivals_per_us=_arrival_rate(spells, timeline.step_us),
        paces_itself=_rests_evenly(stalled, timeline.step_us),
    )


def _as_seen(timeline: Timeline, stalled: list[Spell], cores: float) -> list[Job]:
    """All other use, in bins that are short beside a period."""
    hidden = {index for spell in stalled for index in range(spell.first, spell.end)}
    indexes = (index for index, used_us in enumerate(timeline.used_us) if used_us and index not in hidden)
    jobs = []
    for _, group in groupby(indexes, lambda index: timeline.edges_us[index] // _BIN_US):
        first, *rest = group
        work_us = timeline.used_us[first] + sum(timeline.used_us[index] for index in rest)
        jobs.append(
            Job(timeline.edges_us[first], work_us, max(cores, work_us / max(_BIN_US, timeline.length_us(first))))
        )
    return jobs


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


def _gaps_us(spells: list[Spell]) -> list[int]:
    return [after.start_us - before.start_us - before.length_us for before, after in pairwise(spells)]


def _rests_evenly(spells: list[Spell], step_us: float) -> bool:
    """On a timer a longer spell leaves a shorter gap. In a loop of work and sleep the gap owes nothing to the spell.

    Where all spells are alike the two look the same, and the loop is the safer guess.
    """
    if len(spells) <= _LEAST_LOOPS:
        return False
    whole = spells[1:]  # the first may have begun before the capture
    cycle_spread_us = statistics.stdev(after.start_us - before.start_us for before, after in pairwise(whole))
    gaps_us = _gaps_us(spells)
    usual_us = statistics.median(gaps_us)
    if usual_us < _STEPS_TO_TIME_A_RUN * step_us:
        return False
    if sum(abs(gap_us - usual_us) <= _UNEVEN_STEPS * step_us for gap_us in gaps_us) >= _MOST_GAPS_SHARE * len(gaps_us):
        return True
    # Random arrivals owe nothing to the spell either, but their gaps vary by as much as their mean.
    return statistics.stdev(gaps_us) < min(_EVEN_FACTOR * cycle_spread_us, usual_us / 3)


def _arrival_rate(spells: list[Spell], step_us: float) -> float:
    """Random arrivals leave many short gaps between spells, and a timer leaves none."""
    gaps_us = _gaps_us(spells)
    if len(gaps_us) < _LEAST_GAPS:
        return 0.0
    mean_us = statistics.fmean(gaps_us)
    if sum(gap_us <= mean_us / 2 + step_us / 2 for gap_us in gaps_us) < _SHORT_GAPS_SHARE * len(gaps_us):
        return 0.0
    return 1 / max(mean_us - step_us, step_us / 2)  # a gap of less than one step is never seen
