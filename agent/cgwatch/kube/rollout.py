"""Reads how far the rollout of a workload has come."""

from cgwatch.kube.kubectl import Kubectl
from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.pod import Workload
from cgwatch.recommend.gate import Rollout

KINDS_WITH_REPLICAS = ("Deployment", "StatefulSet", "DaemonSet")


def read_rollout(kubectl: Kubectl, namespace: str, workload: Workload) -> Rollout | None:
    """Return the workload's rollout, or None if there is no such object or the user may not get it."""
    if not (item := kubectl.get_if_allowed(workload.kind, namespace, workload.name)):
        return None
    meta, spec, status = item["metadata"], item["spec"], item.get("status", {})
    if item["kind"] == "DaemonSet":
        replicas, updated = status.get("desiredNumberScheduled", 0), status.get("updatedNumberScheduled", 0)
    else:
        replicas, updated = spec["replicas"], status.get("updatedReplicas", 0)
    strategy = spec.get("updateStrategy", {})
    due = 0 if strategy.get("type") == "OnDelete" else replicas - strategy.get("rollingUpdate", {}).get("partition", 0)
    has_old_pods = item["kind"] == "Deployment" and status.get("replicas", 0) > updated
    is_seen = status.get("observedGeneration", 0) >= meta["generation"]
    given_up = (each for each in status.get("conditions", ()) if each.get("reason") == "ProgressDeadlineExceeded")
    return Rollout(
        replicas,
        convert_pod({"metadata": {"name": meta["name"], "uid": meta["uid"]}, "spec": spec["template"]["spec"]}),
        is_under_way=not is_seen or updated < due or has_old_pods,
        failure=next((each.get("message", "") for each in given_up if is_seen), None),
    )
