"""A real node with mismatched cgroup drivers, from the finding to the taint and back."""

import json
import sys

import pytest

from cgwatch.model.conditions import PROVEN, NodeFacts, parse_facts
from tools.lab import pods
from tools.lab.host import wait_for
from tools.lab.isolation.stage import Controller, grant
from tools.lab.kube import condition, unique

pytestmark = [pytest.mark.reconfigures, pytest.mark.slow]

KIND = "CgroupDriverMismatch"
TIMEOUT_S = 600
ON_A_NODE = "involvedObject.kind=Node,source!=kubelet"


@pytest.fixture(scope="module")
def release(agent):
    """The agent can read no configuration: it has only the right to write conditions and Events."""
    return agent({"conditions": {"enabled": True}, "events": {"enabled": True}})


@pytest.fixture
def controller(cluster):
    """Starts a controller outside the cluster, with its service account's token."""
    namespace = cluster.create_namespace(unique("cgwatch"))
    rights = grant(cluster, namespace.name)
    kubeconfig = cluster.token_kubeconfig(namespace.name, f"{namespace.name}-controller")
    cluster.kubectl("delete", "events", "--namespace=default", f"--field-selector={ON_A_NODE}")  # of earlier tests
    started = []

    def start(settings):
        started.append(Controller(cluster, kubeconfig, namespace.name, {"taint-last-node": True} | settings))
        return started[-1]

    yield start
    for each in started:
        each.daemon.kill()
    cluster.run(sys.executable, "-m", "cgwatch", "undo", f"--namespace={namespace}", check=False)
    cluster.kubectl("delete", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": rights}))
    namespace.delete()


def our_condition(cluster):
    conditions = cluster.get("node", cluster.node.name)["status"]["conditions"]
    return next((each for each in conditions if each["type"] == KIND), {})


def wait_condition(cluster, status):
    def reached():
        found = our_condition(cluster)
        assert found.get("status") == status, found
        return found

    return wait_for(reached, f"{KIND} to be {status}", TIMEOUT_S)


def taints(cluster):
    keys = (each["key"] for each in cluster.get("node", cluster.node.name)["spec"].get("taints", []))
    return {key for key in keys if key.startswith("cgwatch/")}


def node_events(cluster):
    events = cluster.get("events", f"--field-selector=involvedObject.name={cluster.node.name}", namespace="default")
    return {each["reason"]: each for each in events}


def check_on_host(cluster):
    """Without the API server."""
    result = cluster.node.cgwatch("check", "--scope=node", "--output=json")
    assert result.returncode in (0, 1), result.stderr
    document = json.loads(result.stdout)
    return result.returncode, document["node"], {each["reason"]: each for each in document["findings"]}


def test_containerd_on_cgroupfs_taints_the_node_until_it_is_mended(cluster, namespace, release, controller, guide):
    page = guide("broken-node", release, namespace)
    page.names["node-a"] = cluster.node.name
    controller({"taint-after": "5s", "release-after": "5s"})
    assert parse_facts(wait_condition(cluster, "False")["message"]) == NodeFacts(2, "systemd", "systemd")

    with cluster.reconfigured(runtime_driver="cgroupfs"):
        namespace.apply(pods.pod("misplaced", pods.container(limits={"cpu": "200m", "memory": "32Mi"})))
        broken = wait_condition(cluster, "True")
        assert (broken["reason"], parse_facts(broken["message"])) == (PROVEN, NodeFacts(2, "systemd", "cgroupfs"))
        assert f'reason="{KIND}"' in release.metrics()
        assert wait_for(lambda: node_events(cluster).get(KIND), "the Event", TIMEOUT_S)["type"] == "Warning"
        wait_for(lambda: taints(cluster) == {"cgwatch/unhealthy"}, "the taint", TIMEOUT_S)

        namespace.apply(pods.pod("newcomer"))
        wait_for(lambda: condition(namespace.get("pod", "newcomer"), "PodScheduled") == "False", "the scheduler")
        status, _, findings = check_on_host(cluster)
        assert (status, findings[KIND]["severity"]) == (1, "critical")
        assert findings[KIND]["evidence"]["file"] == "/etc/containerd/config.toml"
        assert "nodeName" not in namespace.get("pod", "newcomer")["spec"]
        page.follow(3)

    namespace.kubectl("delete", "pod", "misplaced", "--wait=false")  # the fix says to recreate it
    wait_condition(cluster, "False")
    wait_for(lambda: not taints(cluster), "the taint to be lifted", TIMEOUT_S)
    page.follow(patience_s=120)
    namespace.wait_ready("newcomer")
    wait_for(lambda: "CgroupDriversMatch" in node_events(cluster), "the Event of recovery", TIMEOUT_S)
    status, _, findings = check_on_host(cluster)
    assert (status, findings) == (0, {})


def test_where_no_pod_starts_the_host_names_it_and_the_controller_misses_the_agent(cluster, release, controller):
    required = {"name": release.release, "namespace": release.namespace.name}
    controller({"daemon-sets": [required], "grace": "5s"})

    def proven():
        status, node, findings = check_on_host(cluster)
        assert status == 1, findings
        assert findings[KIND]["cause"] == "nothing-starts"
        return node, findings[KIND]

    with cluster.reconfigured(kubelet_driver="cgroupfs"):
        node, finding = wait_for(proven, "check to prove the mismatch", TIMEOUT_S)
        assert (node["kubelet_driver"], node["runtime_driver"]) == ("cgroupfs", "systemd")
        assert "cgroupDriver to systemd in /var/lib/kubelet/config.yaml" in finding["fix"]["text"]
        wait_for(lambda: taints(cluster) == {"cgwatch/daemonset-missing"}, "the taint", TIMEOUT_S)
        event = wait_for(lambda: node_events(cluster).get("RequiredDaemonSetMissing"), "the Event", TIMEOUT_S)
        assert release.release in event["message"]
        assert "unmonitored" in cluster.run(sys.executable, "-m", "cgwatch", "nodes", check=False).stdout

    wait_for(lambda: not taints(cluster), "the agent to return, and the taint to be lifted", TIMEOUT_S)
