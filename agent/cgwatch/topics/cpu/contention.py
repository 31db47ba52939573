"""Is it waiting for a CPU, and who has it?"""

import heapq
import math
from collections import Counter
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix, Subject
from cgwatch.model.need import Need
from cgwatch.model.sample import increase
from cgwatch.model.text import format_cores, format_share
from cgwatch.model.view import ContainerView, NodeView, PodView, once_a_frame
from cgwatch.recommend.needs import ROUNDING_CORES
from cgwatch.topics.cpu.case import Attribution, CpuCase
from cgwatch.topics.cpu.pools import lone_interpreter
from cgwatch.topics.shared.advice import advise
from cgwatch.topics.shared.cpu_window import CpuMeter
from cgwatch.topics.shared.queueing import LEAST_WAITING_SHARE, busy_thread_count, node_shares
from cgwatch.topics.shared.usage import innermost_unit_changes

_NEIGHBOUR_CORES = 0.1
_NEIGHBOURS_NAMED = 3
_OUTSIDE_SHARE = 0.2  # of the node, from which its own processes are named too
_GREEDY_LEAST_CORES = 0.3

_Users = tuple[list[tuple[float, Subject, str]], float]
"""Each active container's use, subject and cgroup, the busiest first; and their total use."""


class _Greedy(NamedTuple):
    pod: PodView
    container: ContainerView
    need: Need  # of a limit
    use_cores: float


def steal_share(case: CpuCase) -> float:
    shares = node_shares(case.node, case.window.start_s)
    return shares[1] if shares else 0.0


def judge_contention(case: CpuCase, share: float) -> Attribution:
    window = case.window
    neighbours, others_cores = _neighbours(case)
    busy_share, stolen_share = node_shares(case.node, window.start_s) or (None, None)
    takers = [(cores, str(name)) for cores, name in neighbours]
    units: list[tuple[float, str]] = []
    cpus, cpu_count = case.track.sample.cpus, case.node.host.cpu_count
    if busy_share and cpu_count and (cpus is None or len(cpus) >= cpu_count):
        outside_cores = busy_share * cpu_count - window.use_cores - others_cores
        if outside_cores >= _OUTSIDE_SHARE * cpu_count:
            units = _busiest_units(case)
            rest_cores = outside_cores - sum(cores for cores, _ in units)
            outside = f"{'other ' if units else ''}processes outside containers"
            least_s = rest_cores * window.span_s / cpu_count / 2  # or it cannot have used much of that
            ended = ", ".join(name for name, run_s in _short_lived(case.node, window.start_s) if run_s >= least_s)
            rest = (rest_cores, f"containers of {ended} that have since ended, or {outside}" if ended else outside)
            takers = sorted([*takers, *units, *[rest] * (rest_cores >= _NEIGHBOUR_CORES)], reverse=True)
    if takers:
        who = "The CPUs went to " + ", ".join(f"{name} ({format_cores(cores)})" for cores, name in takers) + "."
    else:
        who = "No other container took much on its own."
    if stolen_share and stolen_share >= LEAST_WAITING_SHARE:
        who += f" The hypervisor took {format_share(stolen_share)} of the node."
    return Attribution(
        reason="CPUContended",
        message=f"It waits for a free CPU {format_share(share)} of the time, "
        f"and gets only {format_cores(window.use_cores)}. {who}",
        evidence={
            "neighbours": [{"name": str(name), "use_cores": round(cores, 3)} for cores, name in neighbours],
            "units": [{"name": name, "use_cores": round(cores, 3)} for cores, name in units],
            "node_busy_share": None if busy_share is None else round(busy_share, 3),
            "node_steal_share": None if stolen_share is None else round(stolen_share, 3),
        },
        advise=lambda: _advice(case, share, neighbours),
    )


def _neighbours(case: CpuCase) -> tuple[list[tuple[float, Subject]], float]:
    """The few busiest of the other containers that may run on its CPUs, and the cores that all of them use."""
    users, total_cores = _users(case.node, case.window.start_s, case.track.sample.cpus)
    if case.track.cgroup.kind == "unit":
        own_cores = sum(cores for cores, _, path in users if _is_related(case, path))
    else:
        own_cores = case.window.use_cores
    others = ((cores, subject) for cores, subject, path in users if not _is_related(case, path))
    busiest = [pair for pair in islice(others, _NEIGHBOURS_NAMED) if pair[0] >= _NEIGHBOUR_CORES]
    return busiest, total_cores - own_cores


@once_a_frame
def _users(node: NodeView, start_s: float, cpus: frozenset[int] | None) -> _Users:
    users = []
    for pod, each in node.running():
        if each.track is None or (each.track.sampled_s or -math.inf) < start_s:
            continue
        if cpus and (theirs := each.track.sample.cpus) and theirs is not cpus and cpus.isdisjoint(theirs):
            continue
        if (cores := CpuMeter.of(each).use_cores(start_s, pod.read_s)) is not None:
            users.append((cores, each.subject, each.track.cgroup.path))
    return sorted(users, key=itemgetter(0), reverse=True), sum(cores for cores, _, _ in users)


@once_a_frame
def _short_lived(node: NodeView, start_s: float) -> list[tuple[str, int]]:
    """Return the workloads whose containers ended since `start_s`, with the seconds that they ran, longest first."""
    run_s: Counter[str] = Counter()
    for pod in node.pods.values():
        for ended in (each.spec.termination for each in pod.containers if each.spec and each.spec.termination):
            if (ended_s := pod.time_s(ended.finished_wall_s)) and ended_s > start_s and (owner := pod.subject.workload):
                lasted_s = (ended.finished_wall_s or 0.0) - (ended.started_wall_s or 0.0)
                run_s[f"{owner.kind} {pod.subject.namespace}/{owner.name}"] += math.ceil(
                    min(lasted_s, ended_s - start_s)
                )
    return run_s.most_common(_NEIGHBOURS_NAMED)


def _busiest_units(case: CpuCase) -> list[tuple[float, str]]:
    """Of the node's own systemd units, but for those that are watched as containers."""
    watched = set() if case.node.knows_pods else {part for path in case.node.pods for part in path.split("/")}
    uses = (
        ((increase(before.cpu_usage_us, after.cpu_usage_us) or 0) / 1e6 / span_s, name)
        for name, before, after, span_s in innermost_unit_changes(case.node, case.window.start_s)
        if name not in watched
    )
    return [use for use in heapq.nlargest(_NEIGHBOURS_NAMED, uses) if use[0] >= _NEIGHBOUR_CORES]


def _is_related(case: CpuCase, path: str) -> bool:
    """Itself, or, outside Kubernetes, a unit above or below it, whose use includes its own or is part of it."""
    ours, theirs = case.track.cgroup.path + "/", path + "/"
    return ours.startswith(theirs) or theirs.startswith(ours)


def _advice(case: CpuCase, share: float, neighbours: list[tuple[float, Subject]]) -> Advice:
    """A higher request where it can use one and the node has room. Else a limit on a neighbour, or a move."""
    greedy, need = _greedy_neighbour(case, neighbours), _request_need(case, share)
    advice = None
    if need:
        advice = advise(case.pod, case.container, case.node, need)
    if advice and advice.kind != "move":
        advice = advice.remarked(
            "On a busy node the request decides its share of the CPUs; a higher limit would not help."
        )
        if greedy is None:
            return advice
        other_way = f"Or set a CPU limit on {greedy.container.subject}, which uses more than it requests."
        return advice.remarked(other_way)
    why = "This node has no room for a higher request." if need else "It already requests all that it can use."
    if greedy:
        limit = advise(greedy.pod, greedy.container, case.node, greedy.need, in_place=False)
        if limit.value and limit.value < 1000 * greedy.use_cores:
            fix, name = limit.lasting, greedy.container.subject
            text = f"{why} {name} uses more than it requests. {fix.text} Or move one of them."
            return Advice("neighbour", f"limit {name.pod}", replace(fix, text=text))
    text = f"{why} Move it, or what takes the CPUs, to another node."
    return Advice("move", "move it to a quieter node", Fix(text))


def _request_need(case: CpuCase, share: float) -> Need | None:
    """Return the request that would end its wait; None if it already requests all that it can use."""
    spec, use_cores = case.container.spec, case.window.use_cores
    present_cores = ((spec.allocated or spec.spec).cpu_request_millicores or 0) / 1000 if spec else 0.0
    # Without the wait it would run for that time too, on as many CPUs as it runs on now.
    cpus = max(1.0, use_cores / max(0.05, 1 - share))
    wanted_cores = max(use_cores + share * cpus, 1.5 * present_cores)
    threads = 1 if lone_interpreter(case.container) and use_cores <= 1 else busy_thread_count(case.container)
    usable_cores = min(max(threads or round(cpus), use_cores), case.cpu_count or math.inf)
    if case.limit_cores > present_cores + ROUNDING_CORES:  # else the two can only rise together
        usable_cores = min(usable_cores, case.limit_cores)
    if min(wanted_cores, usable_cores) <= present_cores:
        return None
    return Need(
        field="cpu-request",
        at_least=1000 * round(wanted_cores, 2),
        at_most=1000 * usable_cores,
        cause="contended",
        span_s=case.window.span_s,
        is_harmed=True,
    )


def _greedy_neighbour(case: CpuCase, neighbours: list[tuple[float, Subject]]) -> _Greedy | None:
    """The busiest that uses more than it requests, and a limit for it. Never a part of the node, or a replica."""
    own = case.container.subject
    for cores, subject in neighbours:
        kind = subject.workload.kind if subject.workload else None
        if kind in (None, "DaemonSet") or subject.namespace == "kube-system" or cores < _GREEDY_LEAST_CORES:
            continue
        if (subject.namespace, subject.workload) == (own.namespace, own.workload):
            continue
        pod, container = _running_by_subject(case.node)[subject]
        request_cores = (container.spec.spec.cpu_request_millicores or 0) / 1000 if container.spec else 0.0
        if pod.pod and not pod.pod.config_hash and cores > request_cores:
            at_least = 1000 * max(request_cores, cores / 2)
            need = Need(field="cpu-limit", at_least=at_least, cause="neighbour", span_s=case.window.span_s)
            return _Greedy(pod, container, need, cores)
    return None


@once_a_frame
def _running_by_subject(node: NodeView) -> dict[Subject, tuple[PodView, ContainerView]]:
    return {container.subject: (pod, container) for pod, container in node.running()}
