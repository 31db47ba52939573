"""What a node's reports say of a resize: whether it would land, and whether it has."""

from collections.abc import Sequence
from typing import get_args

from cgwatch.model.pod import Pod
from cgwatch.model.report import Report
from cgwatch.model.verification import Landing, Plan, PlanOutcome
from cgwatch.resize.cluster import InterferenceError, Outlook
from cgwatch.resize.harm import interference
from cgwatch.rules.resize import values_of


def outlook_of(plans: Sequence[Plan | None]) -> Outlook:
    """The worst of the plans for a pod's containers. None is one that could not be made."""
    known = [each for each in plans if each]
    if len(known) < len(plans):
        return Outlook("unknown", "Its agent could not fetch the pod, or the pod has ended.")
    worst = min(known, key=lambda each: get_args(PlanOutcome).index(each.outcome))
    return Outlook(worst.outcome, " ".join(each.message for each in worst.predictions))


def landing_of(resized: Pod, report: Report, taking_back: bool, until_ready: bool) -> Landing:
    """`final` once there is no use in waiting. Raises InterferenceError if the pod has moved on without us."""
    seen = next((each for each in report.verifications if each.pod.uid == resized.uid), None)
    if seen is None:
        raise InterferenceError(f"{resized.name} was deleted")
    pod, landing = seen.pod, seen.landing
    is_behind = (pod.generation or 0) < (resized.generation or 0)
    if is_behind or (not seen.is_fresh and values_of(pod) != values_of(resized)):
        return Landing("pending", "Its agent has not seen the change.", final=False)
    if why := interference(resized, pod):
        raise InterferenceError(why)
    for each in pod.resize if not taking_back else ():
        if each.state in ("deferred", "infeasible") and each.observed_generation in (None, pod.generation):
            return Landing("failed", f"the kubelet calls it {each.state}: {each.message}")
    if landing.outcome == "landed":
        waits = until_ready and not all(each.ready for each in pod.containers if each.role in ("app", "sidecar"))
        return Landing("pending", "It is not ready after its restart.", final=False) if waits else landing
    # Findings on the resize that is being taken back take a moment to close.
    return Landing(landing.outcome, landing.message, final=landing.outcome == "failed" and not taking_back)
