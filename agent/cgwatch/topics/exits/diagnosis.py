"""Why a container is not running, or restarted a short while ago. OOM kills are the memory topic's."""

from typing import NamedTuple

from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.finding import Fix, Severity
from cgwatch.model.pod import Container, Pod, Termination
from cgwatch.model.text import counted, format_duration, format_share, format_time, printable, shell
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.topics.exits.meter import Exit, Exits

_RECENT_S = 900.0
_STALL_LASTS_S = 45.0  # from the last sign of a stall to the exit: the default grace period, and some slack
_SIGKILL, _SIGTERM = 137, 143
_SIGNALS = {130: "SIGINT", 132: "SIGILL", 134: "SIGABRT", 135: "SIGBUS", 137: "SIGKILL", 139: "SIGSEGV", 143: "SIGTERM"}


class _Answer(NamedTuple):
    cause: str
    message: str
    advice: Advice | None = None


def is_active(pod: PodView, container: ContainerView, node: NodeView) -> bool:
    spec = container.spec
    if pod.pod is None or spec is None:
        return False
    if pod.pod.deleting and not pod.pod.status_reason:  # its containers were told to stop
        return False
    if spec.state != "running":
        return not (spec.role in ("init", "ephemeral") and spec.termination and spec.termination.exit_code == 0)
    ended_s = pod.time_s(spec.termination.finished_wall_s) if spec.termination else None
    return ended_s is not None and node.now_s - ended_s < _RECENT_S


def diagnose(pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    spec, subject = container.spec, container.subject
    has_post_mortem = ("OOMKilled", "memory", subject) in node.open and not (pod.pod and pod.pod.status_reason)
    if pod.pod is None or spec is None or has_post_mortem or not is_active(pod, container, node):
        message = f"It has restarted {counted(spec.restart_count, 'time')}." if spec else "Its restarts are not known."
        return Diagnosis(resource="exits", subject=subject, message=message, is_settled=True)
    answer, ended = _answer(pod, pod.pod, spec), spec.termination
    is_fault = spec.state != "running" and answer.cause not in ("completed", "not-started")
    severity: Severity = "warning" if is_fault or answer.cause == "liveness-probe" else "info"
    return Diagnosis(
        resource="exits",
        subject=subject,
        message=answer.message,
        is_settled=answer.cause != "not-started",
        reason="ContainerDown",
        cause=answer.cause,
        label=answer.cause,
        severity=severity,
        evidence={
            "restarts": spec.restart_count,
            "exit_code": ended and ended.exit_code,
            "exit_reason": ended and ended.reason,
            "exited": format_time(ended.finished_wall_s) if ended and ended.finished_wall_s else None,
        },
        advice=answer.advice,
    )


def _answer(view: PodView, pod: Pod, spec: Container) -> _Answer:
    ended, seen = spec.termination, Exits.of(view).latest.get(spec.name)
    if pod.status_reason and pod.finished:
        return _ended_by_the_kubelet(pod)
    if ended is None:
        why = f": {printable(spec.waiting_reason)}" if spec.waiting_reason else ""
        return _Answer("not-started", f"It has not started{why}.", _events(pod))
    if ended.reason == "OOMKilled":
        return _Answer("oom-killed", f"{_exit_text(spec, ended, seen)} It was an OOM kill, too long ago to explain.")
    if ended.reason in ("StartError", "ContainerCannotRun", "ContainerStatusUnknown", "Unknown"):
        message = f"The runtime could not run it ({ended.reason}), or lost track of it."
        return _Answer("runtime-error", message, _events(pod))
    if probed := _failed_probe(view, spec, ended, seen):
        return probed
    kills = view.track.sample.oom_kills if view.track else None
    if ended.exit_code == _SIGKILL and kills:
        doubt = f"The pod's cgroup counts {counted(kills, 'OOM kill')} of unknown time, and this may have been one."
        return _Answer("killed", f"{_exit_text(spec, ended, seen)} {doubt}", _events(pod))
    return _exited(pod, spec, ended, _exit_text(spec, ended, seen))


def _ended_by_the_kubelet(pod: Pod) -> _Answer:
    reason, said = printable(pod.status_reason or ""), printable((pod.status_message or "no reason given").strip())
    if reason != "Evicted":
        return _Answer("pod-ended", f"The kubelet ended or refused the pod ({reason}): {said}", _events(pod))
    text = "Keep its use of that resource within its request and its limits, or raise those. A new pod must replace it."
    return _Answer(
        "evicted",
        f"The kubelet evicted the pod: {said}",
        Advice("evicted", "fit what it was evicted for", Fix(text)),
    )


def _failed_probe(view: PodView, spec: Container, ended: Termination, seen: Exit | None) -> _Answer | None:
    """The status does not say who stopped a container, so this goes by the exit code and the stall before it."""
    probe, stall, ended_s = spec.liveness_probe, seen and seen.stall, view.time_s(ended.finished_wall_s)
    if not (probe and stall and ended_s and view.pod) or ended.exit_code not in (0, _SIGKILL, _SIGTERM):
        return None
    if ended_s - stall.at_s > _STALL_LASTS_S or view.pod.deleting:
        return None
    message = (
        f"{_exit_text(spec, ended, seen)} Just before, it was stalled {format_share(stall.share)} of the time, mostly "
        f"by {stall.lost_to}. Most likely its liveness probe timed out: "
        f"it allows {format_duration(probe.timeout_s)}."
    )
    fix = Fix(
        "Cure the stall; until then raise the probe's timeoutSeconds. The pod's events confirm it.",
        _events_command(view.pod),
    )
    return _Answer("liveness-probe", message, Advice("probe", "cure the stall", fix))


def _exited(pod: Pod, spec: Container, ended: Termination, text: str) -> _Answer:
    is_final = spec.state == "terminated" and (pod.finished or pod.restart_policy == "Never" or pod.deleting)
    if ended.exit_code == 0 and (is_final or (spec.state == "terminated" and pod.restart_policy != "Always")):
        return _Answer("completed", text)
    if ended.exit_code == _SIGKILL:
        probe = "a failed liveness probe, " if spec.liveness_probe else ""
        senders = f"{probe}a shutdown that outlasted its grace period, or another process"
        return _Answer("killed", f"{text} No OOM kill was recorded, so the signal came from {senders}.", _events(pod))
    previous = ("--previous",) if spec.state != "terminated" else ()
    fix = Fix(
        "Read its last output.", shell("kubectl", "-n", pod.namespace, "logs", pod.name, "-c", spec.name, *previous)
    )
    cause = "failed" if is_final else "crash-loop" if spec.restart_count > 1 or spec.waiting_reason else "crashed"
    return _Answer(cause, f"{text} There was no OOM kill.", Advice("logs", "read its logs", fix))


def _exit_text(spec: Container, ended: Termination, seen: Exit | None) -> str:
    text = f"It exited with status {ended.exit_code}" + (
        f" ({_SIGNALS[ended.exit_code]})" if ended.exit_code in _SIGNALS else ""
    )
    text += f", {seen.in_a_row} times in a row, last" if seen and seen.in_a_row > 1 else ""
    if ended.finished_wall_s:
        text += f" at {format_time(ended.finished_wall_s)}"
        text += (
            f" after {format_duration(ended.finished_wall_s - ended.started_wall_s)}" if ended.started_wall_s else ""
        )
    return text + (f", and has restarted {counted(spec.restart_count, 'time')}." if spec.restart_count else ".")


def _events_command(pod: Pod) -> str:
    return shell("kubectl", "-n", pod.namespace, "events", "--for", f"pod/{pod.name}")


def _events(pod: Pod) -> Advice:
    return Advice("events", "read the pod's events", Fix("The kubelet's events say more.", _events_command(pod)))
