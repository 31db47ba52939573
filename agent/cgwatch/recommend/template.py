"""Recommends the request and the limit of one resource together, as a change to a workload's template."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from cgwatch.model.action import Edit
from cgwatch.model.field import Field
from cgwatch.model.need import Need, Recommendation, Refusal
from cgwatch.model.pod import Pod
from cgwatch.recommend.constraints import Constraints
from cgwatch.recommend.decide import recommend
from cgwatch.recommend.policy import DEEPEST_CUT, round_up, rounding_step
from cgwatch.rules.expected import qos_class
from cgwatch.rules.resize import Slot, container_named, edit_of, pod_after, request_and_limit, valid_resize, values_of


def recommend_pair(needs: Sequence[Need], constraints: Constraints) -> tuple[Pod, list[Recommendation | Refusal]]:
    """Return the pod after the changes that these needs call for, and the answer to each. The limit's need is first."""
    pod, results, present = constraints.pod, [], constraints.present
    assert pod is not None
    is_guaranteed = qos_class(pod) == "Guaranteed" and not pod.spec
    first = needs[0] if needs else None
    # Someone chose to have the two equal, so they stay so.
    is_tied = first and first.field == "memory-limit" and (present("memory-request") or 0) == present("memory-limit")
    if is_tied or is_guaranteed:
        needs = needs[:1]
    elif first and first.at_least < (present(first.field) or math.inf):  # the request makes way for a lower limit
        needs = needs[::-1]
    for need in needs:
        now = replace(constraints, pod=pod)
        result = _answer(need, now, bool(is_tied))
        if isinstance(result, Recommendation) and is_guaranteed and need.field == "cpu-limit":
            result = _in_whole_cores(result, now)
        if isinstance(result, Recommendation):
            fields: list[Field] = [need.field]
            if is_tied and not is_guaranteed and not now.cap_on("memory-request", result.value):
                fields.append("memory-request")
            for field in fields:
                pod = valid_resize(pod, container_named(pod, constraints.container), field, result.value).after
        if result:
            results.append(result)
    return pod, results


def _answer(need: Need, constraints: Constraints, is_tied: bool) -> Recommendation | Refusal | None:
    if need.field == "cpu-request" and not need.is_harmed:  # use may exceed it, so the nearest figure will do
        need = replace(need, at_least=math.ceil(need.at_least - rounding_step(need.field, need.at_least) / 2))
    if need.field != "memory-limit" or is_tied or need.is_harmed:
        return recommend(need, constraints)
    limit, least = constraints.present(need.field) or 0, max(need.at_least, constraints.present("memory-request") or 0)
    if DEEPEST_CUT * limit < round_up(need.field, least) <= limit:
        return None  # a lower limit frees nothing, so it has to be far too high
    return replace(recommend(replace(need, at_least=least), constraints), wanted=round_up(need.field, need.at_least))


def _in_whole_cores(result: Recommendation, constraints: Constraints) -> Recommendation | None:
    """Keep whole cores whole, since a Guaranteed container with such a limit may have CPUs of its own."""
    value, wanted = (math.ceil(each / 1000) * 1000 for each in (result.value, result.wanted))
    if (result.present or 0) % 1000:
        return result
    is_allowed = value != result.present and not constraints.cap_on(result.need.field, value)
    return (
        replace(result, value=value, wanted=wanted) if is_allowed else result if value > (result.present or 0) else None
    )


def without_cpu_limit(pod: Pod, name: str) -> Pod:
    return pod_after(pod, [edit_of(pod, container_named(pod, name), "cpu-limit", None)])


def edits_between(before: Pod, after: Pod, name: str, cures: set[Field]) -> list[Edit]:
    """Return the edits to one container, and to the pod-level values, that make `after` of `before`."""
    old, new, edits = values_of(before), values_of(after), []
    for fields in map(request_and_limit, ("cpu", "memory")):
        if any(old.get((name, field)) != new.get((name, field)) for field in fields):
            # Even a value that stays is given, since a template may leave its request to default to the limit.
            slots: list[Slot] = [(name, field) for field in fields if (name, field) in old | new]
            slots += [(None, field) for field in fields if old.get((None, field)) != new.get((None, field))]
            for level, field in slots:
                follows = level is None or field not in cures
                edits.append(edit_of(before, container_named(before, level), field, new.get((level, field)), follows))
    return edits
