"""Whether a container's history is long enough to go by, and whether it has holes in which a peak could hide."""

from collections import defaultdict
from statistics import fmean, median

from cgwatch.model.long_history import DAY_S, ContainerHistory, Grid
from cgwatch.model.text import format_duration

_LEAST_RUNS = 3
_LEAST_STEPS = 4
_LEAST_SHARE_OF_SPAN = 0.9
_LEAST_SHARE_OF_A_TIME_OF_DAY = 0.95


def observed_s(history: ContainerHistory, grid: Grid, resource: str) -> dict[int, float]:
    """Return how long the resource was sampled in each window, by its age. Replicas that follow each other add up."""
    longest_s: dict[tuple[int, bool, bool], float] = defaultdict(float)
    for replica in history.replicas.values():
        own = {
            age: time_s for age, each in replica.windows.items() if (time_s := getattr(each, f"{resource}_observed_s"))
        }
        for age, time_s in own.items():
            key = age, age + 1 not in own, age - 1 not in own  # whether it began, and whether it ended, in this window
            longest_s[key] = longest_s[key] + time_s if key[1] and key[2] else max(longest_s[key], time_s)
    total_s: dict[int, float] = defaultdict(float)
    for (age, _, _), time_s in longest_s.items():
        total_s[age] = min(grid.window_s, total_s[age] + time_s)
    return total_s


def shortfall(observed: dict[int, float], grid: Grid, is_cron_job: bool, min_history_s: float | None) -> str:
    """Return why there is too little history for advice, or "". By default it takes a day, or half of a short span."""
    if not observed:
        return "no history"
    total_s, least_s = sum(observed.values()), _LEAST_STEPS * grid.step_s
    needed_s = max(least_s, min(DAY_S, grid.span_s / 2) if min_history_s is None else min_history_s)
    if is_cron_job:  # it runs for a small part of the time
        spread_s = (max(observed) - min(observed) + 1) * grid.window_s
        is_enough = len(observed) >= _LEAST_RUNS and spread_s >= needed_s and total_s >= least_s
        return "" if is_enough or total_s >= needed_s else "too little history: too few runs"
    if (silent_s := min(observed) * grid.window_s) >= min(DAY_S, grid.span_s / 2):
        return f"no history of the last {format_duration(silent_s)}"
    if total_s < needed_s:
        return f"too little history: {format_duration(total_s)} of {format_duration(needed_s)}"
    return ""


def gaps_s(observed: dict[int, float], grid: Grid, first_age: int) -> float:
    """Return the time without samples since the window `first_age`, in which the container began; 0 if it is minor.

    It is minor while it is under a tenth of that time, and does not fall on the same time of most days.
    """
    shares = [min(1.0, (observed.get(age, 0) + grid.step_s) / grid.window_s) for age in range(first_age)]
    windows_a_day = DAY_S // grid.window_s
    usual = [median(own) for start in range(windows_a_day) if len(own := shares[start::windows_a_day]) > 1]
    if fmean(shares or [1]) >= _LEAST_SHARE_OF_SPAN and min(usual, default=1) >= _LEAST_SHARE_OF_A_TIME_OF_DAY:
        return 0.0
    return sum(grid.window_s - observed.get(age, 0) for age in range(first_age))
