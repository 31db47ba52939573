"""Did a pod's resize land? The one answer behind receipts and `cgwatch verify`."""

from cgwatch.model.finding import SEVERITY_RANK, Finding
from cgwatch.model.pod import Pod
from cgwatch.model.verification import Landing, name_of
from cgwatch.model.view import NodeView, PodView
from cgwatch.topics.resize.stale import STALE
from cgwatch.topics.shared.landing.layers import Comparison
from cgwatch.topics.shared.landing.phase import phase_of
from cgwatch.topics.shared.landing.state import ResizeHistory

_PENDING = {
    "unseen": "The kubelet has not seen the change yet.",
    "deferred": "The resize waits for room on the node.",
    "infeasible": "The kubelet refused the resize.",
    "in-progress": "The resize is in progress.",
    "error": "The kubelet could not apply the resize, and will retry.",
}


def judge(view: PodView, node: NodeView, comparisons: list[Comparison]) -> Landing:
    """Return whether the pod's resize landed. It has failed only once a finding on it is open, and so confirmed."""
    pod = view.pod
    if pod is None:
        return Landing("unknown", "No pod is known for this cgroup, so there is nothing to compare it with.")
    if pod.finished or pod.deleting:
        return Landing("unknown", "The pod has finished." if pod.finished else "The pod is being deleted.")
    if node.pod_feed.state == "stale":
        return Landing("unknown", f"{STALE.capitalize()}.", final=False)
    phase = phase_of(pod)
    findings = [] if phase == "unseen" or _conditions_lag(view, pod) else _findings(pod, node)
    differs = any(each.is_fault for each in comparisons)
    for finding in findings:
        if _is_failure(finding, phase, differs):
            return Landing("failed", f"{finding.reason}: {finding.message}")
    if differs:
        return Landing("pending", "The kernel differs from the pod, which is not confirmed yet.", final=False)
    if phase == "settled":
        return _settled(view, pod, comparisons)
    explained = next((each for each in findings if each.reason in ("ResizeDeferred", "ResizeStuck")), None)
    if explained is not None:
        return Landing("pending", f"{explained.reason}: {explained.message}")
    return Landing("pending", _PENDING[phase], final=phase != "error")


def _findings(pod: Pod, node: NodeView) -> list[Finding]:
    found = (finding for finding in node.open.values() if finding.subject.pod_uid == pod.uid)
    return sorted(found, key=lambda finding: -SEVERITY_RANK[finding.severity])


def _conditions_lag(view: PodView, pod: Pod) -> bool:
    """Return whether the pod's conditions still describe the resize before the latest."""
    attempt = ResizeHistory.of(view).attempt
    latest = attempt.generation if attempt else None
    if latest is None or not pod.resize:
        return False
    return all((condition.observed_generation or latest) < latest for condition in pod.resize)


def _is_failure(finding: Finding, phase: str, differs: bool) -> bool:
    """Return whether this finding shows a failed resize. It is a tick old, so it must still fit the pod."""
    match finding.reason:
        case "ResizeNotLanded" | "LimitDrift":
            return differs or finding.cause == "flapping"
        case "ResizeInfeasible":
            return phase != "settled" and phase != "deferred"
        case "ResizeBlocked" | "ResizeStuck":
            return phase in ("error", "in-progress") and finding.severity != "info"
    return False


def _settled(view: PodView, pod: Pod, comparisons: list[Comparison]) -> Landing:
    for each in comparisons:
        whose = f"container {each.container.subject.container}" if each.container else "the pod"
        if each.state == "unknown":
            return Landing("unknown", f"The {name_of(each.field)} of {whose} is unknown: {each.note}.", final=False)
        # Only the kubelet's word can be had on a memory request.
        unreported = each.field == "memory-request" and each.container is not None and each.granted != each.spec
        if pod.generation != 1 and not pod.config_hash and (each.state == "pending" or unreported):
            return Landing(
                "pending",
                f"The status and the spec differ in the {name_of(each.field)} of {whose}, with no resize under way."
                " The kubelet is late, or a runtime plugin rewrote the value.",
            )
    down = [each for each in pod.containers if each.role in ("app", "sidecar") and each.state != "running"]
    if ResizeHistory.of(view).attempt and any(
        each.restart_on_resize and each.waiting_reason != "CrashLoopBackOff" for each in down
    ):
        return Landing("pending", "A container is restarting for the resize.")
    if not any(each.state == "matches" for each in comparisons):
        return Landing("landed", "The kubelet reports the spec as applied. No kernel value can confirm it.")
    message = "The kernel holds what the pod declares."
    if any(each.state == "pending" for each in comparisons):
        message = "The kernel holds what the pod's status says, which is not its spec: a runtime plugin rewrote it."
    if down:
        message += f" Not running, so not verified: {', '.join(each.name for each in down)}."
    return Landing("landed", message)
