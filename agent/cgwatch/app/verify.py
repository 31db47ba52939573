"""`verify`: every pod that was selected, and one verdict for them all."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cgwatch.api.check import CheckDocument
from cgwatch.app.fleet import Fleet
from cgwatch.app.site import PodAt, Site
from cgwatch.app.status import EXIT_UNKNOWN, CommandResult, outcome_status, worst_status
from cgwatch.app.verify_pod import predict, verify_pod
from cgwatch.app.verify_volume import VolumeAnswer, is_claim, verify_volume
from cgwatch.kube.rollout import KINDS_WITH_REPLICAS, read_rollout
from cgwatch.kube.selection import list_pods, without_service
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Pod, Workload
from cgwatch.model.verification import Landing, Verification
from cgwatch.output.verify import PodAnswer
from cgwatch.recommend import gate
from cgwatch.rules.wishes import parse_plan

_LIST_EVERY_S = 2.0


@dataclass(frozen=True)
class VerifyRequest:
    container: str | None = None
    wait: bool = False
    timeout_s: float = 300.0
    plan: str | None = None  # a resize to predict, such as cpu=400m,memory=256Mi
    expect: str | None = None  # the values that the pods must have, in the same form


class VerifyResult(CommandResult, kw_only=True):
    verdict: Landing
    answers: Sequence[PodAnswer]
    is_one_pod: bool  # it was named
    replicas: int | None = None
    differences: Mapping[str, Sequence[str]] = {}  # by pod, where it is not as its template
    note: str | None = None


class PlanResult(CommandResult, kw_only=True):
    verifications: list[Verification]  # each has a plan
    failures: list[str]  # a line for each pod that has none


class _Group(NamedTuple):
    """What should be verified, as it stands now."""

    pods: list[Pod]
    rollout: gate.Rollout | None = None
    note: str | None = None
    is_one_pod: bool = False  # it was named


def verify(site: Site, request: VerifyRequest) -> VerifyResult | PlanResult | VolumeAnswer:
    reader = site.reader
    if is_claim(site.typed_query.target or ""):
        if request.expect is not None:
            raise UserError("--expect is for pods, not for volumes")
        if reader.config.settings.pods or reader.recording or reader.agent or request.container:
            raise UserError("pvc/NAME is read from the cluster by kubectl; --pods, --from, --agent and -c do not apply")
        return site.addressed(verify_volume(site, request.plan, request.wait, request.timeout_s))
    wishes, expected = _wishes("--plan", request.plan), _wishes("--expect", request.expect)
    if wishes:
        return site.addressed(_plan(site, request.container, wishes))
    if isinstance(site, Fleet):
        return site.addressed(_verify_group(site, request, expected))
    focus = site.one_pod().focus(request.container)
    answer, document = verify_pod(focus, expected, request.timeout_s if request.wait else None, reader)
    result = VerifyResult(
        answered_status=answer.status, documents=[document], verdict=answer.landing, answers=[answer], is_one_pod=True
    )
    return site.addressed(result)


def _wishes(flag: str, text: str | None) -> dict[str, int] | None:
    try:
        return None if text is None else parse_plan(text)
    except ValueError as error:
        raise UserError(f"{flag}: {error}") from error


def _plan(site: Site, container: str | None, wishes: dict[str, int]) -> PlanResult:
    pods = list(map(_place, _staying(list(site.named_pods())))) if isinstance(site, Fleet) else [site.one_pod()]
    found, failures = [], []
    for pod in pods:
        try:
            found.append(site.ask_one(pod.node, partial(predict, pod.focus(container), wishes)))
        except UserError as error:
            if len(pods) == 1:
                raise
            failures.append(f"{pod.namespace}/{pod.name}: {error}")
    statuses = [*(outcome_status(each.plan.outcome) for each in found if each.plan), *(EXIT_UNKNOWN for _ in failures)]
    return PlanResult(answered_status=worst_status(statuses), verifications=found, failures=failures)


def _verify_group(fleet: Fleet, request: VerifyRequest, expected: dict[str, int] | None) -> VerifyResult:
    """With `wait`, go on until the verdict stands for a list of pods that was made after each of them was verified."""
    end_s = time.monotonic() + (request.timeout_s if request.wait else 0.0)
    known: dict[tuple[str, int | None, bool], PodAnswer] = {}
    documents: dict[str, CheckDocument] = {}  # by pod
    while True:
        group = _group(fleet)
        placed = {(each.uid, each.generation, gate.is_running(each)): each for each in group.pods if each.node_name}
        # A rollout's old pods are about to go, and what is wrong with them goes too.
        is_early = (
            group.rollout and group.rollout.is_under_way and not group.rollout.failure and time.monotonic() < end_s
        )
        due = {} if is_early else {key: pod for key, pod in placed.items() if key not in known}
        for key, pod in due.items():
            wait_s = max(0.0, end_s - time.monotonic()) or None
            question = partial(verify_pod, _place(pod).focus(request.container), expected, wait_s)
            try:
                known[key], documents[pod.uid] = fleet.ask_one(str(pod.node_name), question)
            except UserError as error:
                known[key] = PodAnswer(pod, Landing("unknown", str(error)), EXIT_UNKNOWN)
        answers = [] if is_early else [known[key] for key in placed]
        landings = [(each.pod, each.landing) for each in answers]
        verdict = answers[0].landing if group.is_one_pod else gate.verdict(group.rollout, group.pods, landings)
        if group.is_one_pod or time.monotonic() >= end_s or not (due or verdict.outcome == "pending"):
            break
        time.sleep(0.0 if due else _LIST_EVERY_S)
    template = group.rollout.template if group.rollout else None
    return VerifyResult(
        answered_status=worst_status([outcome_status(verdict.outcome), *(each.status for each in answers)]),
        documents=[documents[each.pod.uid] for each in answers if each.verification],
        verdict=verdict,
        answers=answers,
        is_one_pod=group.is_one_pod,
        replicas=group.rollout.replicas if group.rollout else None,
        differences={
            pod.name: it for pod in group.pods if template and (it := gate.template_differences(pod, template))
        },
        note=group.note,
    )


def _group(fleet: Fleet) -> _Group:
    query = without_service(fleet.kubectl, fleet.typed_query)
    kind, name, namespace = query.parts()
    if kind in ("Pod", "Node") or (kind is None and not query.selector):
        pods = _staying(list(fleet.named_pods()))
        return _Group(pods, is_one_pod=kind == "Pod" and len(pods) == 1)
    namespace = None if query.all_namespaces else namespace or fleet.kubectl.current_namespace()
    workload, rollout, note = Workload(kind, name) if kind else None, None, None
    if workload and namespace and kind in KINDS_WITH_REPLICAS and not query.selector:
        rollout = read_rollout(fleet.kubectl, namespace, workload)
        note = None if rollout else f"{query.target} could not be read, so a missing pod would go unnoticed."
    listed = list_pods(fleet.kubectl, namespace, query.selector)
    pods = [each for each in listed if workload in (None, each.workload) and not each.finished]
    if rollout and rollout.replicas:
        return _Group([each for each in pods if not each.deleting], rollout)
    return _Group(_staying(pods or list(fleet.named_pods())), rollout, note)  # which says why there are none


def _staying(pods: list[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.deleting] or pods


def _place(pod: Pod) -> PodAt:
    return PodAt(str(pod.node_name), pod.namespace, pod.name)
