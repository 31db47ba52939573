"""Where the API says a pod's resize stands."""

from typing import Literal

from cgwatch.model.pod import Pod, ResizeCondition
from cgwatch.model.view import NodeView, PodView
from cgwatch.topics.shared.landing.state import ResizeHistory

ResizePhase = Literal["settled", "unseen", "deferred", "infeasible", "in-progress", "error"]


def phase_of(pod: Pod) -> ResizePhase:
    """With two conditions, the one under way wins: the kernel may then hold any mixture of old and new."""
    states = {condition.state for condition in pod.resize}
    observed, generation = pod.observed_generation, pod.generation
    # A mirror pod's generation is not the one that the kubelet runs.
    if "proposed" in states or (observed and generation and observed < generation and not pod.config_hash):
        return "unseen"
    ranked: tuple[ResizePhase, ...] = ("error", "in-progress", "infeasible", "deferred")
    return next((phase for phase in ranked if phase in states), "settled")


def condition_of(pod: Pod, *states: str) -> ResizeCondition | None:
    return next((condition for condition in pod.resize if condition.state in states), None)


def is_refused(pod: Pod) -> bool:
    """The spec holds values that the kubelet has not granted."""
    return condition_of(pod, "deferred", "infeasible") is not None


def since_wall_s(view: PodView, condition: ResizeCondition | None) -> float | None:
    if condition is not None and condition.since_wall_s is not None:
        return condition.since_wall_s
    return ResizeHistory.of(view).phase_since_wall_s


def age_s(view: PodView, node: NodeView, condition: ResizeCondition | None) -> float:
    since_s = view.time_s(condition.since_wall_s) if condition else None
    since_s = ResizeHistory.of(view).phase_since_s if since_s is None else since_s
    return 0.0 if since_s is None else node.now_s - since_s
