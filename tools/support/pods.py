"""Pods as the API server prints them: `pod("web", container(cpu=(100, 200), memory=(None, 64 << 20)))`."""

import hashlib
import time
import uuid

from cgwatch.model.text import format_time


def container(name="app", cpu=(None, None), memory=(None, None), **status):
    """`cpu` is (request, limit) in millicores and `memory` the same in bytes. Other keys go into its status."""
    return {"name": name, "resources": resources(cpu, memory), "status": status}


def resources(cpu=(None, None), memory=(None, None)):
    """As the API server does, a missing request is taken from the limit."""
    result = {}
    for name, (request, limit), unit in (("cpu", cpu, "m"), ("memory", memory, "")):
        if request or limit:
            result.setdefault("requests", {})[name] = f"{request or limit}{unit}"
        if limit:
            result.setdefault("limits", {})[name] = f"{limit}{unit}"
    return result


def pod(name, *containers, namespace="default", pod_resources=None, started_wall_s=None, **metadata):
    """A Deployment's pod that has been running for an hour. Other keys go into its metadata."""
    containers = containers or [container()]
    started = format_time(time.time() - 3600 if started_wall_s is None else started_wall_s)
    uid = metadata.pop("uid", str(uuid.uuid5(uuid.NAMESPACE_URL, f"{namespace}/{name}")))
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": uid,
            "generation": 1,
            "creationTimestamp": started,
            "ownerReferences": [{"kind": "ReplicaSet", "name": f"{name}-7d9f", "controller": True}],
            **metadata,
            "labels": {"app": name, "pod-template-hash": "7d9f", **metadata.get("labels", {})},
        },
        "spec": {
            "nodeName": "node-a",
            "containers": [
                {"name": each["name"], "image": "app:1", "resources": each["resources"]} for each in containers
            ],
            **({"resources": pod_resources} if pod_resources else {}),
        },
        "status": {
            "phase": "Running",
            "qosClass": _qos_class([pod_resources] if pod_resources else [each["resources"] for each in containers]),
            "observedGeneration": metadata.get("generation", 1),
            "containerStatuses": [_status(uid, each, started) for each in containers],
        },
    }


def container_id(pod_uid, name, run=0):
    return hashlib.sha256(f"{pod_uid}/{name}/{run}".encode()).hexdigest()


def _status(pod_uid, spec, started):
    return {
        "name": spec["name"],
        "containerID": f"containerd://{container_id(pod_uid, spec['name'], spec['status'].get('restartCount', 0))}",
        "state": {"running": {"startedAt": started}},
        "started": True,
        "ready": True,
        "allocatedResources": spec["resources"].get("requests", {}),
        "resources": spec["resources"],
        **spec["status"],
    }


def _qos_class(all_resources):
    if not any(all_resources):
        return "BestEffort"
    full = all(len(each.get("limits", {})) == 2 and each["limits"] == each["requests"] for each in all_resources)
    return "Guaranteed" if full else "Burstable"
