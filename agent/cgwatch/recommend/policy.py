"""The choices that are the same in every command: the stall to aim for, round numbers, and the size of a step."""

import math

from cgwatch.model.diagnosis import MINOR_SHARE
from cgwatch.model.field import Field, resource_of

MIB = 1 << 20
LEAST_RAISE = 1.1  # times the present value
LEAST_CUT = 0.75  # a cut only saves money, so it must be larger than a raise to be worth a rollout
DEEPEST_CUT = 0.5
LEAST_AMOUNT = {"cpu": 10, "memory": 16 * MIB}
_LOOSEST_TARGET_SHARE = 0.05
_CPU_STEPS = ((100, 5), (500, 10), (1000, 25), (2000, 50), (5000, 100), (10_000, 250), (math.inf, 500))


def target_share(field: Field, stall_share: float, asked_share: float | None = None) -> float:
    """Return the most stall, as a share of wall time, that a new value may leave. `asked_share` is `--target`.

    The default for a CPU request has no upper bound, because on a busy node every container waits a little.
    """
    if asked_share is not None:
        return asked_share
    fifth = max(MINOR_SHARE, stall_share / 5)
    return fifth if field == "cpu-request" else min(fifth, _LOOSEST_TARGET_SHARE)


def round_up(field: Field, amount: float) -> int:
    """Round millicores or bytes up to a figure such as 85m, 240m or 1250m; or 256Mi, 272Mi or 288Mi."""
    whole = max(round(amount), LEAST_AMOUNT[resource_of(field)])
    step = rounding_step(field, whole)
    return math.ceil(whole / step) * step


def rounding_step(field: Field, amount: float) -> int:
    """Return the distance between the round figures near this amount."""
    if resource_of(field) == "cpu":
        return next(step for below, step in _CPU_STEPS if amount < below)
    return max(4 * MIB, 1 << max(0, round(amount).bit_length() - 5))


def is_worthwhile(field: Field, present: int, value: int) -> bool:
    """Return whether a container that suffers no harm should be changed from `present` to `value`."""
    least = LEAST_AMOUNT[resource_of(field)]
    return value >= max(present + least, present * LEAST_RAISE) or value <= min(
        present - 2 * least, present * LEAST_CUT
    )
