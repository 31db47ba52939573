"""What a cluster's user can add to the agents' word on containers that are down.

No agent sees a pod that has no node, and none may read Events or logs.
"""

import re
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

from msgspec.structs import replace

from cgwatch.api.common import FindingEntry
from cgwatch.app.address import rewritten
from cgwatch.app.fleet import Fleet
from cgwatch.app.site import Site
from cgwatch.kube.kubectl import KubectlError
from cgwatch.kube.testimony import PodEvent, logged_a_full_heap, read_pod_events
from cgwatch.model.explanation import AdvisedChange, Explanation
from cgwatch.model.finding import DOWN, Finding, Fix, Severity, Subject
from cgwatch.model.pod import Pod, Workload
from cgwatch.model.text import counted, printable, shell
from cgwatch.topics.catalog import is_muted

T = TypeVar("T")
_Told = TypeVar("_Told", Finding, FindingEntry, Explanation)
_USUAL_SCHEDULING_S = 30.0
_EVENT_SLACK_S = 5.0
_MOST_LOGS = 5
_BY_A_PROBE = ("stalled-start", "slow-start", "probe-port", "liveness-probe", "probe-failed")
_NO_NEWS = ("FailedScheduling", "BackOff", "MissingClusterDNS")  # Events
_BY_ITSELF = ("killed", "crashed", "crash-loop", "failed")


class _Correction(NamedTuple):
    cause: str
    severity: Severity
    message: str
    change: AdvisedChange


def off_the_nodes(fleet: Fleet) -> list[Finding]:
    """Return a finding for each selected pod that waits for a node, and each Deployment that can create no pod."""
    selection, rules = fleet.selection, fleet.reader.config.settings.mute
    if selection.unplaced is None:
        fleet.observer.note("cgwatch: pods that have no node were not checked: you may not list pods")
    waiting = ((pod, unscheduled(pod)) for pod in selection.unplaced or () if _is_overdue(pod))
    findings = [replace(finding, muted=is_muted(DOWN, pod, rules)) for pod, finding in waiting]
    if selection.pods is None and fleet.query.target is None:
        for each in _refused_deployments(fleet):
            findings.append(replace(each, muted=is_muted(DOWN, Pod("", each.subject.namespace or "", ""), rules)))
    return findings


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


def _refused_deployments(fleet: Fleet) -> Iterator[Finding]:
    try:
        items = fleet.kubectl.items("deployments", fleet.selection.namespace)
    except KubectlError:
        return
    for item in items:
        namespace, name = item["metadata"]["namespace"], item["metadata"]["name"]
        for each in item.get("status", {}).get("conditions") or ():
            if (each["type"], each["status"]) == ("ReplicaFailure", "True"):
                yield Finding(
                    reason=DOWN,
                    subject=Subject(namespace, workload=Workload("Deployment", name)),
                    resource="exits",
                    cause="not-created",
                    severity="info",
                    message=f"Deployment {name} cannot create its pods: {printable(each.get('message', ''))}",
                    fix=Fix(
                        "Mend what refuses them.", shell("kubectl", "-n", namespace, "describe", "deployment", name)
                    ),
                )


def with_testimony(site: Site, result: T) -> T:
    """Return a copy of `result` in which Events and logs add to, or correct, each cause of a container being down."""
    if not isinstance(site, Fleet):
        return result

    @cache
    def events_in(namespace: str | None) -> dict[str, list[PodEvent]]:
        return read_pod_events(site.kubectl, namespace)

    @cache
    def heap_was_full(namespace: str, pod: str, container: str) -> bool | None:
        is_affordable = heap_was_full.cache_info().currsize < _MOST_LOGS
        return logged_a_full_heap(site.kubectl, namespace, pod, container) if is_affordable else None

    def rewrite(part: Any, _field: str) -> Any:
        if not isinstance(part, Finding | FindingEntry | Explanation) or part.reason != DOWN:
            return None
        where: Any = part.subject if isinstance(part, Finding) else part
        if not where.container:
            return part
        told: Any = part
        if part.cause == "heap-full":
            return _by_its_log(told, where, heap_was_full(where.namespace, where.pod, where.container))
        events = events_in(site.selection.namespace).get(where.pod_uid, [])
        return _by_events(told, where, [each for each in events if each.container in (None, where.container)])

    return cast(T, rewritten(result, rewrite))


def _by_its_log(told: _Told, where: Subject, was_full: bool | None) -> _Told:
    if was_full is None:
        return told
    if was_full:
        return replace(told, message=f"{told.message} Its log confirms that it ran out of memory.")
    return _corrected(told, _by_itself(told, where, "Its heap looked full, but its log names no such error."))


def _by_events(told: _Told, where: Subject, events: Sequence[PodEvent]) -> _Told:
    failures = [each for each in events if each.reason == "Unhealthy" and not each.message.startswith("Readiness")]
    kill = next(
        (each for each in events if each.reason == "Killing" and re.search(r"failed \w+ probe", each.message)), None
    )
    said = f" The kubelet says: {failures[0].message}" if failures else ""
    if told.cause in _BY_A_PROBE:
        if kill or failures or not any(each.reason == "Started" and _is_of_last_run(each, told) for each in events):
            return replace(told, message=told.message + said)
        return _corrected(told, _by_itself(told, where, "The kubelet's events show no failed probe."))
    if told.cause in _BY_ITSELF and kill and _is_of_last_run(kill, told):
        fix = Fix("Mend the probe, or what it checks.", _kubectl(where, "events", "--for", f"pod/{where.pod}"))
        severity: Severity = "warning" if told.evidence.get("restarts") or told.severity == "warning" else "info"
        message = f"{_exit_text(told)} The kubelet killed it: {kill.message}.{said}"
        return _corrected(
            told, _Correction("probe-failed", severity, message, AdvisedChange("mend the probe", fix, None))
        )
    hooks = (each for each in events if each.reason == "FailedPostStartHook" and _is_of_last_run(each, told))
    if told.cause in _BY_ITSELF and any(hooks):
        fix = Fix("Mend the hook, or what it needs.", _kubectl(where, "describe", "pod", where.pod or ""))
        message = f"{_exit_text(told)} The kubelet killed it because its postStart hook failed."
        change = AdvisedChange("mend its postStart hook", fix, None)
        return _corrected(told, _Correction("killed", told.severity or "info", message, change))
    warning = next((each for each in events if each.is_warning and each.reason not in _NO_NEWS), None)
    is_vague = (
        told.cause in ("unready", "starting", "killed") or told.evidence.get("waiting_reason") == "ContainerCreating"
    )
    return (
        replace(told, message=f"{told.message} The kubelet says: {warning.message}") if warning and is_vague else told
    )


def _is_of_last_run(event: PodEvent, told: _Told) -> bool:
    exited, run_s = told.evidence.get("exited"), told.evidence.get("run_s")
    if not isinstance(exited, str) or not isinstance(run_s, int | float):
        return False
    return event.last_wall_s >= datetime.fromisoformat(exited).timestamp() - run_s - _EVENT_SLACK_S


def _exit_text(told: _Told) -> str:
    restarts = counted(cast(int, told.evidence["restarts"]), "time")
    code, exited = told.evidence["exit_code"], told.evidence["exited"]
    return f"It exited with status {code} at {exited}, and has restarted {restarts}."


def _kubectl(where: Subject, *words: str) -> str:
    return shell("kubectl", "-n", where.namespace or "", *words)


def _by_itself(told: _Told, where: Subject, why: str) -> _Correction:
    fix = Fix(
        "Read its last output.", _kubectl(where, "logs", where.pod or "", "-c", where.container or "", "--previous")
    )
    cause = "killed" if told.evidence["exit_code"] == 137 else "crash-loop" if told.evidence["restarts"] else "crashed"
    severity: Severity = "warning" if isinstance(told, Explanation) else "info"
    return _Correction(cause, severity, f"{_exit_text(told)} {why}", AdvisedChange("read its logs", fix, None))


def _corrected(told: _Told, right: _Correction) -> _Told:
    cure = {"change": right.change} if isinstance(told, Explanation) else {"fix": right.change.lasting}
    return replace(told, cause=right.cause, severity=right.severity, message=right.message, **cure)
