"""Refuses series in which a namespace and a pod's name would not name one pod, as when two clusters share a store."""

import re

from cgwatch.model.errors import UserError
from cgwatch.prometheus.scope import Queries, SeriesScope

_OWN_LABELS = "namespace, pod, uid, owner_kind, owner_name, owner_is_controller, container, id, image, name"
# Labels that differ inside one cluster: those of a scrape target, a Prometheus replica or shard, and a node.
_WITHIN_A_CLUSTER = re.compile(
    r"instance|job|service|endpoint|metrics_path|(.*_)?(node|pod|host)(_?name|_ip|_index)?|.*replica|.*shard"
    r"|.*_hash|.*_(io|com|sh|aws)_.*"
)


def refuse_mixed_clusters(queries: Queries, scope: SeriesScope, wall_s: float, has_kube_state: bool) -> None:
    """Raise UserError, and name the label that tells them apart, if the scope holds more than one cluster."""
    series = "kube_pod_owner{$}" if has_kube_state else "container_memory_working_set_bytes{$}"
    sources = [each.labels for each in queries.ask(f"count without ({_OWN_LABELS}) ({series})", scope, wall_s)]
    values = {label: sorted({each.get(label, "") for each in sources}) for label in set().union(*sources)}
    differing = [label for label in values if len(values[label]) > 1]
    for label in sorted(differing, key=lambda each: ("cluster" not in each, len(values[each]), each)):
        if label == "cluster" or _tells_clusters_apart(queries, scope, wall_s, series, label):
            names = [each or '""' for each in values[label]]
            raise UserError(
                f"{queries.server.name} holds the clusters {', '.join(names[:9])}: "
                f"choose one, as in --prometheus-label {label}={names[-1]}"
            )


def _tells_clusters_apart(queries: Queries, scope: SeriesScope, wall_s: float, series: str, label: str) -> bool:
    """Whether one namespace stands for different things under different values of the label."""
    if not re.fullmatch(r"[A-Za-z_]\w*", label, re.ASCII):
        return False
    if "cluster" not in label and _WITHIN_A_CLUSTER.fullmatch(label):
        # Only proof counts for these: the same namespace, made at two times.
        created = f"max by (namespace, {label}) (kube_namespace_created{{$}})"
        template = f"max by (namespace) ({created}) != min by (namespace) ({created})"
        return bool(queries.ask(template, scope, wall_s, "namespace"))
    # A pod's UID, or its cgroup, under two values shows that those only see the same cluster twice.
    identity = "uid" if series.startswith("kube_") else "id"
    named = series.replace("$", f'$,{identity}=~".*[0-9a-f]{{8}}[-_][0-9a-f]{{4}}.*"')
    twice = f"count by (namespace, {identity}) (count by (namespace, {identity}, {label}) ({named}))"
    values = f"count by (namespace) (count by (namespace, {label}) ({series}))"
    template = f"{values} > max by (namespace) ({twice}) or ({values} > 1 unless count by (namespace) ({named}))"
    return bool(queries.ask(template, scope, wall_s))


def refuse_renamed_labels(queries: Queries, scope: SeriesScope, wall_s: float) -> None:
    """Raise UserError if `pod` names the pod of kube-state-metrics itself, and not the pod that a series is about."""
    if queries.ask('count(kube_pod_owner{$,exported_pod!=""})', scope._replace(namespaces=()), wall_s):
        raise UserError(f"{queries.server.name} renames the labels of kube-state-metrics: scrape it with honor_labels")
