"""The what-if table: a ladder of limits, each without and with burst, and the smallest that meets a target."""

from msgspec import Struct

from cgwatch.explain.measurement import Measurement
from cgwatch.explain.replay import STEP_MILLICORES, Forecast, round_up

FULL_BURST_PERCENT = 100  # the most that the kernel allows
HARMLESS_SHARE = 0.01
_LOOSEST_TARGET_SHARE = 0.05
_TARGET_OF_PRESENT = 1 / 8
_HEADROOM = 1.1  # a spike that only just fits today stalls for a whole period tomorrow
_RUNGS = 4


class WhatIf(Struct, frozen=True):
    level: str  # whose limit varies: "container" or "pod"
    limit_millicores: int | None  # the present one
    target_share: float
    demand_hidden: bool  # work was always waiting, so forecasts are upper bounds
    smallest_limit_millicores: int | None
    smallest_limit_with_burst_millicores: int | None
    advised_limit_millicores: int | None  # None if the present one meets the target, or none does
    forecasts: list[Forecast]


def what_if(measured: Measurement, target_share: float | None, most_millicores: int | None = None) -> WhatIf:
    """`most_millicores` is where other limits take over: the containers' own, when it is the pod's that varies."""
    replay, stall, present = measured.replay, measured.timeline.stall, measured.limit_millicores
    if target_share is None:
        target_share = _default_target(stall)
    bursts = sorted({0, measured.burst_percent} | ({FULL_BURST_PERCENT} if measured.burst_us is not None else set()))
    smallest = {burst: replay.smallest_limit_millicores(target_share, burst) for burst in bursts}
    enough = smallest[measured.burst_percent]
    advised = None
    if present and enough and stall > target_share:
        ceiling = min(replay.ample_millicores, most_millicores or replay.ample_millicores)
        # A stall at a limit that its demand cannot reach is accounting error, which headroom cures.
        advised = max(min(_neat(enough * _HEADROOM), ceiling), _neat(present * _HEADROOM))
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


def _default_target(stall: float) -> float:
    if stall < HARMLESS_SHARE:
        return HARMLESS_SHARE
    return round(min(_LOOSEST_TARGET_SHARE, stall * _TARGET_OF_PRESENT), 3)


def _ladder(present: int | None, smallest: int) -> set[int]:
    low = present if present and present < smallest else smallest // 2
    first = 1 if low == present else 0
    between = {_neat(low + (smallest - low) * rung / _RUNGS) for rung in range(first, _RUNGS)}
    return {limit for limit in between if limit < smallest} | {smallest, present or 0}


def _neat(millicores: float) -> int:
    return round_up(millicores, STEP_MILLICORES if millicores <= 1000 else 100)
