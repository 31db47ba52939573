"""Required DaemonSets and start-up taints, with the real kubelet, scheduler, DaemonSet controller and agent."""

from contextlib import ExitStack
from functools import partial

import pytest

from tools.lab import host, pods
from tools.lab.isolation.stage import Stage, grant
from tools.lab.kube import condition, unique
from tools.support.fleet import MISMATCH, MISSING, STARTING, taint

pytestmark = pytest.mark.reconfigures

wait_for = partial(host.wait_for, pause_s=3)  # each kubectl takes CPU from the emulated node

SETTINGS = {
    "daemon-sets": [{"name": "cni"}],
    "taint-last-node": True,
    "taint-after": "2s",
    "release-after": "2s",
    "grace": "5s",
    "lease-duration": "15s",
}
TOLERATIONS = [{"key": taint(each)["key"], "operator": "Exists"} for each in (MISSING, STARTING)]


@pytest.fixture
def stage(cluster):
    namespace = cluster.create_namespace(unique("cgwatch"))
    with ExitStack() as stack:
        stack.callback(namespace.delete)
        for granted in grant(cluster, namespace.name):
            if granted["kind"].startswith("Cluster"):
                stack.callback(cluster.kubectl, "delete", granted["kind"], granted["metadata"]["name"])
        stack.enter_context(cluster.network())
        stage = Stage(cluster, namespace.name, cluster.token_kubeconfig(namespace.name, f"{namespace}-controller"))
        stage.workloads = namespace
        stack.callback(stage.cgwatch, "undo", f"--namespace={namespace}", f"--root={cluster.directory}")
        yield stack.enter_context(stage)


def create_ordinary_pod_and_see_it_refused(namespace):
    namespace.apply(pods.pod("ordinary"))
    wait_for(lambda: condition(namespace.get("pod", "ordinary"), "PodScheduled") == "False", "the scheduler's refusal")
    assert "untolerated taint" in namespace.get("pod", "ordinary")["status"]["conditions"][0]["message"]


def test_a_required_daemon_set_is_broken_and_mended(cluster, stage):
    namespace, node = stage.workloads, cluster.node.name
    namespace.apply(pods.daemon_set("cni", tolerations=TOLERATIONS))
    wait_for(lambda: namespace.ready_pods("-l", "app=cni"), "the DaemonSet")
    controller = stage.controller(SETTINGS)
    controller.wait("daemonset_missing_nodes", 0)

    namespace.apply(pods.daemon_set("cni", pods.container(command=["/no/such/program"]), tolerations=TOLERATIONS))
    wait_for(lambda: stage.taints(node) == [MISSING], "the taint")
    create_ordinary_pod_and_see_it_refused(namespace)
    wait_for(lambda: f"{namespace}/cni should run here" in cluster.kubectl("describe", "node", node), "the Event")

    namespace.kubectl("rollout", "undo", "daemonset/cni")
    namespace.wait_ready("ordinary")
    assert stage.taints(node) == []
    assert controller.metric("taint_changes_total", change="added") == 1


@pytest.mark.slow
def test_a_node_that_registers_with_the_start_up_taint_admits_no_pod_early(cluster, stage):
    namespace, node = stage.workloads, cluster.node
    startup = {"startup": {"enabled": True, "max-wait": "30m"}, "paused": True}
    controller = stage.controller(SETTINGS | startup)
    probe = {"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 2, "timeoutSeconds": 30}
    namespace.apply(pods.daemon_set("cni", pods.container(readinessProbe=probe), tolerations=TOLERATIONS))

    with cluster.reconfigured(kubelet_config={"registerWithTaints": [taint(STARTING)]}):
        cluster.kubectl("delete", "node", node.name)
        node.sh("systemctl restart kubelet")
        wait_for(lambda: condition(cluster.get("node", node.name), "Ready") == "True", "the node to register")
        wait_for(lambda: stage.taints(node.name) == [STARTING], "Kubernetes' own taint to go")
        create_ordinary_pod_and_see_it_refused(namespace)

        agent = node.cgwatch_command("run", "--conditions-enabled", "--listen=127.0.0.1:0", "--api-listen=", api=True)
        with node.spawn(f"exec {agent}"):
            wait_for(lambda: condition(cluster.get("node", node.name), MISMATCH) == "False", "the agent's report")
            controller.wait("daemonset_missing_nodes", 1)
            assert stage.taints(node.name) == [STARTING]
            assert "nodeName" not in namespace.get("pod", "ordinary")["spec"]

            wait_for(lambda: namespace.kubectl("exec", "daemonset/cni", "--", "touch", "/tmp/ready") == "", "exec")
            namespace.wait_ready("ordinary")
    assert stage.taints(node.name) == []
    assert controller.metric("startup_timeouts_total") == 0
