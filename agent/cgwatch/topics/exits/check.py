"""Which containers are listed as down, and the readings that a young or dying container's answer will need."""

from collections.abc import Iterator

from cgwatch.model.frame import Collect, Inspect, Reread
from cgwatch.model.pod import Container, Pod
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.rules.probes import failing_ages_s, start_budget
from cgwatch.topics.base import CheckOutcome, Claim, Revisit
from cgwatch.topics.exits.case import RECENT_S, SIGKILL, USUAL_REPORT_S, Case, DownCause
from cgwatch.topics.exits.crashes import HEAP_EXIT_CODES
from cgwatch.topics.exits.diagnosis import answer_of, case_of, diagnosis_of, is_in_doubt, keeps_dying
from cgwatch.topics.exits.listeners import LISTENERS
from cgwatch.topics.exits.meter import Exits
from cgwatch.topics.exits.rlimits import RLIMITS
from cgwatch.topics.exits.waiting import ON_ITS_WAY, unready_s
from cgwatch.topics.shared.descriptors import DESCRIPTORS
from cgwatch.topics.shared.findings import finding_of

_USUAL_CREATION_S = 60.0
_USUAL_UNREADY_S = 30.0
_LISTEN_EVERY_S = 3.0
_LISTEN_AHEAD_S = 15.0  # of the earliest kill: the check of a resting pod comes up to 10 s late
_LISTEN_UNREADY_EVERY_S = 20.0
_INSPECT_AGES_S = (0.5, 4.0, 10.0, 40.0)  # an entry point may take a while to become the program
_FRESH_DEATH_S = 10.0
_SHORT_RUN_S = 180.0
_HEAP_EXIT_CODES = {SIGKILL}.union(*HEAP_EXIT_CODES.values())


def check_down(pod: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    for container in pod.containers:
        if (spec := container.spec) and container.track and (spec.liveness_probe or spec.startup_probe):
            yield from _watch_start(pod, spec, container.track, node)
        elif spec and not container.track and (run := Exits.of(pod).runs.get(spec.name)) and run.gone_s:
            yield from [Revisit(left_s)] if (left_s := run.gone_s + USUAL_REPORT_S - node.now_s) > 0 else ()
        if (case := case_of(pod, container, node)) is None:
            continue
        yield from _readings(case, container)
        if (answer := answer_of(case)) is None:
            yield Revisit(_USUAL_UNREADY_S)
        elif (wait_s := _listed_in_s(case, answer)) is None:
            continue
        elif wait_s > 0:
            yield Revisit(wait_s)
        else:
            yield Claim(finding_of(diagnosis_of(case, answer, "warning" if keeps_dying(case, answer) else "info")))


def _listed_in_s(case: Case, answer: DownCause) -> float | None:
    """Return how much longer this state is usual, or None if the container is not down on its own account."""
    pod, spec, death = case.pod, case.spec, case.death()
    if answer.cause == "completed" or spec.role == "ephemeral":
        return None
    if pod.finished:
        return 0.0 if _is_news(case, answer) else None
    if "waiting_reason" in answer.evidence:
        if spec.waiting_reason not in ON_ITS_WAY:
            return 0.0
        return _USUAL_CREATION_S - _waited_s(case) if _is_next(pod, spec) else None
    if answer.cause == "initializing":
        return _USUAL_CREATION_S - (case.age_s(spec.started_wall_s) or 0.0)
    if spec.state != "running":
        return 0.0
    if death and is_in_doubt(case, death):
        return 0.0
    if spec.ready and not pod.is_gated:
        return None
    is_first_wait = not ((run := case.present_run) and run.was_ready)
    usual_s = failing_ages_s(spec.readiness_probe)[1] if spec.readiness_probe and is_first_wait else 0.0
    return max(usual_s, _USUAL_UNREADY_S) - unready_s(case)


def _is_next(pod: Pod, spec: Container) -> bool:
    """Return whether it is the first container that has yet to start, for which all the others wait."""
    pending = (
        each
        for each in pod.containers
        if (each.state != "terminated" or (each.termination and each.termination.exit_code))
        if each.role == "init" or each.state != "running" or (each.role == "sidecar" and not each.started)
    )
    return next(pending, None) is spec


def _waited_s(case: Case) -> float:
    times = [each.termination.finished_wall_s for each in case.pod.containers if each.termination]
    times += (case.pod.created_wall_s, *(each.started_wall_s for each in case.pod.containers))
    ages_s = [each for each in map(case.age_s, times) if each is not None]
    if case.view.track and case.view.track.first_seen_s > case.node.started_s:  # it may have waited for a node
        ages_s.append(case.node.now_s - case.view.track.first_seen_s)
    return min(ages_s, default=0.0)


def _is_news(case: Case, answer: DownCause) -> bool:
    """Return whether a finished pod ended a short while ago through this container, and nothing has made up for it."""
    pod = case.pod
    apps = [each for each in pod.containers if each.role == "app"]
    is_of_pod = pod.status_reason or pod.is_cut_short
    if is_of_pod and apps[:1] != [case.spec]:
        return False
    if not is_of_pod and (pod.phase == "Succeeded" or answer.cause == "not-started" or case.spec.role == "sidecar"):
        return False
    if (case.age_s(pod.ended_wall_s) or 0.0) >= RECENT_S:
        return False
    pods = (each.pod for each in case.node.pods.values() if each.pod and each.pod is not pod)
    others = [each for each in pods if (each.namespace, each.workload) == (pod.namespace, pod.workload)]
    newer = [each for each in others if (each.created_wall_s or 0.0) > (pod.created_wall_s or 0.0)]
    is_retrying = pod.workload and pod.workload.kind == "Job" and any(each.phase == "Failed" for each in others)
    if answer.cause == "evicted" or pod.is_cut_short:
        return True
    if pod.status_reason:  # the next pod may be refused as well
        newer = [each for each in newer if each.phase != "Pending"]
    return not any(each.finished or not is_retrying for each in newer)


def _watch_start(pod: PodView, spec: Container, track: Track, node: NodeView) -> Iterator[CheckOutcome]:
    """Read the listeners from shortly before a probe could end the start, until the probed port has opened."""
    budget, started_s = start_budget(spec), pod.time_s(spec.started_wall_s)
    if budget is None or budget.probe.port is None or started_s is None or pod.pod is None:
        return
    age_s = node.now_s - started_s
    run = Exits.of(pod).runs.get(spec.name)
    run = run if run and run.container_id == spec.id else None
    if (spec.startup_probe and spec.started) or (run and run.opened_age_s is not None):
        return
    if age_s > 2 * budget.latest_s + pod.pod.grace_s:
        if run and run.is_still_closed and age_s < RECENT_S:  # a busy kubelet is late
            yield from _collect(LISTENERS.name, track, node, _LISTEN_UNREADY_EVERY_S)
        return
    if (early_s := budget.earliest_s - _LISTEN_AHEAD_S - age_s) > 0:
        yield Revisit(early_s)
        return
    yield from _collect(LISTENERS.name, track, node, _LISTEN_EVERY_S)


def _collect(name: str, track: Track, node: NodeView, every_s: float) -> Iterator[CheckOutcome]:
    last = track.collected.get(name)
    if last is None or node.now_s - last.at_s >= every_s - 1:
        yield Collect(name, track.cgroup.id)
    yield Revisit(every_s)


def _readings(case: Case, container: ContainerView) -> Iterator[CheckOutcome]:
    """Ask for the listeners of an unready container, the runtime of one that died, and the files that it left."""
    spec, track, death, node = case.spec, container.track, case.death(), case.node
    if track and not spec.ready and spec.readiness_probe and spec.readiness_probe.port and spec.started:
        early_s = _USUAL_UNREADY_S - _LISTEN_EVERY_S - unready_s(case)
        yield from [Revisit(early_s)] if early_s > 0 else _collect(LISTENERS.name, track, node, _LISTEN_UNREADY_EVERY_S)
    if death is None or death.at_s is None:
        return
    if case.view.track and death.ended.exit_code and node.now_s - death.at_s < _FRESH_DEATH_S:
        yield Reread(case.view.track.cgroup.id)
    age_s, run = case.age_s(spec.started_wall_s), case.present_run
    if track and death.run_s is not None and max(death.run_s, age_s or 0.0) < _SHORT_RUN_S:
        # The usual pace would miss how full its memory, its descriptors and its other limits get.
        yield from (Reread(each.cgroup.id) for each in (track, case.view.track) if each)
        for collector in (DESCRIPTORS, RLIMITS):
            yield from _collect(collector.name, track, node, _LISTEN_EVERY_S)
    if track and age_s is not None and death.ended.exit_code in _HEAP_EXIT_CODES and not (run and run.process):
        seen_age_s = -1.0 if container.inspected_s is None else age_s - (node.now_s - container.inspected_s)
        if due_s := next((each for each in _INSPECT_AGES_S if each > seen_age_s), None):
            yield Inspect(track.cgroup.id) if age_s >= due_s else Revisit(due_s - age_s)
