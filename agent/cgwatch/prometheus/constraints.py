"""What kube-state-metrics tells of the things that hold a value back: autoscalers, LimitRanges, quotas and nodes."""

from collections import defaultdict

from cgwatch.model.field import resource_of
from cgwatch.model.long_history import UNKNOWN_HPA
from cgwatch.model.pod import Workload
from cgwatch.prometheus.pods import KubeState
from cgwatch.prometheus.scope import Queries, SeriesScope, container_key
from cgwatch.recommend.bounds import Allowance, Bounds, Range
from cgwatch.recommend.constraints import NodeRoom
from cgwatch.recommend.workloads import History, Workloads
from cgwatch.rules.resize import NAMED_FIELDS

_HPA = "horizontalpodautoscaler"
_HPA_SERIES = ("info", "spec_max_replicas", "spec_min_replicas", "status_current_replicas", "status_desired_replicas")
_VPA_PREFIXES = ("kube_verticalpodautoscaler", "kube_customresource_verticalpodautoscaler")
_UNITS = {"cpu": 1000, "memory": 1}


def add_constraints(
    queries: Queries, scope: SeriesScope, state: KubeState, workloads: Workloads, history: History
) -> None:
    """Add them to the history and its workloads. A lack of the series of requests or limits counts as one too."""
    found = {"an HPA": _add_hpas(state, workloads), "a VPA": _add_vpas(state, workloads)}
    if unseen := " or ".join(kind for kind, is_found in found.items() if not is_found):
        history.notes.append(f"No series shows {unseen}. If you use one, `kubectl cgwatch rightsize` sees it.")
    history.bounds = _bounds(state)
    everywhere, wall_s = scope._replace(namespaces=()), history.grid.until_wall_s
    nodes = f"max by (resource) (kube_node_status_allocatable{{{','.join(scope.label_matchers())}}})"
    for labels, size in queries.server.query(nodes, wall_s):
        if unit := _UNITS.get(labels.get("resource", "")):
            history.room[labels["resource"]] = NodeRoom(int(size * unit), int(size * unit), "the largest node")
    for section in ("requests", "limits"):  # every real cluster has some of each
        series = f"kube_pod_container_resource_{section}"
        if not queries.ask(f"count(last_over_time({series}{{$}}[1h]))", everywhere, wall_s):
            history.settled_by[f"its {section}"] = series
            for each in history.workloads:
                each.unknown += (f"its {section}",)
                each.unseen = each.unseen or (f"no {series} series" if section == "requests" else "")


def _add_hpas(state: KubeState, workloads: Workloads) -> bool:
    """Mark what each HPA scales on, and return whether there is one. Collectors often keep only its replica counts."""
    by = f"max by (namespace, {_HPA}, scaletargetref_kind, scaletargetref_name, metric_name)"
    targets: dict[tuple[str, str], Workload] = {}
    metrics: dict[tuple[str, str], set[str]] = defaultdict(set)
    for series in (*_HPA_SERIES, "spec_target_metric"):
        for labels, _ in state.now(by, f"kube_{_HPA}_{series}{{$}}", _HPA):
            key = container_key(labels)[0], labels.get(_HPA, "")
            metrics[key] |= {labels["metric_name"]} if "metric_name" in labels else set()
            if "scaletargetref_kind" in labels:
                targets[key] = Workload(labels["scaletargetref_kind"], labels.get("scaletargetref_name", ""))
    doubted = set()
    for (namespace, name), own in metrics.items():
        target = targets.get((namespace, name))
        guesses = [target] if target else [Workload(kind, name) for kind in ("Deployment", "StatefulSet")]
        for workload in filter(None, (workloads.named(namespace, each) for each in guesses)):
            workload.autoscalers |= dict.fromkeys(own & _UNITS.keys(), "HPA")
            workload.unknown += () if own else (UNKNOWN_HPA,)
        if not target and not any(workloads.is_present(namespace, each) for each in guesses):
            doubted.add(namespace)  # it has no namesake, so it may scale any workload there
    for each in workloads.all():
        if each.pod.namespace in doubted and each.workload.kind not in ("Pod", "Job", "CronJob", "DaemonSet"):
            each.unknown = tuple({*each.unknown, UNKNOWN_HPA})
    return bool(metrics)


def _add_vpas(state: KubeState, workloads: Workloads) -> bool:
    """Mark the workloads that a VPA sizes, and return whether any VPA has a series."""
    by, is_found = "max by (namespace, target_kind, target_name)", False
    for prefix in _VPA_PREFIXES:
        for labels, is_on in state.now(
            by, f'{prefix}_spec_updatepolicy_updatemode{{$,update_mode!="Off"}}', "target_name"
        ):
            is_found, target = True, Workload(labels.get("target_kind", ""), labels.get("target_name", ""))
            if is_on and (workload := workloads.named(container_key(labels)[0], target)):
                workload.autoscalers |= {"cpu": "VPA", "memory": "VPA"}
    return is_found


def _bounds(state: KubeState) -> dict[str, Bounds]:
    ranges: dict[str, list[Range]] = defaultdict(list)
    selector = 'kube_limitrange{$,type=~"Pod|Container",resource=~"cpu|memory"}'
    for labels, value in state.now(
        "max by (namespace, limitrange, type, resource, constraint)", selector, "limitrange"
    ):
        amount, kind = round(value * _UNITS[labels["resource"]]), labels.get("constraint")
        limits = amount if kind == "min" else None, amount if kind == "max" else None
        ratio = value if kind == "maxLimitRequestRatio" else None
        own = Range(labels.get("limitrange", ""), labels["type"] == "Pod", labels["resource"], *limits, ratio)
        ranges[container_key(labels)[0]].append(own)
    allowances: dict[str, list[Allowance]] = defaultdict(list)
    by, label = "max by (namespace, resourcequota, resource)", "resourcequota"
    used = {
        tuple(sorted(labels.items())): value
        for labels, value in state.now(by, 'kube_resourcequota{$,type="used"}', label)
    }
    for labels, hard in state.now(by, 'kube_resourcequota{$,type="hard"}', label):
        name = labels.get("resource", "")
        if field := NAMED_FIELDS.get(name) or NAMED_FIELDS.get(f"requests.{name}"):
            left = (hard - used.get(tuple(sorted(labels.items())), 0)) * _UNITS[resource_of(field)]
            allowances[container_key(labels)[0]].append(Allowance(labels.get(label, ""), field, round(left)))
    return {each: Bounds(tuple(ranges[each]), tuple(allowances[each])) for each in {*ranges, *allowances}}
