"""run, check, record and demo on this machine's real cgroups."""

import json
import signal
import subprocess
import sys

import pytest

from tools.support.agent import AgentProcess, get
from tools.support.pods import container, pod
from tools.support.real_node import CGWATCH, SPIN
from tools.support.waiting import wait_for

ALARMS = {("CPUThrottled", "spin"), ("LimitDrift", "drift")}


@pytest.fixture
def troubled(node):
    for name, command in (("spin", SPIN), ("drift", ["sleep", "600"]), ("fine", ["sleep", "600"])):
        node.add(pod(name, container(cpu=(100, 200))))
        node.start(name, command)
    node.cgroups.set_quota(node.path("drift"), 50)
    return node


def alarms(document):
    return {(each["reason"], each["pod"]) for each in document["findings"] if each["severity"] != "info"}


def test_the_agent_reports_mutes_clears_and_replays(troubled, cgwatch, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("")
    with AgentProcess(*troubled.args, "--config", config) as agent:
        follower = subprocess.Popen(
            [*CGWATCH, "record", tmp_path / "live.cgw", "--agent", agent.api_url, "--duration=1h"]
        )
        try:
            wait_for(lambda: alarms(agent.report()) == ALARMS, "both findings")
            replay = ["check", "--from", tmp_path / "live.cgw", "-o", "json"]
            wait_for(
                lambda: (out := cgwatch(*replay).out) and alarms(json.loads(out)) == ALARMS, "the same in the recording"
            )
        finally:
            follower.terminate()
        assert (follower.wait(30), cgwatch(*replay).err) == (0, "")
        assert agent.value("cgwatch_finding", reason="LimitDrift", pod="drift", container="app") == 2
        assert agent.value("cgwatch_container_cpu_limit_cores", pod="drift") == 0.05
        assert cgwatch("check", "--agent", agent.api_url).status == 1

        config.write_text("mute: [{selector: app=spin}]")
        wait_for(lambda: agent.value("cgwatch_finding", pod="spin") is None, "the mute")
        config.write_text("mutes: []")
        wait_for(lambda: agent.value("cgwatch_config_valid") == 0, "the refusal")
        troubled.cgroups.set_quota(troubled.path("drift"), 200)
        wait_for(lambda: agent.log("finding closed"), "the all-clear")
        assert cgwatch("check", "--agent", agent.api_url).status == 2  # the refusal is a doubt
        config.write_text("mute: [{selector: app=spin}]")
        wait_for(lambda: agent.value("cgwatch_config_valid") == 1, "the mended file")
        assert cgwatch("check", "--agent", agent.api_url).status == 0
        assert [each["event"] for each in agent.log() if each.get("pod") == "drift"] == [
            "finding opened",
            "finding closed",
        ]
        assert json.loads(get(f"{agent.api_url}/api/v1/closed")[1])["closed"][0]["finding"]["pod"] == "drift"

        troubled.delete("spin")
        wait_for(lambda: "spin" not in {each.labels.get("pod") for each in agent.samples()}, "its series to go")
        assert cgwatch("record", tmp_path / "past.cgw", "--agent", agent.api_url, "--since", "1h").status == 0
        assert "Stalled" in cgwatch("explain", "spin", "--from", tmp_path / "past.cgw", "--since", "1h").out


def test_without_pods_a_limited_cgroup_goes_by_its_path(node, cgwatch):
    for unit in ("batch.service", "free.service"):
        node.make(f"system.slice/{unit}")
    node.cgroups.set_quota("system.slice/batch.service", 100)
    node.cgroups.start("system.slice/batch.service", SPIN)
    with AgentProcess("--cgroup-root", node.root) as agent:
        wait_for(
            lambda: agent.value("cgwatch_finding", reason="CPUThrottled", container="batch.service"), "the finding"
        )
        assert [each["cgroup"] for each in agent.report()["containers"]] == ["/system.slice/batch.service"]


def demo_cgroups(node):
    return {path for top in node.cgroups.tops for path in top.parent.glob("cgwatch-demo-*")}


def test_a_workload_is_in_its_cgroups_as_soon_as_it_has_been_started(node):
    node.make("job")
    for _ in range(20):
        pid = str(node.cgroups.start("job", ["sleep", "600"]).pid)
        assert all(pid in (top / "job/cgroup.procs").read_text().split() for top in node.cgroups.tops)


def test_a_workload_that_cannot_join_its_cgroup_is_an_error_and_does_not_run(node, tmp_path):
    with pytest.raises(FileNotFoundError):
        node.cgroups.start("missing", ["touch", str(tmp_path / "ran")])
    assert not (tmp_path / "ran").exists()


@pytest.mark.xdist_group("demo")
def test_the_demo_finds_its_two_faults_and_leaves_nothing(node, cgwatch):
    result = cgwatch("demo", "-o", "json")
    document = json.loads(result.out)
    assert (result.status, "real cgroups" in result.err) == (0, True)
    assert alarms(document) == {("CPUThrottled", "checkout-7d9f-x2"), ("ResizeNotLanded", "search-7d9f-x2")}
    assert demo_cgroups(node) == set()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.xdist_group("demo")
def test_an_interrupted_demo_leaves_nothing(node, number):
    with subprocess.Popen([*CGWATCH, "demo"], stderr=subprocess.PIPE, text=True) as demo:
        assert "Three workloads" in demo.stderr.readline()
        assert demo_cgroups(node)
        demo.send_signal(number)
        assert (demo.wait(60), "Traceback" in demo.stderr.read(), demo_cgroups(node)) == (130, False, set())


def test_without_the_right_to_make_cgroups_the_demo_replays_a_real_node():
    # Root without capabilities still owns the cgroup tree, so become nobody once the code is loaded.
    script = """
import os, sys
from cgwatch.cli import demo
from cgwatch.cli.main import main
from cgwatch.demo.cgroups import OwnCgroups

def make(self, path, make=OwnCgroups.make):
    before = os.geteuid()
    os.seteuid(before or 65534)
    try:
        make(self, path)
    finally:
        os.seteuid(before)

OwnCgroups.make = make
sys.exit(main(["demo"]))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, "Permission denied" in result.stderr, "Replaying" in result.stderr) == (0, True, True)
    assert "CPUThrottled shop/checkout" in result.stdout
    assert "ResizeNotLanded shop/search" in result.stdout
    assert "Memory before the kill" in result.stdout


def test_through_an_agent_its_settings_apply_unless_overridden(node, cgwatch, tmp_path):
    node.add(pod("spin", container(cpu=(100, 200))))
    node.start("spin", SPIN)
    (config := tmp_path / "agent.yaml").write_text(
        "cpu: {window: 10s, critical-percent: 99}\nmute: [{namespace: default, reasons: [CPUThrottled]}]"
    )
    (empty := tmp_path / "own.yaml").write_text("{}")
    with AgentProcess(*node.args, "--config", config) as agent:

        def verdict(*flags):
            printed = cgwatch("advise", "--agent", agent.api_url, "--since", "1m", "-o", "json", *flags).out
            return [(row["severity"], row["muted"]) for row in json.loads(printed)["workloads"]]

        wait_for(lambda: verdict() == [("warning", True)], "the agent's verdict", pause_s=1)
        assert verdict("--cpu-critical-percent", "20") == [("critical", True)]
        assert verdict("--config", empty) == [("critical", False)]
