"""Chooses pods, and gathers them into workloads."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from cgwatch.model.long_history import Grid, WorkloadHistory
from cgwatch.model.pod import Pod, Workload
from cgwatch.model.selector import Requirement, format_selector
from cgwatch.recommend.bounds import Bounds
from cgwatch.recommend.constraints import NodeRoom
from cgwatch.rules.rescue import before_rescues

PodKey = tuple[str, str]
"""Namespace and name."""

_KINDS_WITHOUT_REPLICA_SETS = ("Pod", "Job", "CronJob", "StatefulSet", "DaemonSet")
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"  # the alphabet of generated names
_POD_NAMES = {
    "Deployment": re.compile(rf"(.+)-{_RANDOM}{{5,10}}-{_RANDOM}{{5}}"),
    "CronJob": re.compile(rf"(.+)-[0-9]{{8}}-{_RANDOM}{{5}}"),
    "DaemonSet": re.compile(rf"(.+)-{_RANDOM}{{5}}"),
    "StatefulSet": re.compile(r"(.+)-[0-9]+"),
}


class Choice(NamedTuple):
    """What the user asked about. One chosen pod brings in its whole workload, since they share a template."""

    namespace: str | None = None  # None for all
    kind: str | None = None  # Pod, Node or the kind of a workload
    name: str = ""
    selector: tuple[Requirement, ...] = ()

    def holds(self, pod: Pod) -> bool:
        if self.namespace not in (None, pod.namespace) or pod.matches(self.selector) is False:
            return False
        if self.kind in ("Pod", "Node"):
            return self.name == (pod.name if self.kind == "Pod" else pod.node_name)
        return self.kind is None or pod.workload == Workload(self.kind, self.name)

    def __str__(self) -> str:
        """As in "no pod of deployment/web in namespace shop"."""
        what = {None: "pod", "Pod": f"pod {self.name}", "Node": f"pod on node {self.name}"}.get(self.kind)
        labels = f" with {format_selector(self.selector)}" if self.selector else ""
        where = f"namespace {self.namespace}" if self.namespace else "any namespace"
        return f"{what or f'pod of {str(self.kind).lower()}/{self.name}'}{labels} in {where}"


class History(Struct):
    """All that a source knows of the chosen workloads."""

    grid: Grid
    workloads: list[WorkloadHistory]
    notes: list[str] = []  # what the source could not see
    settled_by: dict[str, str] = {}  # for each unknown that a need may name, what the source lacks
    bounds: dict[str, Bounds] = {}  # by namespace
    room: dict[str, NodeRoom] = {}  # of the largest node, by resource


class Workloads:
    """The workloads of the chosen pods, each with an empty history for a source to fill."""

    def __init__(self, pods: Iterable[Pod], choice: Choice) -> None:
        grouped: dict[tuple[str, Workload], list[Pod]] = defaultdict(list)
        for pod in pods:
            workload = pod.workload or Workload("Pod", pod.name)
            if not (pod.finished or pod.deleting) or workload.kind == "CronJob":
                grouped[pod.namespace, workload].append(pod)
        self._by_name: dict[tuple[str, Workload], WorkloadHistory] = {}
        self.pods: dict[PodKey, Pod] = {}
        self._owners: dict[PodKey, WorkloadHistory | None] = {}
        self._present = set(grouped)
        self._over_replica_sets = {
            (namespace, each.name): each for namespace, each in grouped if each.kind not in _KINDS_WITHOUT_REPLICA_SETS
        }
        for key, own in grouped.items():
            if any(map(choice.holds, own)):
                newest = max(own, key=lambda pod: (pod.created_wall_s or 0, pod.name))
                count = max(1, sum(not (pod.finished or pod.deleting) for pod in own))
                self._by_name[key] = WorkloadHistory(key[1], before_rescues(newest), count)
                self.pods |= {(pod.namespace, pod.name): pod for pod in own}
            self._owners |= {(pod.namespace, pod.name): self._by_name.get(key) for pod in own}

    def all(self) -> list[WorkloadHistory]:
        return list(self._by_name.values())

    def is_present(self, namespace: str, workload: Workload) -> bool:
        """Return whether the workload has pods, chosen or not."""
        return (namespace, self._resolved(namespace, workload)) in self._present

    def named(self, namespace: str, workload: Workload) -> WorkloadHistory | None:
        return self._by_name.get((namespace, self._resolved(namespace, workload)))

    def _resolved(self, namespace: str, workload: Workload) -> Workload:
        """Return the present workload that this kind and name stand for.

        Without its ReplicaSet, a pod does not tell a Deployment from another controller such as a Rollout. So where
        no workload of this kind is present, any controller of ReplicaSets with that name stands for it.
        """
        if (namespace, workload) not in self._present and workload.kind not in _KINDS_WITHOUT_REPLICA_SETS:
            name = workload.name.rpartition("-")[0] if workload.kind == "ReplicaSet" else workload.name
            return self._over_replica_sets.get((namespace, name), workload)
        return workload

    def add_past_pods(self, owners: Mapping[PodKey, Workload]) -> None:
        for key, workload in owners.items():
            self._owners.setdefault(key, self.named(key[0], workload))

    def of_pod(self, namespace: str, pod: str) -> WorkloadHistory | None:
        """The chosen workload of a present or past pod. One whose owner nobody recorded is told by its name."""
        if (namespace, pod) not in self._owners:
            names = ((kind, form.fullmatch(pod)) for kind, form in _POD_NAMES.items())
            found = (self.named(namespace, Workload(kind, name[1])) for kind, name in names if name)
            self._owners[namespace, pod] = next(filter(None, found), None)
        return self._owners[namespace, pod]
