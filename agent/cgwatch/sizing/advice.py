"""One row of advice for each container of each workload. `-o json` prints these types, so their fields are public."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from cgwatch.model.action import EDIT_TEMPLATE, Action, Edit, Target
from cgwatch.model.field import FIELDS, Field, resource_of
from cgwatch.model.pod import Container, Pod, Resources, Workload
from cgwatch.model.text import format_duration
from cgwatch.rules.expected import amount, qos_class
from cgwatch.rules.resize import edit_of, pod_after, request_and_limit, valid_resize
from cgwatch.sizing.amounts import Verdict
from cgwatch.sizing.cpu import CpuSizing
from cgwatch.sizing.history import DAY_S, ContainerHistory, Grid, History, WorkloadHistory
from cgwatch.sizing.memory import MemorySizing
from cgwatch.sizing.policy import Policy

# Where the template cannot be seen: the sidecars that well-known webhooks add to pods.
_USUALLY_INJECTED = frozenset(
    {"istio-proxy", "linkerd-proxy", "vault-agent", "daprd", "consul-dataplane", "kuma-sidecar"}
)
_LEAST_RUNS = 3
_LEAST_STEPS = 4


class Values(Struct, frozen=True):
    """In `current`, None is a request that is not set. In `advised` it is no advice."""

    cpu_request_cores: float | None = None
    cpu_limit_cores: float | Literal["max"] | None = None
    memory_request_bytes: int | None = None
    memory_limit_bytes: int | Literal["max"] | None = None


class Use(Struct, frozen=True):
    history_s: float
    cpu_busy_cores: float | None
    cpu_stall_share: float | None
    cpu_stall_estimated: bool
    memory_peak_bytes: int | None
    memory_stall_share: float | None
    oom_kills: int | None


class Freed(Struct, frozen=True):
    """Requests, over all replicas. What is added is negative."""

    cpu_cores: float = 0.0
    memory_bytes: int = 0


class Row(Struct, frozen=True):
    namespace: str
    workload: Workload
    container: str
    replicas: int
    current: Values
    use: Use
    advised: Values
    freed: Freed
    judged: bool  # False if there is too little history
    harmed: bool  # stalled, killed or leaking at its present values
    reason: str
    action: Action | None

    @property
    def has_advice(self) -> bool:
        return self.advised != Values()


class _Judgement(NamedTuple):
    use: Use
    verdicts: dict[str, Verdict]  # by resource
    judged: bool
    was_stalled: bool


def advise(history: History, policy: Policy) -> list[Row]:
    """Sorted by namespace and workload."""
    workloads = sorted(history.workloads, key=lambda each: (each.pod.namespace, each.workload.name, each.workload.kind))
    return [row for workload in workloads for row in _rows(workload, history.grid, policy)]


def _rows(workload: WorkloadHistory, grid: Grid, policy: Policy) -> Iterator[Row]:
    pod = workload.pod  # takes on each change in turn, since the QoS class is the whole pod's
    target = Target(pod.namespace, pod.name, workload.workload, static=pod.config_hash is not None)
    for container in workload.pod.containers:
        if container.role not in ("app", "sidecar"):
            continue
        judgement = _judge(workload, container, grid, policy)
        edits: list[Edit] = []
        for resource, verdict in judgement.verdicts.items():
            edits += (new := _edits(pod, container.name, resource, verdict))
            pod = pod_after(pod, new)
        before, after = container.spec, _container(pod, container.name).spec
        harm_first = sorted(judgement.verdicts.values(), key=lambda each: not each.harmed)
        reasons = list(dict.fromkeys(each.reason for each in harm_first if each.reason))
        if edits and (qos := qos_class(workload.pod)) != "Burstable":
            reasons.append("stays Guaranteed" if qos == "Guaranteed" else "turns from BestEffort to Burstable")
        injected = container.name in (_USUALLY_INJECTED if workload.injected is None else workload.injected)
        reasons += ["injected, so set it where it is injected"] if edits and injected else []
        yield Row(
            namespace=pod.namespace,
            workload=workload.workload,
            container=container.name,
            replicas=workload.replica_count,
            current=_values(before, FIELDS),
            use=judgement.use,
            advised=_values(after, tuple(each for each in FIELDS if amount(before, each) != amount(after, each))),
            freed=_freed(before, after, workload.replica_count),
            judged=judgement.judged,
            harmed=any(each.harmed for each in judgement.verdicts.values()),
            reason="; ".join(reasons) or _all_clear(judgement, before),
            action=Action(EDIT_TEMPLATE, target, tuple(edits)) if edits and not injected else None,
        )


def _judge(workload: WorkloadHistory, container: Container, grid: Grid, policy: Policy) -> _Judgement:
    history = workload.containers.get(container.name) or ContainerHistory()
    cpu, memory = CpuSizing(history, container.spec, grid, policy), MemorySizing(history, container.spec, grid)
    observed_s: dict[int, float] = defaultdict(float)
    for window in history.windows():
        if window.observed_s:
            observed_s[window.age] = max(observed_s[window.age], min(window.observed_s, grid.window_s))
    (busy_cores, cpu_stall, estimated), (peak_bytes, memory_stall, kills) = cpu.use(), memory.use()
    use = Use(
        sum(observed_s.values()),
        _rounded(busy_cores),
        _rounded(cpu_stall),
        estimated,
        None if peak_bytes is None else round(peak_bytes),
        _rounded(memory_stall),
        kills,
    )
    lack = workload.unseen or _lack_of_history(observed_s, workload.workload, grid, policy)
    verdicts = {}
    for resource, sizing in (("cpu", cpu), ("memory", memory)):
        owner, harm = workload.autoscalers.get(resource), sizing.harm()
        noun = "CPU" if resource == "cpu" else resource
        owned = "resources" if list(workload.autoscalers.values()) == ["VPA", "VPA"] else noun
        why = lack or {"HPA": f"an HPA scales on its {noun}", "VPA": f"a VPA sets its {owned}", None: ""}[owner]
        if (
            not why
            and resource == "cpu"
            and cpu.only_waits()
            and (workload.pod.spec or Resources()).cpu_limit_millicores
        ):
            why = "the pod's own CPU limit may be the cause"
        if why and harm:
            verdicts[resource] = Verdict(reason=f"{harm}, but {why}", harmed=True)
        elif why:
            verdicts[resource] = Verdict(reason="" if lack and (cpu.harm() or memory.harm()) else why)
        else:
            verdicts[resource] = sizing.verdict(
                guaranteed=qos_class(workload.pod) == "Guaranteed" and not workload.pod.spec
            )
    return _Judgement(use, verdicts, not lack, cpu.was_stalled())


def _lack_of_history(observed_s: dict[int, float], workload: Workload, grid: Grid, policy: Policy) -> str:
    if not observed_s:
        return "no history"
    total_s, needed_s = sum(observed_s.values()), max(policy.needed_history_s(grid), _LEAST_STEPS * grid.step_s)
    if workload.kind == "CronJob":  # it runs for a small part of the time
        spread_s = (max(observed_s) - min(observed_s) + 1) * grid.window_s
        is_enough = len(observed_s) >= _LEAST_RUNS and spread_s >= needed_s and total_s >= _LEAST_STEPS * grid.step_s
        return "" if is_enough or total_s >= needed_s else "too little history: too few runs"
    if (silent_s := min(observed_s) * grid.window_s) >= min(DAY_S, grid.span_s / 2):
        return f"no history of the last {format_duration(silent_s)}"
    if total_s < needed_s:
        return f"too little history: {format_duration(total_s)} of {format_duration(needed_s)}"
    return ""


def _edits(pod: Pod, name: str, resource: str, verdict: Verdict) -> list[Edit]:
    """Those that carry out the verdict, and keep the pod valid and in its QoS class."""
    request, limit = request_and_limit(resource)
    container, after = _container(pod, name), pod
    wishes = [(field, value) for field, value in ((request, verdict.request), (limit, verdict.limit)) if value]
    if (verdict.limit or 0) > (amount(container.spec, limit) or math.inf):
        wishes.reverse()  # make room first, so that the two never meet on the way
    for field, value in wishes:
        if math.isinf(value):
            after = pod_after(after, [edit_of(after, _container(after, name), field, None)])
        else:
            after = valid_resize(after, _container(after, name), field, int(value)).after
    spec, edits = _container(after, name).spec, []
    for field in (request, limit) if wishes else ():
        # Even a value that stays is given, since a template may leave its request to default to the limit.
        if (new := amount(spec, field)) is not None or amount(container.spec, field) is not None:
            edits.append(edit_of(pod, container, field, new, follows=field not in dict(wishes)))
        if amount(after.spec, field) != amount(pod.spec, field):
            edits.append(edit_of(pod, None, field, amount(after.spec, field), follows=True))
    return edits


def _all_clear(judgement: _Judgement, current: Resources) -> str:
    use = judgement.use
    if use.oom_kills:
        return "not killed at its present values"
    if judgement.was_stalled:
        return "no harmful stall at its present values"
    unseen = ["throttling"] * (use.cpu_stall_share is None and current.cpu_limit_millicores is not None)
    unseen += ["kills"] * (use.oom_kills is None)
    return f"fits its use; {' and '.join(unseen)} unknown" if unseen else "well sized"


def _container(pod: Pod, name: str) -> Container:
    return next(each for each in pod.containers if each.name == name)


def _values(resources: Resources, fields: tuple[Field, ...]) -> Values:
    given = {field: amount(resources, field) for field in fields}
    cores = {field: value / 1000 for field, value in given.items() if value is not None and resource_of(field) == "cpu"}
    return Values(
        cores.get("cpu-request"),
        cores.get("cpu-limit", "max") if "cpu-limit" in given else None,
        given.get("memory-request"),
        given["memory-limit"] or "max" if "memory-limit" in given else None,
    )


def _freed(before: Resources, after: Resources, replica_count: int) -> Freed:
    millicores = (before.cpu_request_millicores or 0) - (after.cpu_request_millicores or 0)
    size_bytes = (before.memory_request_bytes or 0) - (after.memory_request_bytes or 0)
    return Freed(millicores * replica_count / 1000, size_bytes * replica_count)


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)
