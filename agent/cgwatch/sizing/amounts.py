"""Round numbers, and which changes are worth a rollout."""

import math
from typing import NamedTuple

MIB = 1 << 20
_CPU_STEPS = ((100, 5), (500, 10), (1000, 25), (2000, 50), (5000, 100), (10_000, 250), (math.inf, 500))
_LEAST_MILLICORES = 10
_LEAST_BYTES = 16 * MIB
_LEAST_RAISE_SHARE = 0.1
_LEAST_CUT_SHARE = 0.25


class Verdict(NamedTuple):
    """What to do about one resource, in millicores or bytes. None leaves a value alone; an infinite limit goes."""

    request: int | None = None
    limit: float | None = None
    reason: str = ""
    harmed: bool = False  # at the values that it has now


def round_millicores(millicores: float) -> int:
    """To the nearest 85m, 240m, 725m or 1250m."""
    step = next(step for below, step in _CPU_STEPS if millicores < below)
    return max(_LEAST_MILLICORES, round(millicores / step) * step)


def round_up_cpu_limit(millicores: float) -> int:
    step = 50 if millicores < 500 else 100 if millicores < 2000 else 500
    return math.ceil(round(millicores) / step) * step


def round_up_bytes(size_bytes: float) -> int:
    """To 16 steps between one power of two and the next, as in 256Mi, 272Mi and 288Mi, but 4Mi at least."""
    size_bytes = max(size_bytes, _LEAST_BYTES)
    step = max(4 * MIB, 1 << (int(size_bytes).bit_length() - 5))
    return math.ceil(size_bytes / step) * step


def worthwhile(resource: str, current: int | None, wanted: int, may_lower: bool = True) -> int | None:
    """`wanted`, or None if it is too close to `current`. A cut must be larger than a raise, since it only saves."""
    if not current:
        return wanted
    least = _LEAST_MILLICORES if resource == "cpu" else _LEAST_BYTES
    if wanted - current >= max(least, current * _LEAST_RAISE_SHARE):
        return wanted
    return wanted if may_lower and current - wanted >= max(2 * least, current * _LEAST_CUT_SHARE) else None
