"""What must hold on every node of the lab. `make test-matrix` runs it, and the resize faults, on each."""

import json
import os
import random
from collections import Counter

import pytest

from cgwatch.model.quantity import to_bytes
from tools.lab import pods
from tools.lab.chart import impatient_alerts
from tools.lab.host import run, wait_for
from tools.lab.matrix import MACHINE
from tools.lab.node_setup import NodeSetup
from tools.lab.tools import tool

from .resizing import watcher
from .test_resize_random import draw_patch, planned, shaped

pytestmark = pytest.mark.slow

RESIZES = int(os.environ.get("LAB_RESIZES", "60"))
KIND = "CgroupDriverMismatch"


def check(cluster, *options, **how):
    result = cluster.node.cgwatch("check", "--duration=8s", "--output=json", *options, **how)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def test_it_is_the_node_that_was_asked_for(cluster):
    system = cluster.get("node", cluster.node.name)["status"]["nodeInfo"]
    print(system["kubeletVersion"], system["containerRuntimeVersion"], system["kernelVersion"])
    assert system["kubeletVersion"].startswith(f"v{MACHINE.kubernetes}")
    assert system["containerRuntimeVersion"].startswith(
        "containerd://2" if MACHINE.containerd_suite else "containerd://1"
    )
    assert (cluster.node.sh("stat -fc%T /sys/fs/cgroup").strip() == "cgroup2fs") == (MACHINE.cgroup_version == 2)
    assert int(cluster.node.sh("nproc")) == MACHINE.cpus


def test_healthy_pods_are_quiet_before_and_through_random_resizes(cluster, namespace):
    rng = random.Random(MACHINE.name)
    shapes = ("guaranteed", "mixed", "sidecar" if MACHINE.minor >= 33 else "mixed")  # 1.32 cannot resize a sidecar
    manifests = [shaped(shape, str(index)) for index, shape in enumerate(shapes * 2)]
    namespace.apply(*manifests, pods.pod("best-effort"))
    with watcher(cluster, namespace) as watch:
        namespace.wait_ready("best-effort", *(manifest["metadata"]["name"] for manifest in manifests))
        status, document = check(cluster, api=True)
        assert [each for each in document["findings"] if each["severity"] != "info"] == []
        assert status == 0, (document["doubts"], document["findings"])

        asked = Counter()

        def all_landed():
            landed = Counter(receipt["pod"] for receipt in watch.receipts() if receipt["outcome"] == "landed")
            assert landed == asked, (watch.receipts()[-len(manifests) :], watch.opened())
            return True

        while asked.total() < RESIZES:
            node = watch.view()
            for manifest in manifests:
                name = manifest["metadata"]["name"]
                patch = within_this_version(draw_patch(rng, manifest, first=False), watch.pods(node)[name].pod, rng)
                assert {plan.outcome for plan in planned(watch, node, name, patch)} == {"landed"}, (name, patch)
                command = ("patch", "pod", name, "--subresource=resize", "-p", json.dumps({"spec": patch}))
                asked[name] += "no change" not in namespace.kubectl(*command)
            wait_for(all_landed, "a receipt for each resize")

        started_s = watch.view().now_s  # a false difference would need 5 s to become a finding
        wait_for(lambda: watch.view().now_s > started_s + 8, "the agent to have had its say", pause_s=4)
        assert watch.opened() == []
        print(f"{MACHINE.name}: {asked.total()} resizes landed, with no finding")


def within_this_version(patch, pod, rng):
    """1.33 does not lower a memory limit in place, so there they only grow."""
    present = {each.name: each.spec.memory_limit_bytes for each in pod.containers}
    for entry in (entry for entries in patch.values() for entry in entries):
        limits = entry["resources"].get("limits", {})  # a Guaranteed pod's requests are the same dict
        if MACHINE.minor == 33 and "memory" in limits and to_bytes(limits["memory"]) < present[entry["name"]]:
            limits["memory"] = str(present[entry["name"]] + rng.randrange(1, 1 << 20))
    return patch


def test_the_chart_alerts_on_a_stalled_pod_and_on_no_other(cluster, agent, namespace, prometheus, tmp_path):
    release = agent({"config": {"cpu": {"startup": "0s"}}})
    limits = {"cpu": "200m", "memory": "64Mi"}
    namespace.start(
        pods.pod("spinner", pods.container(command=pods.SPIN, limits=limits)),
        pods.pod("calm", pods.container(limits=limits)),
    )
    monitor = prometheus(netns=cluster.netns, jobs=[release.scrape_job()], rule_files=[impatient_alerts(tmp_path)])
    print(
        "Helm", cluster.helm("version", "--short").strip(), run(tool("prometheus"), "--version").stdout.split("\n")[0]
    )

    monitor.wait_for('ALERTS{alertname="CgwatchCPUStalled", alertstate="firing", pod="spinner"}', timeout_s=400)
    for series, value in (("cpu_limit_cores", 0.2), ("memory_limit_bytes", 64 << 20)):
        assert monitor.value(f'cgwatch_container_{series}{{namespace="{namespace}", pod="calm"}}') == value
    assert monitor.query('ALERTS{pod="calm"} or cgwatch_finding{pod=""} > 1') == []
    release.uninstall()
    wait_for(lambda: not release.leftovers(), "the release to be gone")


@pytest.mark.reconfigures
def test_a_runtime_restarted_with_another_driver_is_proven_and_then_mended(cluster, namespace):
    """The kubelet keeps running: with containerd 2 it would take the new driver when it restarts."""

    def restart_containerd(driver):
        cluster.node.write("/etc/containerd/config.toml", NodeSetup(runtime_driver=driver).containerd_toml())
        cluster.node.sh("systemctl restart containerd")

    def mismatch(*, api):
        _, document = check(cluster, "--scope=node", api=api)
        return next((each for each in document["findings"] if each["reason"] == KIND), None)

    def proven():
        finding = mismatch(api=False)
        assert finding and finding["severity"] == "critical", finding  # noqa: PT018
        return finding

    # Emulated, containerd needs minutes to restart beside pods that are being stopped.
    wait_for(lambda: not any("deletionTimestamp" in pod["metadata"] for pod in cluster.get("pods", "-A")), "quiet")
    try:
        restart_containerd("cgroupfs")
        namespace.apply(pods.pod("misplaced", pods.container(limits={"cpu": "200m", "memory": "32Mi"})))
        finding = wait_for(proven, "the proof")
        assert finding["cause"] == "misplaced"
        assert finding["evidence"]["file"] == "/etc/containerd/config.toml"
    finally:
        restart_containerd("systemd")
    namespace.kubectl("delete", "pod", "misplaced")
    namespace.start(pods.pod("newcomer"))
    wait_for(lambda: mismatch(api=True) is None, "the finding to end")
