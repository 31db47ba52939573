"""Nodes, DaemonSets and their pods as the API's JSON, for the controller's tests."""

from cgwatch.model.conditions import HEALTHY_REASONS, PROVEN, TAINTING_TYPES
from cgwatch.model.text import format_time

MISMATCH = "CgroupDriverMismatch"
UNHEALTHY = "cgwatch/unhealthy:NoSchedule"
MISSING = "cgwatch/daemonset-missing:NoSchedule"
STARTING = "cgwatch/starting:NoSchedule"


def taint(text):
    key, _, effect = text.rpartition(":")
    key, _, value = key.partition("=")
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


def condition(kind, status, wall_s, reason=None, changed_wall_s=0):
    reason = reason or (PROVEN if status == "True" else HEALTHY_REASONS.get(kind, "Because"))
    times = {"lastHeartbeatTime": format_time(wall_s), "lastTransitionTime": format_time(changed_wall_s or 1)}
    return {"type": kind, "status": status, "reason": reason, **times}


def node(name, wall_s, *, broken=(), conditions=None, taints=(), labels=None, ready=True, cordoned=False, **metadata):
    """Its agent has just reported. In `conditions`, None removes one, and a dict is taken as it is."""
    statuses = {"Ready": str(ready)} | {kind: str(kind in broken) for kind in (*TAINTING_TYPES, *broken)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}, **metadata},
        "spec": {"taints": [taint(each) for each in taints], "unschedulable": cordoned},
        "status": {
            "conditions": [
                status if isinstance(status, dict) else condition(kind, status, wall_s)
                for kind, status in (statuses | (conditions or {})).items()
                if status is not None
            ]
        },
    }


def daemon_set(name, *, rolling=False, **pod_spec):
    """It tolerates everything unless told otherwise."""
    containers = [{"name": "main", "image": "none"}]
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": containers, "tolerations": [{"operator": "Exists"}], **pod_spec},
            },
        },
        "status": {"desiredNumberScheduled": 2, "updatedNumberScheduled": 1 if rolling else 2},
    }


def daemon_pod(owner, node_name, *, ready=True, **metadata):
    reference = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": owner, "uid": "0", "controller": True}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"{owner}-{node_name}", "labels": {"app": owner}, "ownerReferences": [reference]}
        | metadata,
        "spec": {"nodeName": node_name, "containers": [{"name": "main", "image": "none"}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]},
    }
