"""When a stall is only `info`: the container is not there to serve anybody yet, or any more, or at all."""

from cgwatch.model.diagnosis import STARTING
from cgwatch.model.finding import DOWN
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.rules.probes import failing_ages_s
from cgwatch.topics.shared.settings import StallSettings

BATCH = "it runs to completion"
OWN_WAIT = "this is cgwatch's own wait"
_UNREADY_STARTUPS = 5  # a container that never turns ready has this many start-up times before it counts


def excuse_of(pod: PodView, container: ContainerView, node: NodeView, span_s: float) -> str | None:
    """Words to follow "since", for a stall over the last `span_s`; None if it counts in full."""
    declared, spec = pod.pod, container.spec
    if declared and declared.deleting:
        return "the pod is terminating"
    if spec and spec.role == "init":
        return "it is an init container"
    if spec and spec.role == "ephemeral":
        return "it is a debugging container"
    if declared and declared.workload and _is_batch(declared.workload.kind, declared.restart_policy):
        return BATCH
    return STARTING if _is_starting(pod, container, node, span_s) else None


def is_agent(pod: PodView) -> bool:
    """Return whether this is a pod of cgwatch's own DaemonSet, by the label that the chart gives it."""
    kind = pod.subject.workload.kind if pod.subject.workload else None
    return kind == "DaemonSet" and pod.pod is not None and pod.pod.labels.get("app.kubernetes.io/name") == "cgwatch"


def is_dying_of_memory(container: ContainerView, node: NodeView) -> bool:
    """Return whether it has a warning that it runs out of memory or heap, which explains its restarts."""
    killed, down = (node.open.get((*key, container.subject)) for key in (("OOMKilled", "memory"), (DOWN, "exits")))
    return bool((killed and killed.severity != "info") or (down and down.cause == "heap-full"))


def _is_batch(kind: str, restart_policy: str) -> bool:
    """Workflow engines make pods that end, as a Job does, under kinds of their own."""
    return kind in ("Job", "CronJob") or (kind != "Pod" and restart_policy != "Always")


def _is_starting(pod: PodView, container: ContainerView, node: NodeView, span_s: float) -> bool:
    spec, track, startup_s = container.spec, container.track, float(StallSettings.of(node.settings).startup_s)
    if spec and spec.restart_count and not is_dying_of_memory(container, node):
        return False  # the stall may be why it restarts
    if spec and not spec.started:
        return True
    if spec and (started_s := pod.time_s(spec.started_wall_s)) is not None:
        age_s = node.now_s - started_s
    elif track and track.first_seen_s > node.started_s:
        age_s = node.now_s - track.first_seen_s
    else:
        return False
    if spec and not spec.ready:
        startup_s *= _UNREADY_STARTUPS
    elif spec and pod.pod and startup_s and (ready_s := pod.time_s(pod.pod.ready_wall_s)) is not None:
        longest_s = failing_ages_s(spec.startup_probe)[1] if spec.startup_probe else startup_s * _UNREADY_STARTUPS
        if (ready_age_s := age_s - (node.now_s - ready_s)) <= longest_s:  # it took that long to turn ready
            startup_s = max(startup_s, ready_age_s)
    # The window must be clear of the start-up too.
    return startup_s > 0 and age_s - span_s < startup_s
