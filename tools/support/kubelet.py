"""The cgroups that a kubelet and containerd with the cgroupfs driver would make for a pod from pods.py."""

from typing import NamedTuple

from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.pod import Resources
from tools.support.pods import container_id


class Level(NamedTuple):
    name: str | None  # the container's; None for the pod's own cgroup, "sandbox" for the sandbox
    path: str
    resources: Resources


def levels(pod_json):
    """The pod's cgroup, its sandbox, then its running containers."""
    pod = convert_pod(pod_json)
    qos = "" if pod.qos_class == "Guaranteed" else f"{pod.qos_class.lower()}/"
    path = f"kubepods/{qos}pod{pod.cgroup_uid}"
    own, specs = pod.spec or Resources(), [each.spec for each in pod.containers]

    def total(field, needs_all):
        values = [getattr(spec, field) for spec in specs]
        amount = getattr(own, field) or (None if needs_all and None in values else sum(filter(None, values)))
        return amount and amount + (getattr(pod.overhead, field, None) or 0)

    totals = (total(field, "limit" in field) for field in Resources.__struct_fields__)
    found = [
        Level(None, path, Resources(*totals)),
        Level("sandbox", f"{path}/{container_id(pod.uid, 'sandbox')}", Resources()),
    ]
    for each in pod.containers:
        cpu_limit = each.spec.cpu_limit_millicores or own.cpu_limit_millicores
        memory_limit = each.spec.memory_limit_bytes or own.memory_limit_bytes
        if each.state == "running":
            values = Resources(each.spec.cpu_request_millicores or cpu_limit, cpu_limit, None, memory_limit)
            found.append(Level(each.name, f"{path}/{each.id}", values))
    return found
