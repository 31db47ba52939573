"""From a need to the value to set, or to the reason for setting none. Every command gets its values here."""

import math
from bisect import bisect_left

from cgwatch.model.field import is_limit, resource_of
from cgwatch.model.need import Cap, Need, Recommendation, Refusal, RefusalCode
from cgwatch.recommend.constraints import Constraints
from cgwatch.recommend.policy import DEEPEST_CUT, LEAST_RAISE, is_worthwhile, round_up
from cgwatch.rules.expected import qos_class
from cgwatch.rules.resize import NEAT_STEP, request_and_limit


def recommend(need: Need, constraints: Constraints) -> Recommendation | Refusal:
    """Round the need, then hold it to the constraints. To set a first limit counts as a cut."""
    field, present = need.field, constraints.present(need.field)
    wanted, scaler = _wanted(need, constraints), constraints.scalers.get(resource_of(field))
    is_cut = wanted < present if present else is_limit(field)
    if code := _objection(need, constraints, wanted, is_cut):
        return Refusal(need=need, present=present, wanted=wanted, code=code)
    value, cap = wanted, None
    if present and wanted < DEEPEST_CUT * present:
        value = round_up(field, DEEPEST_CUT * present)
        cap = Cap("deepest-cut", "one cut takes off half at most")
    if stricter := constraints.cap_on(field, value):
        cap, allowed = stricter, _nearest_allowed(need, constraints, present, value, is_cut)
        if allowed is None:
            return Refusal(need=need, present=present, wanted=wanted, code=cap.code, cap=cap)
        value = allowed
    return Recommendation(need=need, present=present, wanted=wanted, value=value, cap=cap, scaler=scaler)


def _wanted(need: Need, constraints: Constraints) -> int:
    """Return the need as a round figure. Rounding alone never takes a request past its limit."""
    at_least, present = need.at_least, constraints.present(need.field)
    if need.is_harmed and present and at_least > present:
        at_least = max(at_least, LEAST_RAISE * present)
    exact = round(min(at_least, need.at_most or at_least))
    limit = None if is_limit(need.field) else constraints.present(request_and_limit(resource_of(need.field))[1])
    rounded = round_up(need.field, exact)
    return min(rounded, limit) if limit and exact <= limit else rounded


def _objection(need: Need, constraints: Constraints, wanted: int, is_cut: bool) -> RefusalCode | None:
    """Return why no value should be set, whatever the caps allow. Only harm overrules an autoscaler."""
    present, pod = constraints.present(need.field), constraints.pod
    scaler = constraints.scalers.get(resource_of(need.field))
    is_cure = need.is_harmed and not is_cut and wanted != present
    if present and not is_cure and not is_worthwhile(need.field, present, wanted):
        return "fits"
    if scaler and not is_cure:
        return scaler
    if not is_cut:
        return None
    if need.is_harmed:
        return "harmed"
    if need.unknown:
        return "unknown"
    if need.growth_bytes_per_s:
        return "growing"
    is_tied = pod is not None and not is_limit(need.field) and qos_class(pod) == "Guaranteed"
    return "guaranteed" if is_tied else None


def _nearest_allowed(need: Need, constraints: Constraints, present: int | None, value: int, is_cut: bool) -> int | None:
    """Return the allowed value nearest to `value`, on the way from `present`; None if that is no real change."""
    field, step = need.field, NEAT_STEP[resource_of(need.field)]
    if is_cut and present is None:  # there is no limit to start from, so look upward
        higher = (round_up(field, value * LEAST_RAISE**power) for power in range(1, 100))
        return next((each for each in higher if not constraints.cap_on(field, each)), None)
    start = present or 0
    if is_cut:
        values = range((math.ceil(start / step) - 1) * step, value, -step)
    else:
        values = range((start // step + 1) * step, min([value, *(each.value + 1 for each in constraints.most)]), step)
    if values and not constraints.cap_on(field, values[-1]):  # a rescue has no time for a search that it can skip
        count = len(values)
    else:
        count = bisect_left(values, True, key=lambda each: constraints.cap_on(field, each) is not None)
    if not count:
        return None
    if is_cut:
        found = round_up(field, values[count - 1])
        return found if found < start and is_worthwhile(field, start, found) else None
    return values[count - 1] if values[count - 1] >= round(LEAST_RAISE * start) else None
