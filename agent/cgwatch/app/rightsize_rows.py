"""The rows of `rightsize`: one for each container of each workload, from its needs and the recommender's answers."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from cgwatch.api.rightsize import Freed, RightsizeRow, Use, Values
from cgwatch.history.needs.coverage import gaps_s, observed_s, shortfall
from cgwatch.history.needs.cpu import CpuHistory
from cgwatch.history.needs.memory import WorkloadMemory
from cgwatch.model.action import EDIT_TEMPLATE, Action, Target
from cgwatch.model.field import FIELDS, Field, is_limit, resource_of
from cgwatch.model.long_history import ContainerHistory, ResourceNeeds, WorkloadHistory
from cgwatch.model.need import Recommendation, Refusal
from cgwatch.model.pod import Container, Resources
from cgwatch.model.text import format_duration
from cgwatch.model.verification import name_of, show_amount
from cgwatch.recommend.bounds import Bounds
from cgwatch.recommend.constraints import Constraints
from cgwatch.recommend.template import edits_between, recommend_pair, without_cpu_limit
from cgwatch.recommend.words import remarks, why_not
from cgwatch.recommend.workloads import History
from cgwatch.rules.expected import qos_class
from cgwatch.rules.resize import request_and_limit, values_of

# Where the template cannot be seen: the sidecars that well-known webhooks add to pods.
_USUALLY_INJECTED = frozenset(
    {"istio-proxy", "linkerd-proxy", "vault-agent", "daprd", "consul-dataplane", "kuma-sidecar"}
)


class SizingOptions(NamedTuple):
    target_share: float | None = None
    remove_cpu_limits: bool = False
    min_history_s: float | None = None


class _Evidence(NamedTuple):
    use: Use
    needs: dict[str, ResourceNeeds]  # by resource
    is_judged: bool
    all_clear: str  # the reason to give where there is no other


def rows_of(history: History, options: SizingOptions) -> list[RightsizeRow]:
    """Return the rows, sorted by namespace and workload."""
    workloads = sorted(history.workloads, key=lambda each: (each.pod.namespace, each.workload.name, each.workload.kind))
    return [row for workload in workloads for row in _rows(workload, history, options)]


def _rows(workload: WorkloadHistory, history: History, options: SizingOptions) -> Iterator[RightsizeRow]:
    pod, qos = workload.pod, qos_class(workload.pod)  # `pod` takes on each change, since its QoS class is shared
    target = Target(pod.namespace, pod.name, workload.workload, static=pod.config_hash is not None)
    for container in (each for each in workload.pod.containers if each.role in ("app", "sidecar")):
        name, before = container.name, pod
        own = workload.containers.get(name) or ContainerHistory()
        evidence = _evidence(workload, container, own, history, options)
        constraints = Constraints(
            container=name,
            replicas=workload.replica_count,
            bounds=history.bounds.get(pod.namespace, Bounds()),
            room=history.room,
            scalers=workload.autoscalers,
            heap_cap_bytes=own.runtime.heap_bytes,
        )
        reasons = []
        needed: dict[Field, int | None] = {}
        for found in sorted(evidence.needs.values(), key=lambda each: not each.harm):
            pod, results = recommend_pair(found.needs, replace(constraints, pod=pod))
            needed |= {each.need.field: each.wanted for each in results if isinstance(each, Recommendation)}
            reasons += [found.harm, *(_reason(each, bool(found.harm)) for each in results), found.remark]
        may_remove = evidence.is_judged and "cpu" not in workload.autoscalers and (qos != "Guaranteed" or pod.spec)
        if options.remove_cpu_limits and may_remove and container.spec.cpu_limit_millicores:
            pod, needed["cpu-limit"] = without_cpu_limit(pod, name), None
            pool = own.runtime.pool_size
            reasons.append("CPU limit removed as asked" + (f"; pin its pool of {pool}" if pool else ""))
        edits = edits_between(before, pod, name, set(needed))
        old, new = ({field: values_of(each).get((name, field)) for field in FIELDS} for each in (before, pod))
        advised = {field: value for field, value in new.items() if value != old[field]}
        for request, limit in map(request_and_limit, evidence.needs):
            if request in advised and new[request] == new[limit] and old[request] == old[limit]:
                needed[request] = needed.get(limit, new[request])
        if edits and qos != "Burstable":
            reasons.append("stays Guaranteed" if qos == "Guaranteed" else "turns from BestEffort to Burstable")
        is_injected = name in (_USUALLY_INJECTED if workload.injected is None else workload.injected)
        if edits and is_injected:
            reasons.append("injected, so set it where it is injected")
        cpu_freed, memory_freed = (
            ((old[field] or 0) - (new[field] or 0)) * workload.replica_count
            for field in ("cpu-request", "memory-request")
        )
        yield RightsizeRow(
            namespace=pod.namespace,
            workload=workload.workload,
            container=name,
            replicas=workload.replica_count,
            current=_values(old),
            use=evidence.use,
            advised=_values(advised),
            freed=Freed(cpu_freed / 1000, memory_freed),
            judged=evidence.is_judged or bool(edits),
            harmed=any(each.harm for each in evidence.needs.values()),
            reason="; ".join(dict.fromkeys(filter(None, reasons))) or evidence.all_clear,
            action=Action(EDIT_TEMPLATE, target, tuple(edits)) if edits and not is_injected else None,
            needed=_values(advised | needed),
        )


def _evidence(
    workload: WorkloadHistory, container: Container, own: ContainerHistory, history: History, options: SizingOptions
) -> _Evidence:
    """Gather a container's needs, and drop or weaken those that its history cannot carry."""
    grid, pod, kind = history.grid, workload.pod, workload.workload.kind
    cpu, memory = CpuHistory(own, container.spec, grid, options.target_share), WorkloadMemory(own, container.spec, grid)
    needs = {"cpu": cpu.needs(qos_class(pod) == "Guaranteed" and not pod.spec), "memory": memory.needs()}
    if cpu.only_waits and pod.spec and pod.spec.cpu_limit_millicores:
        needs["cpu"] = ResourceNeeds([], needs["cpu"].harm, "the pod's own CPU limit may be the cause")
    observed = {resource: observed_s(own, grid, resource) for resource in needs}
    lacks = {
        resource: workload.unseen or shortfall(each, grid, kind == "CronJob", options.min_history_s)
        for resource, each in observed.items()
    }
    first_age, is_judged = max((*observed["cpu"], *observed["memory"]), default=0), not all(lacks.values())
    for resource, found in needs.items():
        if lack := lacks[resource]:  # a kill needs no history to be believed
            is_killed = resource == "memory" and (memory.uncured_kills or memory.is_rescued) and not workload.unseen
            cures = [each for each in found.needs if each.is_harmed and is_killed]
            whose = f"{resource.replace('cpu', 'CPU')}: " if is_judged else ""
            needs[resource] = ResourceNeeds(cures, found.harm, whose + lack)
            continue
        gap_s = 0 if kind == "CronJob" else gaps_s(observed[resource], grid, first_age)
        unknown = (*workload.unknown, *([f"a gap of {format_duration(gap_s)} in all"] if gap_s else []))
        needs[resource] = found._replace(needs=[replace(each, unknown=each.unknown + unknown) for each in found.needs])
    stall = cpu.worst_stall
    use = Use(
        history_s=max(sum(each.values()) for each in observed.values()),
        cpu_busy_cores=_rounded(cpu.busy_cores()),
        cpu_stall_share=_rounded(stall.share if stall else None),
        cpu_stall_estimated=bool(stall and stall.estimated),
        memory_peak_bytes=None if memory.peak_bytes is None else round(memory.peak_bytes),
        memory_stall_share=_rounded(memory.stall_share),
        oom_kills=memory.oom_kills,
    )
    return _Evidence(use, needs, is_judged, _all_clear(use, cpu.was_stalled, container.spec))


def _reason(result: Recommendation | Refusal, is_harmed: bool) -> str:
    """Return a few words on why a value changes or stays. Harm is named before them, and speaks for its own cure."""
    field, present, why = result.need.field, result.present, why_not(result)
    noun = resource_of(field).replace("cpu", "CPU")
    if isinstance(result, Refusal):
        if result.need.is_harmed and result.cap:
            return f"needs a {name_of(field)} of {show_amount(field, result.wanted)}, but {why}"
        if result.code == "fits" or (is_harmed and not result.need.is_harmed):
            return ""
        return why if result.code in ("HPA", "VPA") else f"{name_of(field)} kept: {why}"
    if result.need.is_harmed or (result.cap and result.cap.code != "deepest-cut"):
        words = remarks(result).removesuffix(".")
        return words[:1].lower() + words[1:]
    if not present:
        return f"no {name_of(field)}"
    if result.value > present:
        return "" if is_harmed else f"peaks near its {name_of(field)}" if is_limit(field) else f"needs more {noun}"
    end = f" (needs a {field.partition('-')[2]} of {show_amount(field, result.wanted)})" if why else ""
    return f"{noun} to spare{end}"


def _all_clear(use: Use, was_stalled: bool, present: Resources) -> str:
    if use.oom_kills:
        return "not killed at its present values"
    if was_stalled:
        return "no harmful stall at its present values"
    doubts = {
        "throttling": use.cpu_stall_share is None and present.cpu_limit_millicores,
        "kills": use.oom_kills is None,
    }
    unseen = " and ".join(what for what, applies in doubts.items() if applies)
    return f"fits its use; {unseen} unknown" if unseen else "well sized"


def _values(amounts: dict[Field, int | None]) -> Values:
    """Return the public form of these millicores and bytes. A limit that is given as None is no limit."""
    request, limit = amounts.get("cpu-request"), amounts.get("cpu-limit")
    return Values(
        request / 1000 if request else None,
        limit / 1000 if limit else "max" if "cpu-limit" in amounts else None,
        amounts.get("memory-request"),
        amounts["memory-limit"] or "max" if "memory-limit" in amounts else None,
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)
