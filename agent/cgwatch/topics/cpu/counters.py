"""What history keeps of each container's CPU."""

from cgwatch.model.counter import Counter
from cgwatch.model.curve import Curve
from cgwatch.model.report import Row


def _seconds(time_us: int | None) -> float | None:
    return None if time_us is None else time_us / 1e6


def _used_s(row: Row) -> float | None:
    return _seconds(row.sample.cpu_usage_us)


def _period_s(row: Row) -> float | None:
    return _seconds(row.sample.cpu_period_us)


COUNTERS = (
    Counter("cpu_used_s", "total", _used_s, ranks_neighbours=True),
    Counter("cpu_peak_cores", "peak_rate", _used_s),
    Counter("cpu_stalled_s", "total"),  # wall time in which none of the container could run
    Counter("cpu_throttled_s", "total", lambda row: _seconds(row.sample.throttled_us)),  # summed over CPUs
    # The length of the periods in which its own quota ran out, and of all those in which it ran.
    Counter("cpu_throttled_periods_s", "total", lambda row: row.sample.nr_throttled, weight=_period_s),
    Counter("cpu_periods_s", "total", lambda row: row.sample.nr_periods, weight=_period_s),
    Counter("cpu_limit_millicores", "last", lambda row: row.cpu_limit_cores and row.cpu_limit_cores * 1000),
    Counter("cpu_request_millicores", "last", lambda row: row.resources.cpu_request_millicores),
)
USE = Curve(
    "cpu_used_s",
    "CPU use",
    "cores",
    column="CPU use",
    limit_counter="cpu_limit_millicores",
    limit_title="CPU limit",
    limit_divisor=1000,
)
