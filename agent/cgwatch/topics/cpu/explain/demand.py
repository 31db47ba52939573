"""What a container asked for, told from what it was given.

Outside stalls, use is demand. A busy run that was stalled hides when its work arrived: all at its start, which is
the worst case, or in part while it waited. A run that never ends also hides how much there was.
"""

import math
import random
import statistics
from bisect import bisect_left
from itertools import accumulate, groupby, pairwise

from msgspec import Struct

from cgwatch.topics.cpu.explain.arrivals import Arrivals, arrive, fit_arrivals
from cgwatch.topics.cpu.explain.bandwidth import WorkItem
from cgwatch.topics.cpu.explain.busy_runs import BusyRun, find_busy_runs, gaps_between
from cgwatch.topics.cpu.explain.timeline import CpuIntervals

_BIN_US = 20_000
_STEPS_TO_TIME_A_RUN = 10
_ALIKE_FACTOR = 1.5
_LEAST_LOOPS = 3
_UNEVEN_STEPS = 2  # less is the error of sampling
_MOST_GAPS_SHARE = 0.75
_EVEN_FACTOR = 0.8
_TIMING_ERROR = 0.06
_LOST_TO_NEIGHBOURS = 0.35


class Demand(Struct, frozen=True):
    timeline: CpuIntervals
    runs: list[BusyRun]  # those that were stalled
    seen: list[WorkItem]  # all other use
    trickle_cores: float  # the light use between runs
    pace_cores: float  # how fast it ran between stalls
    cores: float  # the same, had neighbours not slowed it
    cpu_count: float  # which no work can outrun, whatever the error of sampling suggests
    endless: frozenset[BusyRun]  # long, and cut by an end of the capture
    typical_us: float  # the work of a run
    arrivals: Arrivals | None  # None for work on a timer
    rests_evenly: bool  # for a set time after each run

    @property
    def pauses(self) -> bool:
        """It is throttled in every period, and yet pauses between stalls: its rests are too short to end a run."""
        return self.cores < 1 and any(run.length_us == self.timeline.span_us for run in self.runs)

    @property
    def paces_itself(self) -> bool:
        """Whether it looks like a work/sleep loop, which uses more CPU under a higher limit."""
        return self.rests_evenly or self.pauses

    @property
    def hidden(self) -> bool:
        """Whether work was still waiting as the capture ended, so that its size is unknown."""
        return bool(self.endless)

    def worst_jobs(self) -> list[WorkItem]:
        """Each run's work arrives at its start."""
        if self.pauses:
            return self._without_stalls(_as_seen(self.timeline, [], 1.0, self.cpu_count))
        jobs = sorted([*self.seen, *(self._whole(run) for run in self.runs)])
        return self._without_stalls(jobs) if self.paces_itself else jobs

    def likely_jobs(self, chance: random.Random) -> list[WorkItem]:
        """Work goes on arriving during a stall as it does outside one."""
        if self.paces_itself:  # a loop has all its work from the start
            return self.worst_jobs()
        return sorted([*self.seen, *(job for run in self.runs for job in self._spread(run, chance))])

    def _without_stalls(self, jobs: list[WorkItem]) -> list[WorkItem]:
        """A loop's jobs by its own clock, which stands still in a stall."""
        edges_us, lost_us = self.timeline.edges_us, [0.0, *accumulate(self.timeline.stalled_us)]

        def own_us(at_us: float) -> float:
            return at_us - lost_us[min(bisect_left(edges_us, at_us), len(edges_us) - 1)]

        return [job._replace(start_us=own_us(job.start_us), until_us=own_us(job.until_us)) for job in jobs]

    def _ran_us(self, run: BusyRun) -> float:
        return max(run.length_us - run.stalled_us, self.timeline.step_us)

    def _whole(self, run: BusyRun) -> WorkItem:
        ran_us = self._ran_us(run)
        if run in self.endless:
            return WorkItem(run.start_us, math.inf, self.cores, run.start_us + run.length_us)
        if ran_us < _STEPS_TO_TIME_A_RUN * self.timeline.step_us:
            return WorkItem(run.start_us, run.work_us, max(1.0, self.cores))
        return WorkItem(run.start_us, run.work_us, max(1.0, min(run.work_us / ran_us, self.cpu_count)))

    def _spread(self, run: BusyRun, chance: random.Random) -> list[WorkItem]:
        whole = self._whole(run)
        if run in self.endless and not self._may_be_ordinary(run):
            return [whole]
        if run not in self.endless:
            whole = whole._replace(cores=min(whole.cores, max(self.pace_cores, run.work_us / self._ran_us(run))))
        full_cores = max(whole.cores, self.cores, 1.0)  # work that has queued up has no pauses in it
        bins = math.ceil(run.length_us / _BIN_US)
        bin_us = min(self.trickle_cores * run.stalled_us, run.work_us) / bins
        trickle = [
            WorkItem(run.start_us + (n + 1) * run.length_us / bins, bin_us, full_cores) for n in range(bins) if bin_us
        ]
        work_us = run.work_us - bins * bin_us
        sizes_us = self.arrivals.sizes_us(run, work_us, chance) if self.arrivals and work_us > 0 else [work_us]
        if len(sizes_us) == 1:
            return [WorkItem(run.start_us, work_us, whole.cores), *trickle]
        return [WorkItem(*each, full_cores) for each in arrive(self.timeline, run, sizes_us, chance)] + trickle

    def _may_be_ordinary(self, run: BusyRun) -> bool:
        """Whether the work that it has done so far is no more than would have arrived anyway."""
        if self.arrivals is None:
            return run.work_us < _ALIKE_FACTOR * self.typical_us
        expected = self.arrivals.per_us * run.length_us
        return run.work_us / self.arrivals.mean_us - 1 <= expected + 2 * math.sqrt(expected)


def infer_demand(timeline: CpuIntervals, limit_cores: float, period_us: int, cpu_count: float) -> Demand:
    runs = find_busy_runs(timeline, limit_cores, period_us)
    stalled = [run for run in runs if run.stalled_us]
    whole = [run for run in runs if run.first > 0 and run.end < len(timeline.used_us)]
    longest_us = max([timeline.span_us / 5, *(run.length_us for run in whole)])
    # Far under its limit, what stands out as a run is only where two scheduler ticks fell into one sample.
    timed = stalled or find_busy_runs(timeline, math.inf, period_us)
    pace_cores, cores = (min(each, cpu_count) for each in _running_cores(timeline, timed, period_us))
    free_us = timeline.span_us - sum(run.length_us for run in runs)
    trickle_us = sum(timeline.used_us) - sum(run.work_us for run in runs)
    return Demand(
        timeline=timeline,
        runs=stalled,
        seen=_as_seen(timeline, stalled, max(1.0, cores), cpu_count),
        trickle_cores=trickle_us / free_us if free_us else 0.0,
        pace_cores=pace_cores,
        cores=cores,
        cpu_count=cpu_count,
        endless=frozenset(run for run in stalled if run.length_us > longest_us),
        typical_us=statistics.median(run.work_us for run in whole) if whole else 0.0,
        arrivals=fit_arrivals(runs, timeline.step_us),
        rests_evenly=_rests_evenly(_like_the_stalled(runs, stalled), timeline.step_us),
    )


def _as_seen(timeline: CpuIntervals, stalled: list[BusyRun], cores: float, cpu_count: float) -> list[WorkItem]:
    """Return the CPU use outside the stalled runs as work items, in bins much shorter than a CFS period."""
    hidden = {index for run in stalled for index in range(run.first, run.end)}
    indexes = (index for index, used_us in enumerate(timeline.used_us) if used_us and index not in hidden)
    jobs = []
    for _, group in groupby(indexes, lambda index: timeline.edges_us[index] // _BIN_US):
        members = list(group)
        start_us, work_us = timeline.edges_us[members[0]], sum(timeline.used_us[index] for index in members)
        length_us = max(_BIN_US, timeline.edges_us[members[-1] + 1] - start_us)  # a late sample makes a long one
        jobs.append(WorkItem(start_us, work_us, max(cores, min(work_us / length_us, cpu_count))))
    return jobs


def _running_cores(timeline: CpuIntervals, runs: list[BusyRun], period_us: int) -> tuple[float, float]:
    """As measured, and in whole CPUs where it is near that."""
    stalled_us = sum(run.stalled_us for run in runs)
    ran_us = sum(run.length_us for run in runs) - stalled_us
    throttled_cpus = sum(run.throttled_us for run in runs) / stalled_us if stalled_us else 0.0
    stalls = min(timeline.throttled_periods, timeline.span_us / period_us)
    if ran_us <= (2 * timeline.step_us * stalls if stalled_us else 0):
        cores = max(1.0, throttled_cpus)  # the quota is gone within two samples, too soon to time
    else:
        # A run's two ends lie, on average, in the middle of their intervals.
        cores = sum(run.work_us for run in runs) / max(ran_us - timeline.step_us * len(runs), ran_us / 2)
    if abs(cores - round(cores)) < _TIMING_ERROR * cores:
        return round(cores), round(cores)
    # Neighbours take a little of each CPU that it runs on, and may not tomorrow.
    whole = math.ceil(cores)
    slowed = cores >= (1 - _LOST_TO_NEIGHBOURS) * whole and round(throttled_cpus) >= whole
    return cores, whole if slowed else cores


def _like_the_stalled(runs: list[BusyRun], stalled: list[BusyRun]) -> list[BusyRun]:
    """Return the throttled runs, and the others with at least half their median work."""
    least_us = statistics.median(run.work_us for run in stalled) / 2 if stalled else math.inf
    return [run for run in runs if run.stalled_us or run.work_us >= least_us]


def _rests_evenly(runs: list[BusyRun], step_us: float) -> bool:
    """On a timer a longer run leaves a shorter gap. In a loop of work and sleep the gap owes nothing to the run.

    Where all runs are alike the two look the same, and the loop is the safer guess.
    """
    if len(runs) <= _LEAST_LOOPS:
        return False
    whole = runs[1:]  # the first may have begun before the capture
    cycle_spread_us = statistics.stdev(after.start_us - before.start_us for before, after in pairwise(whole))
    gaps_us = gaps_between(runs)
    usual_us = statistics.median(gaps_us)
    if usual_us < _STEPS_TO_TIME_A_RUN * step_us:
        return False
    if sum(abs(gap_us - usual_us) <= _UNEVEN_STEPS * step_us for gap_us in gaps_us) >= _MOST_GAPS_SHARE * len(gaps_us):
        return True
    # Random arrivals owe nothing to the run either, but their gaps vary by as much as their mean.
    return statistics.stdev(gaps_us) < min(_EVEN_FACTOR * cycle_spread_us, usual_us / 3)
