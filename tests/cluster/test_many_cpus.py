"""Pools and cpusets on a node that has more CPUs than any limit. The CPUs are emulated, so only verdicts count."""

import json

import pytest

from cgwatch.model.sample import parse_cpu_list
from tools.lab import pods
from tools.lab.host import wait_for
from tools.lab.kube import unique
from tools.lab.matrix import MACHINE

from .resizing import watcher

pytestmark = pytest.mark.slow
__test__ = MACHINE.cpus >= 16  # not a skip, which CI takes for a failure

STATIC = {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "1"}}
_POOL = """
import hashlib, os
from multiprocessing import Process
from threading import Thread

def in_python():
    while True:
        pass

def without_the_gil(data=bytes(8 << 20)):
    while True:
        hashlib.sha256(data)

for _ in range(os.cpu_count()):
    {}.start()
"""
# Each pool takes its size from the node, as libraries do. Only those that run in parallel are to blame.
PROGRAMS = {
    "workers": (pods.python(_POOL.format("Process(target=in_python)")), "too-many-workers"),
    "native-threads": (pods.python(_POOL.format("Thread(target=without_the_gil)")), "too-many-threads"),
    "python-threads": (pods.python(_POOL.format("Thread(target=in_python)")), "limit-too-low"),
    "one-thread": (pods.SPIN, "limit-too-low"),
}


def findings(cluster, namespace):
    arguments = ("check", "--scope=workload", "--cpu-startup=0s", "--duration=15s", "--output=json")
    found = json.loads(cluster.node.cgwatch(*arguments, api=True).stdout)["findings"]
    ours = [each for each in found if each["namespace"] == namespace.name]
    print(*(f"{each['pod']} {each['severity']} {each['reason']} {each['cause']}: {each['message']}" for each in ours))
    return ours


def cpus_of(cluster, namespace, name):
    cgroup = cluster.node.cgroup(namespace.get("pod", name), "app")
    return parse_cpu_list(cluster.node.read(f"{cgroup}/cpuset.cpus.effective"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_pool_of_the_nodes_size_is_blamed_only_if_it_runs_in_parallel(cluster, namespace, name):
    command, cause = PROGRAMS[name]
    namespace.start(pods.pod(name, pods.container(command=command, limits={"cpu": "500m"})))

    def alarms():
        return [(each["reason"], each["cause"]) for each in findings(cluster, namespace) if each["severity"] != "info"]

    wait_for(alarms, "the program to be at work", 300)
    assert alarms() == [("CPUThrottled", cause)]
    namespace.kubectl("delete", "pod", name)


@pytest.mark.reconfigures
def test_exclusive_cpus_and_the_pool_that_they_shrink_are_quiet(cluster):
    pinned = pods.pod("pinned", pods.container(command=pods.SPIN, limits={"cpu": "4", "memory": "64Mi"}))
    fractional = pods.pod("fractional", pods.container(limits={"cpu": "2500m", "memory": "64Mi"}))
    shared = pods.pod("shared", pods.container(requests={"cpu": "100m"}, limits={"cpu": "3"}))
    with cluster.reconfigured(kubelet_config=STATIC):
        namespace = cluster.create_namespace(unique("pinned"))
        try:
            with watcher(cluster, namespace) as watch:
                namespace.start(fractional, shared)
                namespace.start(pinned)
                own = cpus_of(cluster, namespace, "pinned")
                assert len(own) == 4
                rest = set(range(MACHINE.cpus)) - own
                wait_for(lambda: cpus_of(cluster, namespace, "shared") == rest, "the shared pool to shrink")
                assert cpus_of(cluster, namespace, "fractional") == rest

                namespace.resize("shared", limits={"cpu": "14"})  # more than the pool has left
                watch.wait_outcomes("shared", "landed")
                assert [each for each in findings(cluster, namespace) if each["severity"] != "info"] == []
                assert watch.opened() == []

                status, plan = watch.verify("pinned", "--plan", "cpu=6")
                assert (status, plan["outcome"]) == (1, "infeasible")
                cluster.run("sh", "-c", plan["command"])
                watch.wait_finding("pinned", "ResizeInfeasible")
                assert cpus_of(cluster, namespace, "pinned") == own
        finally:
            namespace.delete()
