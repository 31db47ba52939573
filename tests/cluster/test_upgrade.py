"""The first release, with every writer on, is upgraded in place and then uninstalled."""

import json

import pytest

from tools.lab import image, pods
from tools.lab.agent import EMULATED_RESOURCES, Agent
from tools.lab.chart import CHART
from tools.lab.host import REPO, run, wait_for
from tools.lab.kube import condition
from tools.support.waiting import wait_for as wait_briefly

from .test_uninstall import FAULT, TAINT, marks, restored, set_condition  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.reconfigures]

RELEASE = "8ebd975"


@pytest.fixture
def released(tmp_path):
    """The release's source tree."""
    archive = run("git", "-C", REPO, "archive", f"--output={tmp_path / 'release.tar'}", RELEASE, check=False)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    run("tar", "-xf", tmp_path / "release.tar", "-C", tmp_path)
    return tmp_path


@pytest.fixture
def release(cluster):
    release = Agent(cluster)
    yield release
    release.remove()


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
        release.helm(
            "upgrade",
            release.release,
            CHART,
            "--reuse-values",
            "--values=-",
            stdin=json.dumps({"image": image.load(node)}),
        )
        release.wait_ready()
        release.namespace.kubectl("rollout", "status", f"deployment/{release.release}-controller")
        assert release.pod()["metadata"]["name"] != old_pod
        wait_for(lambda: node.read(burst_file) == "10000", "burst under the new writer")
        assert condition(cluster.get("node", node.name), "CgroupDriverMismatch") == "False"
        assert all(TAINT in line for line in taints.log().splitlines())

    release.uninstall()
    assert marks(cluster.get("node", node.name)) == set()
    wait_for(lambda: node.read(burst_file) == "0", "burst to be withdrawn")
    wait_for(lambda: not release.leftovers(), "the release to be gone")


def test_turning_conditions_on_takes_effect_without_a_restart_by_hand(cluster, release):
    release.upgrade()
    release.helm("upgrade", release.release, CHART, "--reuse-values", "--set=conditions.enabled=true")
    wait_for(lambda: condition(cluster.get("node", cluster.node.name), "CgroupDriverMismatch") == "False", "conditions")
