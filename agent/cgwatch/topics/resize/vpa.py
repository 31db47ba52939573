"""When the Vertical Pod Autoscaler, in its InPlaceOrRecreate mode, gives up on a resize and evicts the pod."""

from cgwatch.model.pod import Pod
from cgwatch.model.text import format_time
from cgwatch.model.view import PodView
from cgwatch.topics.shared.landing.phase import condition_of, since_wall_s

_PATIENCE_S = {"infeasible": 0.0, "error": 0.0, "deferred": 300.0, "in-progress": 3600.0}


def boosted_containers(pod: Pod) -> frozenset[str]:
    """Return the containers that still have their start-up boost. GKE spells the annotation with `CPU`."""
    keys = (key.partition("/") for key in pod.annotations)
    return frozenset(name for prefix, _, name in keys if prefix.lower() == "vpacpustartupboost")


def eviction_wall_s(view: PodView) -> float | None:
    """Return the earliest time at which the VPA may evict the pod for its resize, or None if it will not."""
    pod = view.pod
    if pod is None or not pod.vpa_managed:
        return None
    if boosted_containers(pod):
        return None  # it evicts no pod for failing to give its boost back
    # It looks at the pending condition first, and at the other only if there is none.
    condition = condition_of(pod, "infeasible", "deferred") or condition_of(pod, "error", "in-progress")
    if condition is None or (since := since_wall_s(view, condition)) is None:
        return None
    return since + _PATIENCE_S[condition.state]


def eviction_notice(deadline_wall_s: float, now_wall_s: float) -> str:
    when = "at any moment" if deadline_wall_s <= now_wall_s else f"from {format_time(deadline_wall_s)}"
    return f"The VPA manages this pod: in InPlaceOrRecreate mode it may evict it {when}."
