"""Pods and their owners, from the series of kube-state-metrics."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec.structs import replace

from cgwatch.model.errors import UserError
from cgwatch.model.pod import Container, Pod, Resources, Workload
from cgwatch.prometheus.client import InstantSample
from cgwatch.prometheus.scope import ContainerKey, Queries, SeriesScope, container_key
from cgwatch.recommend.workloads import Choice, PodKey

_OWNER = "max by (namespace, pod, owner_kind, owner_name)"
_CONTROLLER = 'owner_is_controller!="false"'
_NO_OWNER = ("", "<none>", "Node")
_GAP = "1h"  # where the end of the span falls into a gap, the pods are those of this long before


class KubeState:
    """What kube-state-metrics said at one time."""

    def __init__(self, queries: Queries, scope: SeriesScope, wall_s: float) -> None:
        self._queries, self._scope, self._wall_s = queries, scope, wall_s
        self._in_gap = False
        self._owners = self.now(_OWNER, f"kube_pod_owner{{$,{_CONTROLLER}}}")
        if not self._owners:
            self._in_gap = True
            self._owners = self.now(_OWNER, f"kube_pod_owner{{$,{_CONTROLLER}}}")
        self._owners_by_pod = {_pod_key(each): _owner(each.labels) for each in self._owners}
        self._parents: dict[tuple[str, str, str], Workload] = {}  # by namespace, kind and name
        for kind, series, label in (("ReplicaSet", "replicaset", "replicaset"), ("Job", "job", "job_name")):
            by = f"max by (namespace, {label}, owner_kind, owner_name)"
            for labels, _ in self.now(by, f"kube_{series}_owner{{$,{_CONTROLLER}}}", label):
                own = Workload(kind, labels.get(label, ""))
                self._parents[_namespace(labels), kind, own.name] = _owner(labels) or own

    @property
    def exists(self) -> bool:
        return bool(self._owners)

    def workload_of(self, pod: Pod) -> Workload | None:
        """What controls the pod's ReplicaSet or Job, which the pod does not name; else the pod's own workload."""
        owner = self._owners_by_pod.get((pod.namespace, pod.name))
        return self._parents.get((pod.namespace, owner.kind, owner.name), pod.workload) if owner else pod.workload

    def past_owners(self, scope: SeriesScope, wall_s: float, window_s: int) -> dict[PodKey, Workload]:
        """The workloads of the pods that existed at any time in a window."""
        template = f"{_OWNER} (last_over_time(kube_pod_owner{{$,{_CONTROLLER}}}[{window_s}s]))"
        return self._workloads(self._queries.ask(template, scope, wall_s))

    def pods(self, choice: Choice) -> list[Pod]:
        """The pods of that time. They have a node and labels only where the choice goes by them."""
        created = {_pod_key(each): each.value for each in self._of_pods("kube_pod_created{$}")}
        ended = self._of_pods('kube_pod_status_phase{$,phase=~"Succeeded|Failed"}')
        finished = {_pod_key(each) for each in ended if each.value}
        deleting = set(map(_pod_key, self._of_pods("kube_pod_deletion_timestamp{$}")))
        on_nodes = self._of_pods("kube_pod_info{$}", "node") if choice.kind == "Node" else []
        nodes = {_pod_key(each): each.labels.get("node") for each in on_nodes}
        labels, containers = self._labels(choice), self._containers()
        static = {_pod_key(each) for each in self._owners if each.labels.get("owner_kind") == "Node"}
        return [
            Pod(
                uid="",
                namespace=key[0],
                name=key[1],
                containers=tuple(containers.get(key, ())),
                node_name=nodes.get(key),
                config_hash="static" if key in static else None,
                workload=workload,
                labels=labels.get(key, {}),
                phase="Succeeded" if key in finished else "Running",
                created_wall_s=created.get(key),
                deleting=key in deleting,
            )
            for key, workload in self._workloads(self._owners).items()
        ]

    def now(self, aggregation: str, selector: str, name_label: str = "pod") -> list[InstantSample]:
        """Aggregate the latest values of a selector. `name_label` is the label that holds the object's name."""
        values = f"last_over_time({selector}[{_GAP}])" if self._in_gap else selector
        return self._queries.ask(f"{aggregation} ({values})", self._scope, self._wall_s, name_label)

    def _of_pods(self, selector: str, *labels: str) -> list[InstantSample]:
        return self.now(f"max by ({', '.join(('namespace', 'pod', *labels))})", selector)

    def _workloads(self, owners: Iterable[InstantSample]) -> dict[PodKey, Workload]:
        return {_pod_key(each): self._workload(each.labels) for each in owners}

    def _workload(self, labels: dict[str, str]) -> Workload:
        namespace, owner = _namespace(labels), _owner(labels)
        if owner is None:
            return Workload("Pod", labels.get("pod", ""))
        if parent := self._parents.get((namespace, owner.kind, owner.name)):
            return parent
        # Its ReplicaSet or Job is gone, or has no series. Both are named after their parent.
        stem, _, suffix = owner.name.rpartition("-")
        if stem and owner.kind == "ReplicaSet":
            return Workload("Deployment", stem)
        return Workload("CronJob", stem) if owner.kind == "Job" and re.fullmatch("[0-9]{8}", suffix) else owner

    def _labels(self, choice: Choice) -> dict[PodKey, dict[str, str]]:
        if not choice.selector:
            return {}
        names = {each.key: _label_name(each.key) for each in choice.selector}
        found = self._of_pods("kube_pod_labels{$}", *set(names.values()))
        for key, name in names.items():
            if not any(name in each.labels for each in found):
                raise UserError(
                    f"kube_pod_labels shows the label {key} on no pod: add it to --metric-labels-allowlist of "
                    "kube-state-metrics, or use `kubectl cgwatch rightsize`"
                )
        return {
            _pod_key(each): {key: each.labels[name] for key, name in names.items() if name in each.labels}
            for each in found
        }

    def _containers(self) -> dict[PodKey, list[Container]]:
        containers: dict[PodKey, list[Container]] = defaultdict(list)
        for family in ("kube_pod_init_container", "kube_pod_container"):
            requests, limits = (
                self._of_pods(f"{family}_resource_{section}{{$}}", "container", "resource")
                for section in ("requests", "limits")
            )
            specs = resources_by_container(requests, limits)
            infos = self._of_pods(f"{family}_info{{$}}", "container", "restart_policy")
            sidecars = {container_key(each.labels) for each in infos if each.labels.get("restart_policy") == "Always"}
            restarts = self._of_pods(f"{family}_status_restarts_total{{$}}", "container")
            for key in sorted({*specs, *(container_key(each.labels) for each in infos + restarts)}):
                role: Literal["app", "sidecar", "init"]
                role = "sidecar" if key in sidecars else "init" if "init" in family else "app"
                containers[key[:2]].append(Container(key[2], role, spec=specs.get(key, Resources())))
        return containers


def resources_by_container(
    requests: Iterable[InstantSample], limits: Iterable[InstantSample]
) -> dict[ContainerKey, Resources]:
    """Gather samples that have a `resource` label, and are in cores and bytes, by container."""
    found: dict[ContainerKey, Resources] = {}
    for section, samples in (("request", requests), ("limit", limits)):
        for key, name, amount in _amounts(samples, section):
            found[key] = replace(found.get(key, Resources()), **{name: amount})
    return found


def _amounts(samples: Iterable[InstantSample], section: str) -> Iterator[tuple[ContainerKey, str, int]]:
    for each in samples:
        if each.value > 0 and each.labels.get("resource") == "cpu":
            yield container_key(each.labels), f"cpu_{section}_millicores", round(each.value * 1000)
        elif each.value > 0 and each.labels.get("resource") == "memory":
            yield container_key(each.labels), f"memory_{section}_bytes", math.ceil(each.value)


def _pod_key(sample: InstantSample) -> PodKey:
    return container_key(sample.labels)[:2]


def _namespace(labels: dict[str, str]) -> str:
    return container_key(labels)[0]


def _owner(labels: dict[str, str]) -> Workload | None:
    kind = labels.get("owner_kind", "")
    return None if kind in _NO_OWNER else Workload(kind, labels.get("owner_name", ""))


def _label_name(key: str) -> str:
    """As kube-state-metrics writes it: app.kubernetes.io/partOf is label_app_kubernetes_io_part_of."""
    return "label_" + re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", re.sub(r"[^A-Za-z0-9]", "_", key)).lower()
