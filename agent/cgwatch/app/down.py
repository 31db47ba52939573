"""What a cluster's user can add to the agents' word on containers that are down.

No agent sees a pod that has no node, and none may read Events or logs.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from cgwatch.api.common import FindingEntry
from cgwatch.app.address import rewritten
from cgwatch.app.down_corrections import EXPLAINED_BY_A_LOG, Verdict, by_events, by_heap_cap, by_log, may_be_a_heap
from cgwatch.app.fleet import Fleet
from cgwatch.app.site import Site
from cgwatch.kube.kubectl import Kubectl, KubectlError
from cgwatch.kube.testimony import event_of, items_if_allowed, read_log_end, read_pod_events
from cgwatch.kube.wire import Object, at, containers_of, wall_s
from cgwatch.model.explanation import AdvisedChange, Explanation
from cgwatch.model.finding import DOWN, Finding, Fix, Subject, rank_of
from cgwatch.model.pod import Pod, Workload
from cgwatch.model.text import printable, shell
from cgwatch.topics.catalog import is_muted

T = TypeVar("T")
_USUAL_SCHEDULING_S = 30.0
_RECENT_S = 900.0
_MOST_WITNESSED = 40  # containers whose log or spec is read
_PARALLEL = 6
_TOLD_BY_EVENTS = {"StatefulSet", "DaemonSet", "Job"}


def off_the_nodes(fleet: Fleet) -> list[Finding]:
    """Return a finding for each selected pod that waits for a node, and each workload that is down without a pod."""
    selection, rules = fleet.selection, fleet.reader.config.settings.mute
    if selection.unplaced is None:
        fleet.observer.note("cgwatch: pods that have no node were not checked: you may not list pods")
    waiting = ((pod, unscheduled(pod)) for pod in selection.unplaced or () if _is_overdue(pod))
    findings = [replace(finding, muted=is_muted(DOWN, pod, rules)) for pod, finding in waiting]
    for each in _podless_workloads(fleet):
        findings.append(replace(each, muted=is_muted(DOWN, Pod("", each.subject.namespace or "", ""), rules)))
    return findings


def _podless_workloads(fleet: Fleet) -> list[Finding]:
    """Return the findings of the workload that was named, else of those of the selected pods, else of all."""
    kind, name, _ = fleet.query.parts()
    pods = fleet.selection.pods
    if kind in ("Pod", "Node"):
        return []
    asked = (
        {Workload(kind, name)} if kind else {pod.workload for pod in (*(pods or ()), *(fleet.selection.unplaced or ()))}
    )
    is_everything = kind is None and pods is None
    kinds = {each.kind for each in asked if each}
    sources = (source for source, told in _PODLESS.items() if is_everything or kinds & told)
    return [each for source in sources for each in source(fleet) if is_everything or each.subject.workload in asked]


def _is_overdue(pod: Pod) -> bool:
    return pod.not_ready is not None or time.time() - (pod.created_wall_s or 0.0) > _USUAL_SCHEDULING_S


def unscheduled(pod: Pod) -> Finding:
    """Return the finding for a pod that has no node, in the scheduler's words."""
    said = pod.not_ready
    why = printable(f"{said.reason}: {said.message}").rstrip(". ") if said else "no scheduler has looked at it"
    return Finding(
        reason=DOWN,
        subject=Subject(pod.namespace, pod.name, None, pod.uid, pod.workload),
        resource="exits",
        cause="unscheduled",
        severity="info",
        message=f"It is Pending, on no node: {why}.",
        fix=Fix(
            "Compare its requests, selectors and tolerations with the nodes.",
            shell("kubectl", "-n", pod.namespace, "describe", "pod", pod.name),
        ),
        since_wall_s=(said.since_wall_s if said else None) or pod.created_wall_s,
    )


def _podless(kind: str, about: Object, cause: str, what: str, cure: str) -> Finding:
    namespace, name = about["namespace"], about["name"]
    return Finding(
        reason=DOWN,
        subject=Subject(namespace, workload=Workload(kind, name)),
        resource="exits",
        cause=cause,
        severity="info",
        message=f"{kind} {name} {printable(what)}",
        fix=Fix(cure, shell("kubectl", "-n", namespace, "describe", kind.lower(), name)),
    )


def _conditions(item: Object, kind: str) -> list[Object]:
    conditions = at(item, "status", "conditions") or ()
    return [each for each in conditions if (each["type"], each["status"]) == (kind, "True")]


def _not_created(kind: str, item: Object, why: str) -> Finding:
    return _podless(kind, item["metadata"], "not-created", f"cannot create its pods: {why}", "Mend what refuses them.")


def _refused_deployments(fleet: Fleet) -> Iterator[Finding]:
    for item in items_if_allowed(fleet.kubectl, "deployments", fleet.selection.namespace):
        for each in _conditions(item, "ReplicaFailure"):
            yield _not_created("Deployment", item, each.get("message", ""))


def _refused_by_events(fleet: Fleet) -> Iterator[Finding]:
    """Yield the other workloads whose pods are refused. They have only Events for it, which outlast the refusal."""
    kubectl, namespace = fleet.kubectl, fleet.selection.namespace
    events = items_if_allowed(kubectl, "events", namespace, "--field-selector=reason=FailedCreate")
    latest = {
        each["involvedObject"].get("uid"): each for each in sorted(events, key=lambda each: event_of(each).last_wall_s)
    }
    for kind in sorted({each["involvedObject"]["kind"] for each in events} & _TOLD_BY_EVENTS):
        for item in items_if_allowed(kubectl, kind, namespace):
            if (event := latest.get(item["metadata"]["uid"])) and _lacks_pods(kind, item):
                yield _not_created(kind, item, event_of(event).message)


def _lacks_pods(kind: str, item: Object) -> bool:
    status = item.get("status", {})
    if kind == "Job":
        return not (status.get("active") or status.get("conditions"))
    if kind == "DaemonSet":
        return bool(status.get("currentNumberScheduled", 0) < status.get("desiredNumberScheduled", 0))
    return bool(status.get("replicas", 0) < item["spec"].get("replicas", 1))


def _failed_jobs(fleet: Fleet) -> Iterator[Finding]:
    """Yield the Jobs that failed lately, unless their last pod is one that failed, which its agent explains.

    A Job deletes the pods that still run when it gives up.
    """
    for item in items_if_allowed(fleet.kubectl, "jobs", fleet.selection.namespace):
        for each in (_conditions(item, "Failed") or _conditions(item, "FailureTarget"))[:1]:
            restarts_in_place = at(item, "spec", "template", "spec", "restartPolicy") == "OnFailure"
            is_untold = restarts_in_place or each.get("reason") == "DeadlineExceeded" or at(item, "status", "succeeded")
            if is_untold and time.time() - wall_s(each.get("lastTransitionTime")) < _RECENT_S:
                what = f"failed ({each.get('reason')}): {each.get('message', '')}"
                cure = "`kubectl cgwatch check` with --since 1h shows what stalled or killed its pods."
                yield _podless("Job", item["metadata"], "job-failed", what, cure)


_PODLESS = {_refused_deployments: {"Deployment"}, _refused_by_events: _TOLD_BY_EVENTS, _failed_jobs: {"Job"}}
"""Each source of findings without a pod, and the kinds that it knows. Each costs a call of kubectl."""


def with_testimony(site: Site, result: T) -> T:
    """Return a copy of `result` in which Events, logs and specs add to, or correct, each cause of a container's end."""
    if not isinstance(site, Fleet):
        return result
    told: dict[tuple[object, ...], Verdict] = {}

    def note(part: Any, _field: str) -> Any:
        if said := _verdict_of(part):
            told[said[:4]] = said
        return said and part

    rewritten(result, note)
    is_down = any("restarts" in each.evidence for each in told.values())
    events = read_pod_events(site.kubectl, site.selection.namespace) if is_down else {}
    for key, said in told.items():
        own = [e for e in events.get(said.where.pod_uid or "", ()) if e.container in (None, said.where.container)]
        told[key] = by_events(said, own) if "restarts" in said.evidence else said
    keys = _worth_a_look(told)
    with ThreadPoolExecutor(_PARALLEL) as pool:
        told |= zip(keys, pool.map(lambda key: _witnessed(site.kubectl, told[key]), keys), strict=True)

    def rewrite(part: Any, _field: str) -> Any:
        return _corrected(part, told[said[:4]]) if (said := _verdict_of(part)) else None

    return cast(T, rewritten(result, rewrite))


def _verdict_of(part: Any) -> Verdict | None:
    if not isinstance(part, Finding | FindingEntry | Explanation) or part.reason not in (DOWN, "OOMKilled"):
        return None
    of: Any = part.subject if isinstance(part, Finding) else part
    where = Subject(of.namespace, of.pod, of.container, of.pod_uid, of.workload)
    return Verdict(where, part.cause, part.severity, part.message, part.evidence) if of.container else None


def _worth_a_look(told: dict[tuple[object, ...], Verdict]) -> list[tuple[object, ...]]:
    """Return the keys of those whose log or spec may say more: one pod of each workload first, then the gravest."""
    keys = [key for key, said in told.items() if said.cause in EXPLAINED_BY_A_LOG or may_be_a_heap(said)]
    first_keys = set({(told[key].where.namespace, told[key].where.workload): key for key in reversed(keys)}.values())
    return sorted(keys, key=lambda key: (key not in first_keys, -rank_of(told[key].severity)))[:_MOST_WITNESSED]


def _witnessed(kubectl: Kubectl, said: Verdict) -> Verdict:
    namespace, pod, name = (each or "" for each in (said.where.namespace, said.where.pod, said.where.container))

    def declared() -> Object:
        with suppress(KubectlError):
            if item := kubectl.get("pod", pod, f"--namespace={namespace}"):
                return next((each for each in containers_of(item) if each["name"] == name), {})
        return {}

    if may_be_a_heap(said):
        return by_heap_cap(said, declared())
    # The status may have moved on since the agent saw it, and the kubelet removes all but one dead container.
    previous = said.has_died and said.evidence.get("state") != "terminated"
    log = read_log_end(kubectl, namespace, pod, name, previous)
    if not log and said.has_died and said.evidence.get("restarts"):
        log = read_log_end(kubectl, namespace, pod, name, not previous)
    return by_log(said, log, time.time(), declared)


def _corrected(part: Any, said: Verdict) -> Any:
    """`explain` grades any exit that leaves the container down as a warning, whatever its cause."""
    evidence = {key: value for key, value in said.evidence.items() if key != "if_probed"}
    changes: Object = {"cause": said.cause, "message": said.message, "evidence": evidence}
    if not isinstance(part, Explanation):
        return replace(part, severity=said.severity, fix=said.fix or part.fix, **changes)
    change = AdvisedChange(said.summary, said.fix, None) if said.fix else part.change
    severity = max(part.severity, said.severity, key=rank_of) if said.has_died else said.severity
    return replace(part, severity=severity, change=change, **changes)
