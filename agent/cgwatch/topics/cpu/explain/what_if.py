"""The what-if table: a ladder of limits, each without and with burst, and the smallest that meets a target."""

from cgwatch.model.diagnosis import MINOR_SHARE
from cgwatch.model.explanation import WhatIf
from cgwatch.model.need import Need, Recommendation
from cgwatch.recommend.constraints import Constraints
from cgwatch.recommend.decide import recommend
from cgwatch.recommend.policy import round_up, target_share
from cgwatch.topics.cpu.explain.measurement import Measurement

FULL_BURST_PERCENT = 100  # the most that the kernel allows
_HEADROOM = 1.1  # a spike that only just fits today stalls for a whole period tomorrow
_RUNGS = 4


def what_if(
    measured: Measurement, asked_share: float | None, most_millicores: int | None = None, may_lower: bool = False
) -> tuple[WhatIf, Need | None]:
    """Return the table, and the need for another limit if there is one. `asked_share` is `--target`.

    `most_millicores` is where other limits take over: the containers' own, when it is the pod's that varies.
    """
    replay, stall, present = measured.replay, measured.timeline.stall, measured.limit_millicores
    target = round(target_share("cpu-limit", stall, asked_share), 4)
    bursts = sorted({0, measured.burst_percent} | ({FULL_BURST_PERCENT} if measured.burst_us is not None else set()))
    smallest = {burst: replay.smallest_limit_millicores(target, burst) for burst in bursts}
    need = advised = None
    is_harmed = stall > target
    if present and (enough := smallest[measured.burst_percent]) and (is_harmed or (may_lower and stall < MINOR_SHARE)):
        roomy = min(filter(None, (enough * _HEADROOM, replay.ample_millicores, most_millicores)))
        # A stall at a limit that its demand cannot reach is accounting error, which headroom cures.
        at_least = max(roomy, present * _HEADROOM) if is_harmed else min(roomy, present)
        span_s = measured.timeline.span_us / 1e6
        need = Need(field="cpu-limit", at_least=at_least, cause="replay", span_s=span_s, is_harmed=is_harmed)
        result = recommend(need, Constraints(enforced=present))
        need, advised = (need, result.value) if isinstance(result, Recommendation) else (None, None)
    ladder = _ladder(present, smallest[0] or replay.ample_millicores) | {advised or 0}
    table = WhatIf(
        level="pod" if measured.of_pod else "container",
        limit_millicores=present,
        target_share=target,
        demand_hidden=replay.demand.hidden,
        smallest_limit_millicores=smallest[0],
        smallest_limit_with_burst_millicores=smallest.get(FULL_BURST_PERCENT),
        advised_limit_millicores=advised,
        forecasts=[replay.forecast(limit, burst) for limit in sorted(ladder - {0}) for burst in bursts],
    )
    return table, need


def _ladder(present: int | None, smallest: int) -> set[int]:
    low = present if present and present < smallest else smallest // 2
    first = 1 if low == present else 0
    between = {round_up("cpu-limit", low + (smallest - low) * rung / _RUNGS) for rung in range(first, _RUNGS)}
    return {limit for limit in between if limit < smallest} | {smallest, present or 0}
