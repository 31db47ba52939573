"""The resizes that reached the kernel while a container kept running."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from cgwatch.model.finding import Finding, Fix, Severity
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.process import Process
from cgwatch.model.text import format_bytes, format_cores
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.recommend import change
from cgwatch.rules import runtimes
from cgwatch.rules.resize import Resource
from cgwatch.topics.shared.landing.state import ResizeHistory

_STARTUP_S = 60.0
_ROUNDING = {"memory": 65536, "cpu": 0.011}  # the largest page, and systemd's step


@dataclass(frozen=True, slots=True)
class LandedResize:
    """A limit that the kernel enforces now, and what is known of the one before. In bytes or cores."""

    view: PodView
    container: ContainerView
    resource: Resource
    limit: float
    seen_limit: float  # when we first saw this run; the same as `limit` if any resize came before that
    saw_start: bool
    changed_wall_s: float  # when the latest resize was asked for or, if we missed that, when we began to watch

    def start_limit(self, process: Process) -> float | None:
        """Return the limit under which this process started, or None if that is not certain."""
        spec, pod = self.container.spec, self.view.pod
        if spec is None or pod is None or self.seen_limit == self.limit or process.started_wall_s > self.changed_wall_s:
            return None
        # After several resizes, one that started late may have started between two of them.
        started_early = process.started_wall_s <= (spec.started_wall_s or 0.0) + _STARTUP_S
        return self.seen_limit if pod.generation == 2 or (self.saw_start and started_early) else None

    def found(
        self, process: Process, cause: str, severity: Severity, message: str, fix: Fix, **more: object
    ) -> Finding:
        return Finding(
            reason="RuntimeUnawareOfResize",
            subject=self.container.subject,
            resource=self.resource,
            cause=cause,
            severity=severity,
            message=message,
            evidence={"runtime": process.runtime, "version": process.version, "pid": process.pid} | more,
            fix=fix,
        )

    def describe(self, before: float | None) -> str:
        noun = "CPU" if self.resource == "cpu" else "memory"
        if before is None:
            return f"The {noun} limit is now {self._shown(self.limit)}"
        return f"The {noun} limit went from {self._shown(before)} to {self._shown(self.limit)} in place"

    def restart_fix(self, process: Process) -> Fix:
        fix = self._restart_fix(process)
        if process.lacks_v1_controllers and runtimes.sees_v2_limits(process) is None:
            return fix.remarked(
                "On this kernel a JDK before 25 may see no cgroup: then upgrade it, or size it by flags."
            )
        return fix

    def _restart_fix(self, process: Process) -> Fix:
        if self.resource == "cpu" and self.container.subject.container in ResizeHistory.of(self.view).boosted:
            knob = runtimes.thread_setting(process, self.limit)
            advice = f"If that does harm, set {knob.text}" if knob else "Leave it so"
            return Fix(f"It started under the VPA's CPU boost. {advice}: a restart on resize would defeat the boost.")
        if self.view.pod and self.view.pod.restart_policy == "Never":
            return Fix("Start it with the limit that it needs: a pod that never restarts cannot restart on a resize.")
        return change.restart_on_resize(self.view, self.container, self.resource).remarked("This run needs a restart.")

    def _shown(self, limit: float) -> str:
        return format_cores(limit) if self.resource == "cpu" or math.isinf(limit) else format_bytes(int(limit))


def landed_resizes(view: PodView, pod: Pod, container: ContainerView, node: NodeView) -> Iterator[LandedResize]:
    spec, track, history = container.spec, container.track, ResizeHistory.of(view)
    first = history.started_with(spec) if spec else None
    if spec is None or track is None or first is None or spec.role not in ("app", "sidecar"):
        return
    wall_offset_s = node.wall_s - node.now_s
    saw_start = history.first_generation == 1 or (view.time_s(spec.started_wall_s) or -math.inf) > node.started_s
    changed_wall_s = (history.attempt.seen_s if history.attempt else node.started_s) + wall_offset_s
    resource: Resource
    for resource in ("cpu", "memory"):
        limit = _enforced(pod, spec, track, resource)
        if limit is None or resource in spec.restart_on_resize:
            continue
        seen_limit = _limit(first, resource) or math.inf
        # A JVM's heap cap can prove a resize that came before we were watching. Nothing else can.
        if seen_limit != limit or (resource == "memory" and not saw_start and pod.generation is not None):
            yield LandedResize(view, container, resource, limit, seen_limit, saw_start, changed_wall_s)


def _limit(resources: Resources | None, resource: str) -> float | None:
    if resources is None:
        return None
    if resource == "memory":
        return resources.memory_limit_bytes
    return resources.cpu_limit_millicores and resources.cpu_limit_millicores / 1000


def _enforced(pod: Pod, spec: Container, track: Track, resource: str) -> float | None:
    """Return the limit in the pod's status if the kernel holds it. Another check reports one that it does not."""
    limit = _limit(spec.status, resource) or _limit(pod.status or pod.spec, resource)
    actual = track.memory_limit_bytes if resource == "memory" else track.cpu_limit_cores
    return limit if limit and actual is not None and abs(actual - limit) < _ROUNDING[resource] else None
