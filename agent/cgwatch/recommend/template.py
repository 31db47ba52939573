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
from cgwatch.recommend.policy import DEEPEST_CUT, round_up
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
        now, moved = present(need.field) or 0, replace(constraints, pod=pod)
        least = need.at_least
        if need.field == "memory-limit" and not is_tied:
            least = max(least, moved.present("memory-request") or 0)
            if DEEPEST_CUT * now < round_up(need.field, least) <= now:
                continue  # a lower limit frees nothing, so it has to be far too high
        result = recommend(replace(need, at_least=least), moved)
        if least > need.at_least and result.wanted < (now or math.inf):
            result = replace(result, wanted=round_up(need.field, need.at_least))
        if isinstance(result, Recommendation) and is_guaranteed and need.field == "cpu-limit" and now % 1000 == 0:
            # It may have CPUs of its own, so whole cores stay whole.
            whole, wanted = (math.ceil(each / 1000) * 1000 for each in (result.value, result.wanted))
            if whole == now:
                continue
            result = result if moved.cap_on(need.field, whole) else replace(result, value=whole, wanted=wanted)
        if isinstance(result, Recommendation):
            fields: list[Field] = [need.field]
            if is_tied and not is_guaranteed and not moved.cap_on("memory-request", result.value):
                fields.append("memory-request")
            for field in fields:
                pod = valid_resize(pod, container_named(pod, constraints.container), field, result.value).after
        results.append(result)
    return pod, results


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
