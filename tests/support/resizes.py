"""Pods at each stage of a resize."""

import copy

from cgwatch.model.text import format_time
from cgwatch.topics import resize
from tools.support.pods import container, pod, resources
from tools.support.scenario import Scenario

MI = 1 << 20


def web(cpu=(100, 500), memory=(32 * MI, 200 * MI), **options):
    return pod("web", container(cpu=cpu, memory=memory), **options)


def running(*pods, **options):
    """A node that has been watched for a moment."""
    node = Scenario(resize.CHECKS, **options)
    for each in pods:
        node.add(each)
    node.tick()
    return node


def patched(before, cpu=(100, 500), memory=(32 * MI, 200 * MI)):
    """The API server has taken a resize of the first container, and the kubelet has not seen it."""
    after = copy.deepcopy(before)
    after["spec"]["containers"][0]["resources"] = resources(cpu, memory)
    after["metadata"]["generation"] += 1
    return after


def seen(before, kind=None, reason="", message="", since_wall_s=None):
    """The kubelet has seen the spec; `kind` is its condition, Pending or InProgress."""
    after = copy.deepcopy(before)
    generation = after["status"]["observedGeneration"] = after["metadata"]["generation"]
    condition = {"type": f"PodResize{kind}", "status": "True", "reason": reason, "message": message}
    condition |= {"observedGeneration": generation, "lastTransitionTime": since_wall_s and format_time(since_wall_s)}
    after["status"]["conditions"] = [condition] if kind else []
    return after


def done(before):
    """The kubelet says that the spec is in force."""
    after = seen(before)
    for spec, status in zip(after["spec"]["containers"], after["status"]["containerStatuses"], strict=True):
        status |= copy.deepcopy(
            {"resources": spec["resources"], "allocatedResources": spec["resources"].get("requests")}
        )
    return after
