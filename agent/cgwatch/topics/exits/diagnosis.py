"""Why a container is down or not ready, or restarted a short while ago. OOM kills are the memory topic's."""

from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.finding import DOWN, Severity
from cgwatch.model.text import counted, format_time, printable
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.topics.exits.case import RECENT_S, SIGKILL, Case, Death, DownCause
from cgwatch.topics.exits.crashes import crash, process_evidence, ran_out
from cgwatch.topics.exits.evictions import eviction
from cgwatch.topics.exits.probes import probe_kill
from cgwatch.topics.exits.waiting import ON_ITS_WAY, not_started, still_initializing, too_small, unready

OUR_CAUSES = frozenset(
    (
        *("stalled-start", "slow-start", "probe-port", "liveness-probe", "probe-failed"),
        *("readiness-probe", "start-up", "heap-full", "volume-full", "exhausted", "evicted"),
    )
)
"""The causes that are a limit, a probe or a stall. Kubernetes reports the others well enough, so they never alert."""
WAITING_CAUSES = frozenset(("not-started", "initializing", "starting", "unready"))
_LEAST_RECOVERY_S = 60.0
_RUNTIME_ERRORS = ("StartError", "ContainerCannotRun", "ContainerStatusUnknown", "Unknown")


def case_of(pod: PodView, container: ContainerView, node: NodeView) -> Case | None:
    """Return the case of a container about which there is something to say; None for a healthy one."""
    declared, spec = pod.pod, container.spec
    if declared is None or spec is None or (declared.deleting and not declared.status_reason):
        return None
    is_serving = spec.state == "running" and (spec.ready or spec.role == "ephemeral") and not declared.is_gated
    if is_serving and spec.role != "init" and container.track and not (spec.restart_count or spec.termination):
        return None
    if spec.role in ("init", "ephemeral") and spec.termination and spec.termination.exit_code == 0:
        return None
    case = Case(pod, declared, container, spec, node)
    if is_serving and spec.role != "init":
        death = case.death()
        return case if death and death.at_s is not None and node.now_s - death.at_s < RECENT_S else None
    return case


def is_active(pod: PodView, container: ContainerView, node: NodeView) -> bool:
    return case_of(pod, container, node) is not None


def _has_outlived(case: Case, death: Death) -> bool:
    """Return whether the present run has lasted so much longer than the last that the trouble seems over.

    A busy kubelet is late to kill it, and late to report that, so it must also have started and still have a cgroup.
    """
    run = case.present_run
    if (
        case.container.track is None
        or not case.spec.started
        or (run and run.is_still_closed and run.seen_s - run.started_s < RECENT_S)
    ):
        return False
    age_s = case.age_s(case.spec.started_wall_s) if case.spec.state == "running" else None
    run_s = death.run_s or (death.run.seen_s - death.run.started_s if death.run else 0.0)
    return age_s is not None and age_s >= min(RECENT_S, max(_LEAST_RECOVERY_S, 2 * run_s))


def answer_of(case: Case) -> DownCause | None:
    """Return why it is down, or why it last died. None if the finding OOMKilled says that."""
    pod, spec, death = case.pod, case.spec, case.death()
    if (pod.status_reason and pod.finished) or pod.is_cut_short:
        return eviction(case) if pod.status_reason == "Evicted" else _pod_ended(case)
    if spec.state == "waiting" and spec.waiting_reason not in (*ON_ITS_WAY, "CrashLoopBackOff", "RunContainerError"):
        return not_started(case)
    if spec.state == "running" and (death is None or (_has_outlived(case, death) and not spec.ready)):
        return still_initializing(case) if spec.role == "init" else unready(case)
    if death is None:
        return not_started(case)
    killed = case.node.open.get(("OOMKilled", "memory", case.container.subject))
    return None if killed and killed.severity != "info" else _cause_of(case, death)


def _pod_ended(case: Case) -> DownCause:
    if not case.pod.status_reason:
        message = "The kubelet ended the pod, as it does for an eviction or a shutdown of the node."
        return DownCause("pod-ended", message, case.read_events())
    said = printable((case.pod.status_message or "no reason given").strip())
    message = f"The kubelet ended or refused the pod ({printable(case.pod.status_reason or '')}): {said}"
    return DownCause("pod-ended", message, case.read_events())


def _cause_of(case: Case, death: Death) -> DownCause:
    ended = death.ended
    if ended.reason == "OOMKilled":
        return DownCause("oom-killed", f"{case.exit_text(death)} It was an OOM kill, too long ago to explain.")
    if ended.reason in _RUNTIME_ERRORS:
        message = f"The runtime could not run it ({ended.reason})"
        message += f": {printable(ended.message)}" if ended.message else ", or lost track of it."
        return too_small(case, message) or DownCause("runtime-error", message, case.read_events())
    kills = case.view.track.sample.oom_kills if case.view.track else None
    if ended.exit_code == SIGKILL and not kills and ran_out(case, death.run, SIGKILL):
        return crash(case, death)
    probed, is_likely = probe_kill(case, death)
    if probed and probed.cause in ("probe-failed", "slow-start") and (lack := ran_out(case, death.run)):
        message = f"{case.exit_text(death)} It failed its {probed.evidence['probe']} probe. {lack.message}"
        probed = lack._replace(message=message, evidence={**probed.evidence, **lack.evidence})
    if probed and is_likely and not (kills and probed.cause == "probe-failed"):
        return probed
    if ended.exit_code == SIGKILL and kills:
        doubt = f"The pod's cgroup counts {counted(kills, 'OOM kill')} of unknown time, and this may have been one."
        found = DownCause("killed", f"{case.exit_text(death)} {doubt}", case.read_events())
    else:
        found = crash(case, death)
    if not (probed and probed.advice) or found.cause in OUR_CAUSES:
        return found
    fix, summary = probed.advice.fix, probed.advice.summary
    other = {
        "cause": probed.cause,
        "message": probed.message,
        "summary": summary,
        "fix": fix.text,
        "command": fix.command,
    }
    doubt = " A program that its probe stops can exit so too: the kubelet's events tell." * (ended.exit_code == 0)
    return found._replace(message=found.message + doubt, evidence={"if_probed": other})


def keeps_dying(case: Case, answer: DownCause) -> bool:
    """Return whether a limit, a probe or a stall has it down for good, or again and again."""
    if answer.cause not in OUR_CAUSES:
        return False
    return answer.cause in ("evicted", "start-up") or "is_unready" in answer.evidence or _is_lasting(case)


def _is_lasting(case: Case) -> bool:
    death = case.death()
    return death is None or case.pod.phase == "Failed" or is_looping(case, death)


def is_in_doubt(case: Case, death: Death) -> bool:
    """Return whether a container that runs again has yet to show that it lasts longer than its last short run."""
    is_planned = case.ended_runs < 2 and (case.spec.restart_on_resize or death.ended.reason == "Unknown")
    return not is_planned and (death.run_s or 0.0) < RECENT_S and not _has_outlived(case, death)


def is_looping(case: Case, death: Death) -> bool:
    """Return whether it died soon after an earlier death, and has not recovered since."""
    return case.ended_runs > 1 and is_in_doubt(case, death)


def diagnose(pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    """To somebody who asks about this very container, any exit that leaves it down is a warning."""
    case, spec = case_of(pod, container, node), container.spec
    if case is None or (answer := answer_of(case)) is None:
        message = f"It has restarted {counted(spec.restart_count, 'time')}." if spec else "Its restarts are not known."
        return Diagnosis(resource="exits", subject=container.subject, message=message, is_settled=True)
    is_fault = case.spec.state != "running" and answer.cause not in ("completed", *WAITING_CAUSES)
    is_grave = is_fault or answer.cause == "liveness-probe" or keeps_dying(case, answer)
    return diagnosis_of(case, answer, "warning" if is_grave else "info")


def diagnosis_of(case: Case, answer: DownCause, severity: Severity) -> Diagnosis:
    ended, death = case.spec.termination, case.death()
    return Diagnosis(
        resource="exits",
        subject=case.container.subject,
        message=answer.message,
        is_settled=answer.cause not in WAITING_CAUSES,
        reason=DOWN,
        cause=answer.cause,
        label=answer.cause,
        severity=severity,
        evidence={
            "is_down": not case.spec.ready or bool(death and is_looping(case, death)) or answer.cause == "unready",
            "restarts": case.spec.restart_count,
            "exit_code": ended and ended.exit_code,
            "exit_reason": ended and ended.reason,
            "exited": format_time(ended.finished_wall_s) if ended and ended.finished_wall_s else None,
            "run_s": death and death.run_s,
            "state": case.spec.state,
            "is_lasting": _is_lasting(case),
            "memory_limit_bytes": case.memory_limit_bytes,
            "memory_volumes": [printable(each.name) for each in case.pod.memory_volumes if each.size_limit_bytes],
            **process_evidence(case),
            **answer.evidence,
        },
        advice=answer.advice,
    )
