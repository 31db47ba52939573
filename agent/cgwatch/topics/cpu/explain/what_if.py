"""The what-if table: a ladder of limits, each without and with burst, and the smallest that meets a target."""

import math
from collections.abc import Callable

from cgwatch.model.explanation import WhatIf
from cgwatch.topics.cpu.explain.measurement import Measurement
from cgwatch.topics.cpu.explain.replay import STEP_MILLICORES

FULL_BURST_PERCENT = 100  # the most that the kernel allows
HARMLESS_SHARE = 0.01
_LOOSEST_TARGET_SHARE = 0.05
_TARGET_OF_PRESENT = 1 / 8
_HEADROOM = 1.1  # a spike that only just fits today stalls for a whole period tomorrow
_CURED_OF_PRESENT = 1 / 5
_MOST_ABOVE_CURE = 1.3
_WORTH_LOWERING = 0.8
_RUNGS = 4


def what_if(
    measured: Measurement, target_share: float | None, most_millicores: int | None = None, may_lower: bool = False
) -> WhatIf:
    """`most_millicores` is where other limits take over: the containers' own, when it is the pod's that varies."""
    replay, stall, present = measured.replay, measured.timeline.stall, measured.limit_millicores
    worthwhile = None
    if target_share is None:
        worthwhile = _most_worthwhile_millicores(measured)
        target_share = _default_target(measured, worthwhile)
    bursts = sorted({0, measured.burst_percent} | ({FULL_BURST_PERCENT} if measured.burst_us is not None else set()))
    smallest = {burst: replay.smallest_limit_millicores(target_share, burst) for burst in bursts}
    advised = None
    if present and (enough := smallest[measured.burst_percent]):
        roomy = min(filter(None, (_neat(enough * _HEADROOM), replay.ample_millicores, most_millicores, worthwhile)))
        if stall > target_share:
            # A stall at a limit that its demand cannot reach is accounting error, which headroom cures.
            advised = max(roomy, _neat(present * _HEADROOM))
        elif may_lower and stall < HARMLESS_SHARE and roomy <= _WORTH_LOWERING * present:
            advised = roomy
    ladder = _ladder(present, smallest[0] or replay.ample_millicores) | {advised or 0}
    return WhatIf(
        level="pod" if measured.of_pod else "container",
        limit_millicores=present,
        target_share=target_share,
        demand_hidden=replay.demand.hidden,
        smallest_limit_millicores=smallest[0],
        smallest_limit_with_burst_millicores=smallest.get(FULL_BURST_PERCENT),
        advised_limit_millicores=advised,
        forecasts=[replay.forecast(limit, burst) for limit in sorted(ladder - {0}) for burst in bursts],
    )


def _most_worthwhile_millicores(measured: Measurement) -> int | None:
    """A little above the smallest limit that cures. Where the stall falls slowly, more costs much and gains little."""
    stall = measured.timeline.stall
    if stall < HARMLESS_SHARE:
        return None
    curing = measured.replay.smallest_limit_millicores(stall * _CURED_OF_PRESENT, measured.burst_percent)
    return curing and max(_neat(curing * _HEADROOM), _neat(curing * _MOST_ABOVE_CURE, math.floor))


def _default_target(measured: Measurement, worthwhile_millicores: int | None) -> float:
    stall = measured.timeline.stall
    if stall < HARMLESS_SHARE:
        return HARMLESS_SHARE
    target = round(min(_LOOSEST_TARGET_SHARE, stall * _TARGET_OF_PRESENT), 3)
    if worthwhile_millicores is None:
        return target
    left = measured.replay.forecast(worthwhile_millicores, measured.burst_percent).stall_share
    return max(target, math.ceil(1000 * left + 0.05) / 1000)  # above it, though the forecast is rounded


def _ladder(present: int | None, smallest: int) -> set[int]:
    low = present if present and present < smallest else smallest // 2
    first = 1 if low == present else 0
    between = {_neat(low + (smallest - low) * rung / _RUNGS) for rung in range(first, _RUNGS)}
    return {limit for limit in between if limit < smallest} | {smallest, present or 0}


def _neat(millicores: float, rounding: Callable[[float], int] = math.ceil) -> int:
    step = STEP_MILLICORES if millicores <= 1000 else 100
    return rounding(round(millicores / step, 6)) * step
