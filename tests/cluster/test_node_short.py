"""The memory request that is advised on a node that is short, through the real scheduler."""

import json
import time

import pytest

from cgwatch.model.quantity import to_bytes
from tools.bench.causes.development import READ_IN_A_LOOP, file_of
from tools.bench.causes.stage import Case, Scene, disks_of, open_gate
from tools.lab import pods
from tools.lab.host import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.reconfigures]

READER = Case("reader", READ_IN_A_LOOP, disk="da", prepare=file_of(150))
HOLD = "import signal; held = b'x' * (480 << 20); print('holding'); signal.pause()"
# There is no second node to move to, so the reader makes room by preempting its neighbour.
URGENT = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000}


def waited_share(cluster, pod, span_s=15):
    """The larger of its memory and I/O pressure, from the kernel's own files."""
    cgroup = cluster.node.cgroup(pod, "app")

    def totals():
        lines = cluster.node.sh(f"grep -h ^full {cgroup}/memory.pressure {cgroup}/io.pressure").splitlines()
        return time.monotonic(), [int(line.rpartition("=")[2]) / 1e6 for line in lines]

    start_s, before = totals()
    time.sleep(span_s)
    end_s, after = totals()
    return max(new - old for old, new in zip(before, after, strict=True)) / (end_s - start_s)


def test_the_advised_request_ends_the_stall(cluster, namespace):
    capacity_bytes = to_bytes(cluster.get("node", cluster.node.name)["status"]["capacity"]["memory"])
    small = {
        "systemReserved": {"memory": str(capacity_bytes - (600 << 20))},
        "evictionHard": {"nodefs.available": "1%"},
    }
    reader = pods.deployment("reader")
    reader["spec"]["template"]["spec"] = READER.manifest()["spec"] | {"priorityClassName": "urgent"}

    def finding():
        result = cluster.node.cgwatch("check", "--duration=15s", "--cpu-startup=0s", "--output=json", api=True)
        return next((each for each in json.loads(result.stdout)["findings"] if each["cause"] == "node-short"), None)

    def running():
        (pod,) = namespace.ready_pods("-l", "app=reader")
        return pod

    with cluster.reconfigured(kubelet_config=small), disks_of(cluster, Scene("short", [READER], latency_ms=8)):
        cluster.apply(URGENT)
        try:
            namespace.start(pods.pod("hog", pods.container(command=pods.python(HOLD), requests={"memory": "490Mi"})))
            wait_for(lambda: "holding" in namespace.kubectl("logs", "hog"), "the memory to be taken")
            namespace.apply(reader)
            open_gate(cluster.node)
            advised = wait_for(finding, "the stall")
            before = waited_share(cluster, running())
            assert (advised["evidence"]["level"], advised["fix"]["command"].count("--requests=memory=")) == (
                "kubepods",
                1,
            )

            # The command names the node's kubeconfig, and only this machine has kubectl.
            cluster.run("sh", "-c", advised["fix"]["command"].replace(" --kubeconfig=/etc/kubernetes/admin.conf", ""))
            namespace.kubectl("rollout", "status", "deployment/reader", "--timeout=300s")

            def cured():
                after = waited_share(cluster, running())
                print(f"{advised['fix']['command']}: {before:.1%} -> {after:.1%}")
                return after <= before / 5

            wait_for(cured, "its cache to fill", timeout_s=90)
        finally:
            namespace.kubectl("delete", "deployments,pods", "--all", "--timeout=120s")
            cluster.kubectl("delete", "priorityclass", "urgent")
