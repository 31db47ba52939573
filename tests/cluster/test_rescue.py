"""Rescues on a real kubelet, by the chart's agent under the chart's admission policy."""

import json
import sys

import pytest

from tools.lab import growers
from tools.lab.host import wait_for

# The lab's machine is shared and its kubelet emulated, so a resize can take many seconds.
VALUES = {"rescue": {"enabled": True}, "config": {"rescue": {"lead": "20s"}}}


@pytest.fixture(scope="module")
def release(agent):
    return agent(VALUES)


def status(namespace, name):
    return namespace.get("pod", name)["status"].get("containerStatuses", [{}])[0]


def resources(namespace, name):
    return namespace.get("pod", name)["spec"]["containers"][0]["resources"]


def events(namespace, name, reason):
    found = namespace.get("events", f"--field-selector=involvedObject.name={name},reason={reason}")
    return [each["message"] for each in found]


def plugin(cluster, release, namespace, *arguments):
    command = (sys.executable, "-c", "from cgwatch.cli.main import plugin_main; raise SystemExit(plugin_main())")
    where = {"CGWATCH_AGENT_NAMESPACE": release.namespace.name}
    return cluster.run(*command, *arguments, f"--namespace={namespace}", "--request-timeout=2m", env=where, check=False)


def test_a_program_that_would_be_killed_lives_and_the_rescue_can_be_undone(cluster, release, namespace):
    def grower(name, **options):
        return growers.grower(name, namespace, 64, 1.5, 70, gate="go", **options)

    namespace.start(
        grower("saved", ceiling="128Mi", then="time.sleep(3600)"),
        grower("freed", ceiling="128Mi", then="held.clear(); time.sleep(3600)"),
        grower("left"),
    )
    growers.open_gate(cluster.node, namespace, "go")
    wait_for(lambda: "bytes_per_s" in namespace.kubectl("logs", "saved"), "the growth to end", 300)
    assert wait_for(lambda: status(namespace, "left")["state"].get("terminated"), "the kill")["exitCode"] == 137
    assert "running" in status(namespace, "saved")["state"]
    now = resources(namespace, "saved")
    assert now["requests"] == {"memory": "16Mi", "cpu": "10m"}
    assert 96 <= int(now["limits"]["memory"].removesuffix("Mi")) <= 128
    assert "the kernel enforces that" in wait_for(lambda: events(namespace, "saved", "Rescued"), "the Event")[0]
    assert 'cgwatch_rescues_total{outcome="raised",resource="memory"} 0.0' not in release.metrics()

    (node,) = json.loads(plugin(cluster, release, namespace, "check", "-o", "json").stdout)["nodes"]
    said = {(each["pod"], each["reason"]): each["message"] for each in node["findings"]}
    assert "raised its memory limit from 64Mi" in said["saved", "Rescued"]
    assert "A rescue would have been in time" in said["left", "OOMKilled"]

    # It holds more than its old limit, so an undo must not take the memory away.
    undone = plugin(cluster, release, namespace, "fix", "--undo", "saved", "--yes")
    assert (undone.returncode, resources(namespace, "saved")) == (1, now), undone.stdout + undone.stderr
    undone = plugin(cluster, release, namespace, "fix", "--undo", "freed", "--yes")
    assert (undone.returncode, resources(namespace, "freed")["limits"]) == (0, {"memory": "64Mi"}), undone.stdout


@pytest.mark.slow
def test_a_start_that_its_probe_kills_becomes_ready_with_its_old_limit(release, namespace):
    namespace.apply(growers.slow_starter("saved", ceiling="1"), growers.slow_starter("left"))
    wait_for(lambda: status(namespace, "left").get("restartCount"), "a kill by the probe", 300)
    wait_for(lambda: events(namespace, "saved", "RescueEnded"), "the limit to be put back", 600)
    assert (status(namespace, "saved")["ready"], status(namespace, "left")["ready"]) == (True, False)
    assert resources(namespace, "saved") == {"requests": {"cpu": "50m"}, "limits": {"cpu": "100m"}}
    assert "cgwatch/undo" not in namespace.get("pod", "saved")["metadata"]["annotations"]
    assert [line for line in release.logs().splitlines() if "rescue failed" in line] == []
