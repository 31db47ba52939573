"""The last release is upgraded in place, with its history or with every writer on, and then uninstalled."""

import json

import pytest

from tools.lab import image, pods
from tools.lab.agent import EMULATED_RESOURCES, Agent
from tools.lab.chart import CHART
from tools.lab.host import wait_for
from tools.lab.kube import condition
from tools.support.release import unpack_release
from tools.support.waiting import wait_for as wait_briefly

from .test_history import GULP, job, laptop  # noqa: F401
from .test_uninstall import FAULT, TAINT, marks, restored, set_condition  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.reconfigures]


@pytest.fixture
def released(tmp_path):
    return unpack_release(tmp_path)


@pytest.fixture
def release(cluster):
    release = Agent(cluster)
    yield release
    release.remove()


def change(release, values):
    """Upgrades to the working tree's chart as the manual does, with the values that the release has."""
    release.helm("upgrade", release.release, CHART, "--reuse-values", "--values=-", stdin=json.dumps(values))
    release.wait_ready()


def have_an_oom_kill(release, namespace, name):
    """Runs a Job that is killed, and deletes it, so that only the agent's history can know of it."""

    def reasons():
        findings = release.api("/api/v1/report")["findings"]
        return [each["reason"] for each in findings if (each["workload"] or {}).get("name") == name]

    namespace.apply(job(name, pods.container(command=GULP, limits={"memory": "32Mi"})))
    wait_for(lambda: "OOMKilled" in reasons(), "the finding", timeout_s=400, pause_s=5)
    namespace.kubectl("delete", f"job/{name}")
    wait_for(lambda: not namespace.get("pods"), "the pod to go", pause_s=3)


def test_incidents_outlive_upgrades_until_the_history_is_erased(cluster, namespace, released, release, laptop):  # noqa: F811
    node = cluster.node

    def explained(name):
        document = laptop(release, "explain", f"job/{name}", f"--namespace={namespace}", "--since=1h")
        return [(each["reason"], each["cause"]) for each in document["containers"]]

    def owners():
        return set(node.sh(f"stat -c %u {release.history_directory}/*").split())

    old = {"image": image.load_release(node, released), "history": {"hostPath": "/var/lib/cgwatch"}}
    release.upgrade(old, chart=released / "daemonset/chart")
    have_an_oom_kill(release, namespace, "before")
    assert owners() == {"65534"}

    release.upgrade()  # to this chart's defaults
    assert owners() == {"19780"}
    assert explained("before") == [("OOMKilled", "container-limit")]
    assert release.api("/api/v1/report")["notices"] == []

    have_an_oom_kill(release, namespace, "after")
    replaced = release.pod()["metadata"]["name"]
    change(release, {"podLabels": {"upgraded": "again"}})
    assert release.pod()["metadata"]["name"] != replaced
    assert explained("after") == [("OOMKilled", "container-limit")]
    assert explained("before") == [("OOMKilled", "container-limit")]

    change(release, {"history": {"erase": True}})
    assert node.sh(f"ls -A {release.history_directory}") == ""


@pytest.mark.usefixtures("restored")
def test_an_upgrade_keeps_taints_and_burst_and_uninstalls_cleanly(cluster, namespace, released, release):
    node = cluster.node
    rule = {"condition": FAULT, "key": TAINT, "taint-after": "1s", "stale-after": 0}
    controller = {"dry-run": False, "taint-last-node": True, "rules": [rule], "lease-duration": "60s"}
    values = {
        "image": image.load_release(node, released),
        "resources": EMULATED_RESOURCES,
        "isolation": {"enabled": True},
        "burst": {"enabled": True, "namespaces": [namespace.name]},
        "config": {"controller": controller, "burst": {"busy-percent": 100}},
    }
    annotations = {"cgwatch/cpu-burst": "50%"}
    namespace.apply(pods.pod("bursty", pods.container(limits={"cpu": "200m"}), annotations=annotations))
    release.upgrade(values, chart=released / "daemonset/chart")
    namespace.wait_ready("bursty")
    burst_file = node.cgroup(namespace.get("pod", "bursty"), "app") + "/cpu.max.burst"
    wait_for(lambda: node.read(burst_file) == "10000", "burst")
    set_condition(cluster, node.name, {"type": FAULT, "status": "True"})
    wait_for(lambda: TAINT in marks(cluster.get("node", node.name)), "the taint")
    old_pod = release.pod()["metadata"]["name"]

    watch = ("get", "node", node.name, "--watch", "--output=jsonpath={.spec.taints[*].key}{'\\n'}")
    with cluster.spawn("kubectl", *watch) as taints:
        wait_briefly(taints.log, "the watch")
        change(release, {"image": image.load(node)})
        release.namespace.kubectl("rollout", "status", f"deployment/{release.release}-controller")
        assert release.pod()["metadata"]["name"] != old_pod
        wait_for(lambda: node.read(burst_file) == "10000", "burst under the new writer")
        assert condition(cluster.get("node", node.name), "CgroupDriverMismatch") == "False"
        assert all(TAINT in line for line in taints.log().splitlines())

    release.uninstall()
    assert marks(cluster.get("node", node.name)) == set()
    wait_for(lambda: node.read(burst_file) == "0", "burst to be withdrawn")
    wait_for(lambda: not release.leftovers(), "the release to be gone")


@pytest.mark.usefixtures("restored")
def test_turning_isolation_off_lifts_its_taints(cluster, release):
    node = cluster.node.name
    rule = {"condition": FAULT, "key": TAINT, "taint-after": "1s", "stale-after": 0}
    controller = {"dry-run": False, "taint-last-node": True, "rules": [rule], "lease-duration": "60s"}
    release.upgrade({"isolation": {"enabled": True}, "config": {"controller": controller}})
    set_condition(cluster, node, {"type": FAULT, "status": "True"})
    wait_for(lambda: {TAINT, "CgroupLeak"} <= marks(cluster.get("node", node)), "the taint and the conditions")

    release.upgrade()  # the rule goes too, and the only node still bears its taint
    assert marks(cluster.get("node", node)) == set()
    assert [name for name in release.leftovers() if name.endswith("-lift")] == []


def test_turning_conditions_on_takes_effect_without_a_restart_by_hand(cluster, release):
    release.upgrade()
    release.helm("upgrade", release.release, CHART, "--reuse-values", "--set=conditions.enabled=true")
    wait_for(lambda: condition(cluster.get("node", cluster.node.name), "CgroupDriverMismatch") == "False", "conditions")
