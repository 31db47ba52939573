"""The needs that a live look and a long history must work out alike: after throttling, a kill, or growth."""

import math

from cgwatch.model.need import Need
from cgwatch.recommend.growth import Growth
from cgwatch.recommend.policy import LEAST_RAISE, target_share

SATURATED_SHARE = 0.8  # from this use of its CPU limit, on average, the limit is too low and spikes are not to blame
ROUNDING_CORES = 0.01  # systemd rounds each container's quota up by as much as this
_SPIKY_POOL_FACTOR = 4  # at a low average, only parallelism this far above the limit blames the pool
_AFTER_HARM = 1.5  # times the memory limit
_AFTER_GROWTH = 2
_AFTER_START_UP = 2


def fitting_threads(limit_cores: float) -> int:
    """Return how many busy threads a CPU limit has room for."""
    return math.ceil(limit_cores - ROUNDING_CORES) or 1


def is_pool_too_large(cpus: float, limit_cores: float, is_saturated: bool, overlap_cpus: float = 0.5) -> bool:
    """Return whether a throttled container that runs on `cpus` CPUs at once needs fewer threads, not a higher limit.

    `overlap_cpus` allows for threads that take turns at a lock, which overlap a little.
    """
    fitting = fitting_threads(limit_cores)
    return cpus >= (max(fitting + overlap_cpus, 1.25 * limit_cores) if is_saturated else _SPIKY_POOL_FACTOR * fitting)


def after_throttling(
    cause: str,
    limit_cores: float,
    cpus: float,
    throttled_periods_share: float,
    span_s: float,
    asked: float | None = None,
) -> Need:
    """Return the CPU limit for a container that runs on `cpus` CPUs until its quota is spent. `asked` is `--target`.

    `throttled_periods_share` is the share of wall time that lies in throttled periods. The container is stalled for
    1 - limit / cpus of each, so at a limit of `cpus` it is not stalled at all.
    """
    cpus = round(cpus) if abs(cpus - round(cpus)) < 0.2 else cpus
    stall_share = throttled_periods_share * max(0.0, 1 - limit_cores / max(cpus, limit_cores))
    left_share = target_share("cpu-limit", stall_share, asked) / max(throttled_periods_share, 1e-9)
    least_cores, cores = LEAST_RAISE * limit_cores, LEAST_RAISE * cpus * (1 - left_share)
    cores = cpus if LEAST_RAISE * cores >= cpus else cores  # so little more ends the stall altogether
    return Need(
        field="cpu-limit",
        at_least=1000 * max(least_cores, cores),
        at_most=1000 * max(least_cores, cpus),
        cause=cause,
        span_s=span_s,
        is_harmed=True,
    )


def after_memory_harm(cause: str, limit_bytes: float, span_s: float, at_least_bytes: float = 0.0) -> Need:
    """Return the memory limit after a kill or a stall at `limit_bytes`. The limit hides how much more it wanted."""
    at_least = max(at_least_bytes, _AFTER_HARM * limit_bytes)
    return Need(field="memory-limit", at_least=at_least, cause=cause, span_s=span_s, is_harmed=True)


def after_start_up_kill(limit_bytes: float, span_s: float, at_least_bytes: float = 0.0) -> Need:
    """Return the memory limit after a kill at start-up, when the container may have been far from what it needs."""
    return after_memory_harm("start-up", limit_bytes, span_s, max(at_least_bytes, _AFTER_START_UP * limit_bytes))


def room_for_spike(limit_bytes: float, before_bytes: float) -> float:
    """Return the memory limit that holds twice the rise which fitted between `before_bytes` and a fatal limit."""
    return 2 * limit_bytes - before_bytes


def after_growth(limit_bytes: float, growth: Growth) -> Need:
    """Return the memory limit for a container that has grown, or will soon grow, into `limit_bytes`."""
    return Need(
        field="memory-limit",
        at_least=_AFTER_GROWTH * limit_bytes,
        cause="leak" if growth.is_leak else "growth",
        span_s=growth.span_s,
        is_harmed=True,
        growth_bytes_per_s=growth.per_s,
    )
