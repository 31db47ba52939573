"""Is a CPU limit about to make a container miss a probe, and when is its start over?"""

from cgwatch.model.pod import Container, Pod
from cgwatch.rules.probes import StartBudget, ends_like_a_failed_start, start_budget, would_miss_probe

THROTTLED_SHARE = 0.8  # of the periods: from here on, the limit is what holds the start back
LONGEST_RAISE_S = 600.0
_SHORTEST_BUDGET_S = 8.0  # with less left than this, there is no time to wait and see


def has_looped(pod: Pod, container: Container, budget: StartBudget) -> bool:
    """Return whether its last run ended as one does that never passes the probe."""
    end = container.termination
    if not (end and end.started_wall_s and end.finished_wall_s) or end.reason == "OOMKilled":
        return False
    return ends_like_a_failed_start(budget, end.finished_wall_s - end.started_wall_s, pod.grace_s)


def is_starting(pod: Pod, container: Container, age_s: float) -> bool:
    """Return whether a probe may yet kill it for starting too slowly.

    A container with a liveness probe alone is ready at once. There only a run that was killed shows a slow start.
    """
    if (budget := start_budget(container)) is None or container.state != "running":
        return False
    if budget.kind == "startup":
        return not container.started
    is_unready = not container.ready if container.readiness_probe else has_looped(pod, container, budget)
    return is_unready and age_s <= budget.latest_s


def is_in_danger(pod: Pod, container: Container, age_s: float) -> bool:
    """Return whether a start that is throttled now should get more CPU."""
    budget = start_budget(container)
    assert budget is not None
    is_late = would_miss_probe(budget, age_s) or budget.earliest_s - age_s < _SHORTEST_BUDGET_S
    return is_late or has_looped(pod, container, budget)


def is_over(pod: Pod, container: Container, age_s: float) -> bool:
    """Return whether it no longer needs the raised limit: it is ready, or no probe will kill it for being late."""
    budget = start_budget(container)
    if budget is None:
        return True
    if is_starting(pod, container, age_s):
        return False
    return container.ready or age_s > budget.latest_s
