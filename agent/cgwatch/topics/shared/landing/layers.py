"""Spec, allocation, status and kernel, side by side, for each value of a pod and of its containers."""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from cgwatch.model.field import FIELDS, Field, is_limit
from cgwatch.model.pod import Container, Pod
from cgwatch.model.sample import UNLIMITED, Limit
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.rules.expected import amount, as_read_back, declared, pod_total, spec_total
from cgwatch.topics.shared.landing import policy
from cgwatch.topics.shared.landing.ceilings import Ceiling, left_behind
from cgwatch.topics.shared.landing.phase import is_refused, phase_of
from cgwatch.topics.shared.landing.reading import CgroupValue, read
from cgwatch.topics.shared.landing.state import ResizeHistory

LayerState = Literal[
    "matches",  # the kernel holds the spec
    "pending",  # it does not, and need not yet
    "differs",  # it holds nothing that the pod accounts for
    "refused",  # it holds what the kubelet did not grant
    "not-verifiable",
    "unknown",  # there should be a value, and we could not read it
]


@dataclass(frozen=True, slots=True)
class Comparison:
    """Declared amounts are millicores or bytes, UNLIMITED where there is none, and None where we cannot tell."""

    container: ContainerView | None  # None for the pod's cgroup
    field: Field
    spec: Limit
    granted: Limit  # what the kubelet says is in force
    reading: CgroupValue | None
    state: LayerState
    note: str | None = None
    ceiling: Ceiling | None = None  # the limit's own file may be right, and this is why the state is `differs`

    @property
    def is_fault(self) -> bool:
        return self.state in ("differs", "refused")

    @property
    def cgroup_id(self) -> int | None:
        """The container's own, whichever of crun's two levels binds."""
        track = self.container.track if self.container else self.reading and self.reading.track
        return track.cgroup.id if track else None

    @property
    def level(self) -> str:
        return "pod" if self.container is None else "container"


def compare(view: PodView, node: NodeView) -> list[Comparison]:
    """Containers first, then the pod. Empty for a pod that is not meant to have cgroups."""
    pod = view.pod
    if pod is None or pod.finished:
        return []
    judge = _Judge(view, pod, node)
    containers = [each for each in view.containers if each.spec and each.spec.role != "ephemeral"]
    return [judge.compare(container, field) for container in (*containers, None) for field in FIELDS]


def _is_idle(track: Track | None) -> bool:
    """Under cpu.idle the weight reads as 0, or on newer kernels as 1."""
    levels = (track, track.inner) if track else ()
    return any(level and (level.sample.cpu_idle or level.sample.cpu_weight == 0) for level in levels)


class _Judge:
    def __init__(self, view: PodView, pod: Pod, node: NodeView) -> None:
        self.view, self.pod, self.node = view, pod, node
        self.under_way = phase_of(pod) in ("unseen", "in-progress", "error")
        self.refused = is_refused(pod)
        self.sandboxed = policy.is_sandboxed(view, pod)

    def compare(self, container: ContainerView | None, field: Field) -> Comparison:
        spec, granted = self._amounts(container.spec if container else None, field)
        reading = read(container.track if container else self.view.track, field, self.node)
        state: LayerState
        if note := self._nothing_to_verify(container, field, spec):
            state = "not-verifiable"
        elif reading is None:
            found = (container or self.view).track is not None
            state, note = "unknown", "its file cannot be read" if found else "no cgroup was found"
        else:
            state, note = self._state(container, reading, spec, granted), None
            if state != "matches" and (note := self._excuse(container, reading, spec)):
                state = "not-verifiable"
            is_settled = state in ("matches", "not-verifiable") and not self.under_way and not self.refused
            if (
                is_settled
                and isinstance(spec, int)
                and (ceiling := left_behind(self.view, self.pod, container, field, spec, self.node))
            ):
                return Comparison(container, field, spec, granted, reading, "differs", ceiling.text, ceiling)
        return Comparison(container, field, spec, granted, reading, state, note)

    def _amounts(self, container: Container | None, field: Field) -> tuple[Limit, Limit]:
        pod = self.pod
        pod_spec, pod_granted = declared(pod.spec, field), self._granted_to_pod(field)
        if container is None and pod.qos_class == "BestEffort":
            return UNLIMITED, UNLIMITED  # the kubelet gives it the least weight, whatever its overhead
        if container is None:
            return spec_total(pod, field), pod_total(pod, field, lambda each: self._granted(each, field), pod_granted)
        if amount(container.spec, field) is None and is_limit(field) and pod_spec != UNLIMITED:
            return pod_spec, pod_granted if pod_granted == pod_spec else None  # the status has it rounded
        return declared(container.spec, field), self._granted(container, field)

    def _granted_to_pod(self, field: Field) -> Limit:
        """Pod-level status is read from the pod's cgroup, so it is a witness only to what was there before.

        It holds the overhead, as the allocation does. What is returned is without, like the spec.
        """
        spec = declared(self.pod.spec, field)
        if spec == UNLIMITED or not (self.refused or self.under_way):
            return spec
        reported = amount(self.pod.status if is_limit(field) else self.pod.allocated, field)
        overhead = amount(self.pod.overhead, field) or 0
        if reported is None or not isinstance(spec, int):
            return None
        unchanged = reported == spec or reported in as_read_back(field, spec + overhead)
        return spec if unchanged else max(reported - overhead, 1)

    def _granted(self, container: Container, field: Field) -> Limit:
        spec, status = declared(container.spec, field), amount(container.status, field)
        if spec == UNLIMITED:  # a resize cannot remove a value, but a runtime plugin can add one
            return status if status and is_limit(field) and self.pod.spec is None else UNLIMITED
        if self.refused:
            return self._granted_despite_refusal(container, field)
        if status is None and container.status is not None and self.pod.generation != 1:
            return UNLIMITED  # the spec may just have gained it
        return status or spec

    def _granted_despite_refusal(self, container: Container, field: Field) -> Limit:
        """A restart can put refused values into the status; the allocation is never wrong."""
        if not is_limit(field) or (self.pod.qos_class == "Guaranteed" and self.pod.spec is None):
            request: Field = "cpu-request" if field.startswith("cpu") else "memory-request"
            if allocated := amount(container.allocated, request):
                return allocated
        if container.role == "init" and container.status is None:
            return declared(container.spec, field)
        return amount(container.status, field)

    def _nothing_to_verify(self, container: ContainerView | None, field: Field, spec: Limit) -> str | None:
        if field == "memory-request":
            return "a memory request has no kernel value"
        if self.pod.has_claimed_resources:
            return "resource claims add to the pod's values"
        if spec == UNLIMITED and not is_limit(field):
            return "there is no request"
        if field == "cpu-request" and _is_idle(container.track if container else self.view.track):
            return "cpu.idle takes the place of its weight"
        if container is None:
            if any(track.cgroup.stray for track in self.view.container_tracks):
                return "the containers run outside the pod cgroup: the cgroup drivers disagree"
            return "a container has no limit, so the pod has none" if spec == UNLIMITED else None
        if container.spec is not None and container.spec.state != "running":
            return "it is not running"
        if self.sandboxed:
            return "it runs in a sandbox that the host cannot see into"
        if container.track is not None and container.track.sample.populated == 0:
            return "its cgroup holds no process"
        return None

    def _state(self, container: ContainerView | None, reading: CgroupValue, spec: Limit, granted: Limit) -> LayerState:
        holds_spec = reading.holds(spec)
        if self.under_way:
            return "matches" if holds_spec else "pending"
        if self.refused:
            return self._state_despite_refusal(container, reading, holds_spec, granted)
        if holds_spec:
            return "matches"
        # Without observedGeneration, a status that lags behind the spec may be any number of patches old.
        if granted != spec and (reading.holds(granted) or self.pod.observed_generation is None):
            return "pending"
        return "differs"

    def _state_despite_refusal(
        self, container: ContainerView | None, reading: CgroupValue, holds_spec: bool, granted: Limit
    ) -> LayerState:
        runtime = policy.runtime_of(self.view, self.node)
        stale_status = runtime is not None and not runtime.reports_resources
        if granted is None or reading.holds(granted) or stale_status:
            return "matches" if holds_spec else "pending"
        if holds_spec:
            return "refused"
        # A runtime plugin may have rewritten the status, which the pod's cgroup does not follow.
        if container is not None and container.spec is not None:
            return "pending" if reading.holds(amount(container.spec.status, reading.field)) else "differs"
        return "pending" if is_limit(reading.field) and self._is_rewritten(reading.field) else "differs"

    def _is_rewritten(self, field: Field) -> bool:
        """Could a status limit be a plugin's? Not if we saw the pod's cgroup agree with the spec before the refusal."""
        return self.view.track is None or not ResizeHistory.of(self.view).log_of(self.view.track.cgroup.id, field)

    def _differs_by_finished_init(self, reading: CgroupValue, spec: Limit) -> bool:
        """Return whether the pod's cgroup is right but for init containers that will not run again.

        The kubelet writes the pod's cgroup only on the way to resizing a running container.
        """
        pod, field = self.pod, reading.field
        ended = (each for each in pod.containers if each.role == "init" and each.state == "terminated")
        finished = {each.name for each in ended if each.termination and each.termination.exit_code == 0}
        if not finished or pod.spec or reading.value == UNLIMITED:
            return False
        needed = spec_total(replace(pod, containers=tuple(c for c in pod.containers if c.name not in finished)), field)
        fits = reading.holds(needed) or not reading.is_below(needed)
        return isinstance(needed, int) and needed != spec and fits and reading.is_below(spec)

    def _excuse(self, container: ContainerView | None, reading: CgroupValue, spec: Limit) -> str | None:
        pod, node, field = self.pod, self.node, reading.field
        if pod.config_hash and any(amount(each.spec, field) != amount(each.status, field) for each in pod.containers):
            return "admission may have changed this mirror of a static pod"
        if container is None and self._differs_by_finished_init(reading, spec):
            return "only an init container that has finished would need another value"
        if field == "cpu-limit" and policy.has_quota_tuner(node):
            return "a quota tuner runs on this node"
        if field == "cpu-limit" and policy.shares_cpus(pod, container):
            return "CRI-O adds the shared CPUs to its quota"
        log = container and container.track and ResizeHistory.of(self.view).log_of(container.track.cgroup.id, field)
        if log and log.created_for == spec and log.right == reading.value:
            return "it was created with this value: a runtime plugin changed it"
        if pod.qos_class == "BestEffort" and policy.runs_koordlet(node):
            return "koordlet limits BestEffort pods by their batch resources"
        if reading.value != UNLIMITED:
            return None
        if container is not None and container.spec is not None and amount(container.spec.spec, field) is None:
            return "the pod cgroup holds its limit"
        return policy.why_no_quota(self.view, pod, container, node) if field == "cpu-limit" else None
