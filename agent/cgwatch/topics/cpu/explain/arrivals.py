"""Requests that arrive at random: their rate and sizes, told from runs, and a run taken apart into them.

A run is then the busy period of a queue. Whether it was many small requests or one large one decides how it fares
under a higher limit, and a stall hides which. So the mix of sizes is taken that makes all the runs most likely.
"""

import math
import random
import statistics
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from typing import NamedTuple

from cgwatch.topics.cpu.explain.busy_runs import BusyRun, gaps_between
from cgwatch.topics.cpu.explain.timeline import CpuIntervals

_LEAST_GAPS = 4
_SHORT_GAPS_SHARE = 0.15  # 0.39 is to be expected of random arrivals
_MOST_SPELLS = 300  # to fit to; more would only take longer
_LARGE_SPREAD = 0.25
_SWEEPS = 10


class Mix(NamedTuple):
    """The sizes of requests, in units of an ordinary one."""

    spread: float  # the variance of the ordinary ones
    large_size: float = 1.0
    large_work_share: float = 0.0

    @property
    def large_per_ordinary(self) -> float:
        return self.large_work_share / (1 - self.large_work_share) / self.large_size

    @property
    def mean_size(self) -> float:
        return (1 + self.large_per_ordinary * self.large_size) / (1 + self.large_per_ordinary)


_MIXES = (
    *map(Mix, (0.02, 0.06, 0.25, 0.5, 1.0, 2.0, 4.0)),
    *map(Mix._make, product((0.04, 0.25, 1.0), (8, 24, 72), (0.25, 0.5, 0.75))),
)


class _Reading(NamedTuple):
    """So many requests may have made a run."""

    log_likelihood: float
    ordinary: int
    large: int


class Arrivals(NamedTuple):
    per_us: float
    mean_us: float  # of CPU for one request
    mix: Mix

    def sizes_us(self, run: BusyRun, work_us: float, chance: random.Random) -> list[float]:
        """Requests that may have made this run."""
        readings = list(self._readings(run))
        best = max(readings).log_likelihood
        (reading,) = chance.choices(readings, [math.exp(each.log_likelihood - best) for each in readings])
        sizes = [_vary(1.0, self.mix.spread, chance) for _ in range(reading.ordinary)]
        sizes += [_vary(self.mix.large_size, _LARGE_SPREAD, chance) for _ in range(reading.large)]
        chance.shuffle(sizes)
        unit_us = work_us / sum(sizes)
        return [size * unit_us for size in sizes]

    def log_likelihood(self, run: BusyRun) -> float:
        logs = [reading.log_likelihood for reading in self._readings(run)]
        best = max(logs)
        return best + math.log(sum(math.exp(each - best) for each in logs))

    def _readings(self, run: BusyRun) -> Iterator[_Reading]:
        """So many arrive in its time (Poisson), and add up to its work (inverse Gaussian)."""
        mix, unit_us = self.mix, self.mean_us / self.mix.mean_size
        work = run.work_us / unit_us
        ordinary_due = self.per_us * run.length_us / (1 + mix.large_per_ordinary)
        large_due = ordinary_due * mix.large_per_ordinary
        for large in range(math.ceil(work / mix.large_size) + 1 if large_due else 1):
            large_work, large_variance = large * mix.large_size, large * mix.large_size**2 * _LARGE_SPREAD
            left = max(1.0, work - large_work)
            counts = _counts_between(ordinary_due, left, left * mix.spread + large_variance, least=0 if large else 1)
            common = _log_poisson(large, large_due) + math.log(counts.step / unit_us)
            for count in counts:
                fits = _log_inverse_gaussian(work, count + large_work, count * mix.spread + large_variance)
                yield _Reading(common + _log_poisson(count, ordinary_due) + fits, count, large)


def _counts_between(by_time: float, by_work: float, work_variance: float, least: int) -> range:
    """The few counts that are worth a look, given what a run's length and its work each suggest."""
    variance = 1 / (1 / by_time + 1 / work_variance)
    middle, deviation = variance * (1 + by_work / work_variance), math.sqrt(variance)
    first = max(least, math.floor(middle - 3 * deviation))
    return range(first, max(first, math.ceil(middle + 3 * deviation)) + 1, max(1, int(deviation)))


def _log_poisson(count: int, mean: float) -> float:
    return (count * math.log(mean) if count else 0.0) - mean - math.lgamma(count + 1)


def _log_inverse_gaussian(value: float, mean: float, variance: float) -> float:
    """Less a constant."""
    return (math.log((mean / value) ** 3 / variance) - mean * (value - mean) ** 2 / (variance * value)) / 2


def _vary(size: float, spread: float, chance: random.Random) -> float:
    log_variance = math.log(1 + spread)
    return size * chance.lognormvariate(-log_variance / 2, math.sqrt(log_variance))


def fit_arrivals(runs: list[BusyRun], step_us: float) -> Arrivals | None:
    """Random arrivals leave many short gaps between runs. None for work on a timer, which leaves none."""
    gaps_us = gaps_between(runs)
    if len(gaps_us) < _LEAST_GAPS:
        return None
    gap_us = statistics.fmean(gaps_us)
    if sum(each_us <= gap_us / 2 + step_us / 2 for each_us in gaps_us) < _SHORT_GAPS_SHARE * len(gaps_us):
        return None
    per_us = 1 / max(gap_us - step_us, step_us / 2)  # a gap of less than one step is never seen
    cores = sum(run.work_us for run in runs) / (sum(run.length_us for run in runs) + len(runs) * gap_us)
    candidates = (Arrivals(per_us, cores / per_us, mix) for mix in _MIXES)
    return max(candidates, key=lambda each: sum(map(each.log_likelihood, runs[:_MOST_SPELLS])))


def arrive(
    timeline: CpuIntervals, run: BusyRun, sizes_us: Sequence[float], chance: random.Random
) -> list[tuple[float, float]]:
    """When requests of these sizes may have arrived, as (time, work): at random, but none later than it ran."""
    shares, sizes_us = _queue(sizes_us, chance)
    done_us = list(accumulate(timeline.used_us[run.first : run.end]))
    turns = [run.first + bisect_left(done_us, ahead_us) for ahead_us in accumulate(sizes_us[:-1], initial=0.0)]
    latest_us = [timeline.edges_us[index] for index in turns]
    times_us = [min(run.start_us + share * run.length_us, at) for share, at in zip(shares, latest_us, strict=True)]
    # Until the first stall, when a request ran is as good as when it came.
    first_stall = next(index for index in range(run.first, run.end) if timeline.stalled_us[index])
    seen = max(1, bisect_left(turns, first_stall))
    times_us = sorted([*latest_us[:seen], *(max(at_us, latest_us[seen - 1]) for at_us in times_us[seen:]), math.inf])
    for _, index in product(range(_SWEEPS), range(seen, len(sizes_us))):  # spreads those that were cut to the latest
        times_us[index] = chance.uniform(times_us[index - 1], min(times_us[index + 1], latest_us[index]))
    return list(zip(times_us, sizes_us, strict=False))


def _queue(sizes_us: Sequence[float], chance: random.Random) -> tuple[list[float], list[float]]:
    """Random shares of a run, and the sizes in their order, such that each came before those ahead of it were done.

    Of random points on a circle, exactly one is a start from which that holds (the cycle lemma).
    """
    points, total_us = sorted(chance.random() for _ in sizes_us), sum(sizes_us)
    leads = [point - ahead_us / total_us for point, ahead_us in zip(points, accumulate([0.0, *sizes_us]), strict=False)]
    start = leads.index(max(leads))
    order = [*range(start, len(points)), *range(start)]
    return [(points[index] - points[start]) % 1 for index in order], [sizes_us[index] for index in order]
