"""RuntimeUnawareOfResize: did the program notice its resize?"""

from collections.abc import Iterator

from cgwatch.model.finding import Finding, Reason, Undecided, gravest
from cgwatch.model.frame import Inspect
from cgwatch.model.process import Inspection
from cgwatch.model.view import NodeView, PodView
from cgwatch.topics.base import CONFIRM_AFTER_S, CheckOutcome, Claim, PodCheck
from cgwatch.topics.resize.runtime.heap import heap_finding
from cgwatch.topics.resize.runtime.landed import LandedResize, landed_resizes
from cgwatch.topics.resize.runtime.pools import pool_findings
from cgwatch.topics.shared.landing.state import ResizeHistory

_REASONS: tuple[Reason, ...] = ("RuntimeUnawareOfResize",)
_REINSPECT_S = 300.0  # a supervisor may have restarted the program
_CLOSE_AFTER_S = 10.0  # in the next resize, the status and the kernel disagree for a moment


def check_runtimes(view: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    pod = view.pod
    if pod is None or pod.generation == 1 or pod.deleting:
        return
    for container in view.containers:
        resizes = list(landed_resizes(view, pod, container, node))
        if not resizes or container.track is None:
            continue
        inspection = container.inspection
        findings = [_worst_finding(resize, inspection, node) for resize in resizes] if inspection else []
        inspected_s, attempt = container.inspected_s, ResizeHistory.of(view).attempt
        outdated = inspected_s is None or (attempt is not None and inspected_s < attempt.seen_s)
        # A resize that is under way may be about to restart the container.
        open_after_s = CONFIRM_AFTER_S if outdated or pod.resize else 0.0
        yield from (Claim(finding, open_after_s, _CLOSE_AFTER_S) for finding in findings if finding)
        if outdated or (any(findings) and node.now_s - (inspected_s or 0.0) > _REINSPECT_S):
            yield Inspect(container.track.cgroup.id)
        if inspection is None:
            yield Undecided(_REASONS, "the processes of a changed pod have not been inspected yet")
        elif attempt is None and any(
            each.runtime == "jvm" and not each.heap_cap_bytes for each in inspection.processes
        ):
            why = "its heap cap could not be read" if inspection.privileged else "reading its heap takes inspection"
            yield Undecided(_REASONS, f"a JVM's pod changed before cgwatch looked, and {why}")


def _worst_finding(resize: LandedResize, inspection: Inspection, node: NodeView) -> Finding | None:
    # The oldest first, so that the finding does not change with whichever was busiest.
    processes = sorted(inspection.processes, key=lambda process: (process.started_wall_s, process.pid))
    if resize.resource == "memory":
        return gravest(heap_finding(resize, process, inspection, node) for process in processes)
    return gravest(pool_findings(resize, processes, inspection, node))


CHECKS = (PodCheck("runtime-resize", _REASONS, check_runtimes, wakes_on="limits", every_s=2.0),)
