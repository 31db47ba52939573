"""`verify` as a gate: has a whole workload landed, with the values that were expected?"""

from collections.abc import Sequence

from msgspec import Struct

from cgwatch.model.field import FIELDS
from cgwatch.model.pod import Pod
from cgwatch.model.text import counted
from cgwatch.model.verification import Landing, name_of, show_amount
from cgwatch.rules.expected import amount
from cgwatch.rules.resize import NAMED_FIELDS, container_named, request_and_limit
from cgwatch.rules.wishes import container_meant

_WORST_FIRST = ("failed", "unknown", "pending", "landed")
_NAMED_PODS = 3


class Rollout(Struct, frozen=True):
    """What a workload's object says that it should have."""

    replicas: int
    template: Pod
    is_under_way: bool = False  # its controller has yet to replace some pods
    failure: str | None = None  # why the controller gave up


def unexpected(pod: Pod, container: str | None, wishes: dict[str, int]) -> str | None:
    """How the spec differs from `parse_plan`'s result. `cpu` is the limit, or the request where there is no limit."""
    meant, found = container_meant(pod, container), []
    spec = meant.spec if meant else pod.spec
    for key, wanted in wishes.items():
        request, limit = request_and_limit(key.rpartition(".")[2])
        field = NAMED_FIELDS.get(key) or (request if amount(spec, limit) is None and amount(spec, request) else limit)
        if (value := amount(spec, field)) != wanted:
            has = "none" if value is None else show_amount(field, value)
            found.append(f"The {name_of(field)} is {has}, not the {show_amount(field, wanted)} that was expected.")
    return " ".join(found) or None


def template_differences(pod: Pod, template: Pod) -> list[str]:
    """Only in values that the template sets: a LimitRange or a webhook may add others."""
    levels = [("pod", template.spec, pod.spec)]
    levels += [
        (each.name, each.spec, own.spec) for each in template.containers if (own := container_named(pod, each.name))
    ]
    return [
        f"{name}: {name_of(field)} {show_amount(field, value) if value else 'none'}, not {show_amount(field, wanted)}"
        for name, of_template, of_pod in levels
        for field in FIELDS
        if (wanted := amount(of_template, field)) and (value := amount(of_pod, field)) != wanted
    ]


def is_running(pod: Pod) -> bool:
    return all(each.state == "running" for each in pod.containers if each.role in ("app", "sidecar"))


def verdict(rollout: Rollout | None, pods: Sequence[Pod], landings: Sequence[tuple[Pod, Landing]]) -> Landing:
    """For `pods`, of which those in `landings` were verified. Without a `rollout`, nothing says how many are due."""
    if rollout and rollout.failure:
        return Landing("failed", f"The rollout failed: {rollout.failure}")
    each_pod = (each for _, each in landings)
    worst = min(each_pod, key=lambda each: _WORST_FIRST.index(each.outcome), default=Landing("landed", "")).outcome
    down = [each for each in pods if not is_running(each)]
    sentences = []
    if worst != "landed":
        names = [pod for pod, each in landings if each.outcome == worst]
        state = {"failed": "did not land", "unknown": "could not be verified", "pending": "not landed yet"}[worst]
        sentences.append(f"{len(names)} of {counted(len(pods), 'pod')} {state}: {_names(names)}.")
    if rollout and rollout.is_under_way:
        sentences.append("A rollout is under way.")
    if rollout and len(pods) < rollout.replicas:
        sentences.append(f"It has {len(pods)} of its {counted(rollout.replicas, 'pod')}.")
    if down:
        sentences.append(f"Not running: {_names(down)}.")
    if sentences:
        return Landing("pending" if worst == "landed" else worst, " ".join(sentences))
    return Landing("landed", f"Every pod runs, and the kernel holds what it declares: {_names(pods)}.")


def _names(pods: Sequence[Pod]) -> str:
    more = f" and {len(pods) - _NAMED_PODS} more" if len(pods) > _NAMED_PODS else ""
    return ", ".join(each.name for each in pods[:_NAMED_PODS]) + more
