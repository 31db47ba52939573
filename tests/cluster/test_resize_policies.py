"""Kubelet policies that change what a cgroup rightly holds. The agent has to tell them from the cgroups alone."""

from contextlib import ExitStack

import pytest

from tools.lab import pods
from tools.lab.kube import unique

from .resizing import watcher

pytestmark = [pytest.mark.slow, pytest.mark.reconfigures]

SHARED = pods.pod("shared", pods.container(requests={"cpu": "10m"}, limits={"cpu": "417m", "memory": "64M"}))
PINNED = pods.pod(
    "pinned",
    pods.container(limits={"cpu": "1", "memory": "64Mi"}),
    pods.container("helper", limits={"cpu": "155m", "memory": "32Mi"}),
)


@pytest.fixture
def watch_under(cluster):
    with ExitStack() as stack:

        def start(kubelet_config, *manifests):
            stack.enter_context(cluster.reconfigured(kubelet_config=kubelet_config))
            namespace = cluster.create_namespace(unique("policy"))
            stack.callback(namespace.delete)
            namespace.apply(*manifests)
            watch = stack.enter_context(watcher(cluster, namespace))
            namespace.wait_ready(*(manifest["metadata"]["name"] for manifest in manifests))
            return watch

        yield start


def cpu_max(watch, pod, container=None):
    node = watch.cluster.node
    return node.read(f"{node.cgroup(watch.namespace.get('pod', pod), container)}/cpu.max")


def test_exclusive_cpus_and_another_period(watch_under):
    static = {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "100m"}}
    period = {"cpuCFSQuotaPeriod": "10ms", "featureGates": {"CustomCPUCFSQuotaPeriod": True}}
    watch = watch_under(static | period, SHARED, PINNED)
    assert cpu_max(watch, "pinned", "app").startswith("max")
    assert cpu_max(watch, "pinned").startswith("max")

    watch.namespace.resize("shared", limits={"cpu": "33m"})
    watch.wait_outcomes("shared", "landed")
    assert cpu_max(watch, "shared", "app") == "1000 10000"
    watch.namespace.resize("pinned", requests={"memory": "99M"}, limits={"memory": "99M"})
    watch.wait_outcomes("pinned", "landed")
    assert watch.opened() == []

    status, plan = watch.verify("pinned", "-c", "helper", "--plan", "cpu=200m")
    assert (status, plan["outcome"]) == (1, "infeasible")
    watch.cluster.run("sh", "-c", plan["command"])
    watch.wait_finding("pinned", "ResizeInfeasible")


def test_quota_off(watch_under):
    watch = watch_under({"cpuCFSQuota": False}, SHARED)
    assert cpu_max(watch, "shared", "app").startswith("max")
    watch.namespace.resize("shared", requests={"cpu": "90m"}, limits={"cpu": "700m"})
    watch.wait_outcomes("shared", "landed")
    assert watch.opened() == []
