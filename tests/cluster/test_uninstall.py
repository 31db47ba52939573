"""With every writer on and one node dead, `helm uninstall` returns and leaves nothing."""

import json

import pytest

from cgwatch.model.conditions import CONDITION_TYPES
from tools.lab import pods
from tools.lab.agent import CONFIGURATION_PATHS
from tools.lab.host import wait_for
from tools.lab.kube import condition

TAINT = "example.com/faulty"
UNREACHABLE = "node.kubernetes.io/unreachable"
FAULT = "ExampleFault"


def set_condition(cluster, node, entry):
    patch = json.dumps({"status": {"conditions": [entry]}})
    cluster.kubectl("patch", "node", node, "--subresource=status", "-p", patch)


def marks(node):
    taints = {taint["key"] for taint in node["spec"].get("taints", [])}
    conditions = {entry["type"] for entry in node["status"].get("conditions", [])}
    return {key for key in taints if not key.startswith("node.kubernetes.io/")} | (conditions & set(CONDITION_TYPES))


@pytest.fixture
def restored(cluster):
    yield
    cluster.kubectl("delete", "node", "dead", "--ignore-not-found")
    cluster.kubectl("taint", "node", cluster.node.name, f"{TAINT}-", check=False)
    set_condition(cluster, cluster.node.name, {"type": FAULT, "$patch": "delete"})


@pytest.mark.slow
@pytest.mark.reconfigures
@pytest.mark.usefixtures("restored")
def test_uninstalling_leaves_nothing(cluster, agent, namespace):
    node = cluster.node
    rule = {"condition": FAULT, "key": TAINT, "taint-after": "1s"}
    controller = {"dry-run": False, "taint-last-node": True, "rules": [rule], "lease-duration": "60s"}
    namespace.apply(
        pods.pod("bursty", pods.container(limits={"cpu": "200m"}), annotations={"cgwatch/cpu-burst": "50%"})
    )
    release = agent(
        {
            "isolation": {"enabled": True},
            "inspection": {"enabled": True, "hostPaths": CONFIGURATION_PATHS},
            "burst": {"enabled": True, "namespaces": [namespace.name]},
            "config": {"controller": controller, "burst": {"busy-percent": 100}},
        }
    )
    namespace.wait_ready("bursty")
    burst_file = node.cgroup(namespace.get("pod", "bursty"), "app") + "/cpu.max.burst"
    wait_for(lambda: node.read(burst_file) == "10000", "burst")
    wait_for(lambda: condition(cluster.get("node", node.name), "CgroupDriverMismatch") == "False", "conditions")
    release.namespace.kubectl("rollout", "status", f"deployment/{release.release}-controller")
    now = node.sh("date -u +%FT%TZ").strip()
    set_condition(
        cluster, node.name, {"type": FAULT, "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now}
    )
    wait_for(lambda: TAINT in marks(cluster.get("node", node.name)), "the taint")

    # No kubelet will ever start or stop this node's agent.
    cluster.apply(
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": "dead", "labels": {"kubernetes.io/os": "linux"}},
            "spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in ("cgwatch/unhealthy", UNREACHABLE)]},
            "status": {
                "allocatable": {"cpu": "64", "memory": "64Gi", "pods": "10"},
                "conditions": [
                    {"type": "CgroupDriverMismatch", "status": "True"},
                    {"type": "Ready", "status": "Unknown"},
                ],
            },
        }
    )
    wait_for(lambda: release.namespace.get("pods", "--field-selector=spec.nodeName=dead"), "an agent for the dead node")

    release.uninstall()

    assert [marks(each) for each in cluster.get("nodes")] == [set(), set()]
    assert condition(cluster.get("node", node.name), FAULT) == "True"
    wait_for(lambda: node.read(burst_file) == "0", "burst to be withdrawn")
    cluster.kubectl("delete", "node", "dead")
    release.namespace.kubectl("delete", "pods", "--field-selector=spec.nodeName=dead", "--force")

    def nothing_is_left():
        assert release.leftovers() == []
        return True

    wait_for(nothing_is_left, "the release to be gone")
