"""Whatever happens, the real process stays up, raises no false alarm, and recovers by itself."""

import gzip
import json
import os
import resource
import signal
import time
from functools import partial

import pytest

from tools.support.agent import AgentProcess, get, patched
from tools.support.churn import BATCH, CGROUPS_A_POD, churn_once, footprint
from tools.support.pods import container, pod
from tools.support.real_node import SPIN
from tools.support.waiting import wait_for

FAST = ("--interval", "100ms")
LIGHT = ["/bin/sh", "-c", "while :; do sleep 0.2; done"]


@pytest.fixture
def healthy(node):
    node.add(pod("web", container(cpu=(500, 1000))))
    node.start("web", LIGHT)
    return node


def assert_sampling(agent):
    usage = partial(agent.value, "cgwatch_container_cpu_usage_seconds_total", pod="web")
    before_s = wait_for(usage, "a usage")
    wait_for(lambda: (usage() or 0) > before_s, "more usage")
    assert get(f"{agent.url}/healthz")[0] == 200
    assert agent.alarms() == set()


@pytest.mark.parametrize("cgroup_count", [400, pytest.param(10_000, marks=pytest.mark.slow)])
def test_churn_leaves_nothing_behind(node, cgroup_count):
    node.add(pod("idle", container(cpu=(100, 200))))
    with AgentProcess(*node.args, *FAST) as agent:
        before = footprint(agent)
        for batch in range(cgroup_count // CGROUPS_A_POD // BATCH):
            # Half of them take the names, and so the paths, of the batch before.
            churn_once(node, agent, [f"job-{number}-{number % 2 * batch}" for number in range(BATCH)])
        wait_for(lambda: footprint(agent)[:3] == before[:3], "series, descriptors and watches as before")
        assert agent.value("cgwatch_reads_total") > cgroup_count
        assert (agent.alarms(), agent.value("cgwatch_read_errors_total"), agent.errors()) == (set(), 0, [])


def test_a_path_made_again_at_once_and_a_counter_that_is_reset(healthy):
    with AgentProcess(*healthy.args, *FAST) as agent:
        for _ in range(5):
            healthy.remove(healthy.path("web"))
            healthy.add(healthy.pods["web"])
            healthy.start("web", LIGHT)
            assert_sampling(agent)
            if "cpuacct" in healthy.layout.v1:
                (healthy.layout.v1["cpuacct"] / healthy.path("web") / "cpuacct.usage").write_text("0")
            agent.wait_sweeps(2)
        assert_sampling(agent)
        assert agent.value("cgwatch_containers") == 1


def test_a_stepped_clock(healthy, tmp_path):
    offset = tmp_path / "offset"
    offset.symlink_to("0")
    clock = f"import os, time\nreal = time.time\ntime.time = lambda: real() + int(os.readlink({str(offset)!r}))"
    with AgentProcess(*healthy.args, *FAST, command=patched(clock)) as agent:
        for step_s in (86400 * 400, -86400 * 400, 0):
            (tmp_path / "next").symlink_to(str(step_s))
            (tmp_path / "next").replace(offset)
            year = time.strftime("%Y", time.gmtime(time.time() + step_s))
            wait_for(lambda year=year: agent.report()["time"].startswith(year), "the new date")
            assert_sampling(agent)


@pytest.mark.parametrize("frozen_s", [3, pytest.param(60, marks=pytest.mark.slow)])
def test_the_agent_is_frozen(healthy, frozen_s):
    with AgentProcess(*healthy.args, *FAST) as agent:
        os.kill(agent.pid, signal.SIGSTOP)
        healthy.add(pod("web", container(cpu=(500, 1500)), generation=2))
        time.sleep(frozen_s)
        os.kill(agent.pid, signal.SIGCONT)
        wait_for(lambda: agent.value("cgwatch_container_cpu_limit_cores") == 1.5, "the new limit")
        agent.wait_sweeps(60)
        assert_sampling(agent)


def test_the_agent_is_throttled_itself(healthy):
    healthy.make("agent")
    with AgentProcess(*healthy.args, *FAST, start=partial(healthy.cgroups.start, "agent")) as agent:
        start_up_cpu_s = agent.value("process_cpu_seconds_total")  # so that an emulator is starved no worse
        healthy.cgroups.set_quota("agent", max(20, round(30 * start_up_cpu_s)))
        hog = healthy.cgroups.start("agent", SPIN)
        agent.wait_sweeps(10)
        assert_sampling(agent)
        hog.kill()
        healthy.cgroups.set_quota("agent", None)


def test_descriptors_run_out(healthy):
    with AgentProcess(*healthy.args, *FAST) as agent:
        limits = resource.prlimit(agent.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(agent.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        healthy.add(pod("new", container(cpu=(100, 300))))
        wait_for(lambda: any("Too many open files" in each["error"] for each in agent.errors()), "a complaint")
        time.sleep(11)  # past a survey and a full read
        resource.prlimit(agent.pid, resource.RLIMIT_NOFILE, limits)
        wait_for(lambda: agent.value("cgwatch_container_cpu_limit_cores", pod="new") == 0.3, "the new pod")
        assert_sampling(agent)
        assert agent.value("cgwatch_read_errors_total") > 0


def test_a_check_that_raises_stops_no_other(healthy):
    broken = """
from cgwatch.topics import base, catalog
catalog.CHECKS = (base.PodCheck("broken", ("GILBound",), lambda *_: 1 / 0, "activity"), *catalog.CHECKS)
"""
    healthy.cgroups.set_quota(healthy.path("web"), 900)
    with AgentProcess(*healthy.args, *FAST, command=patched(broken)) as agent:
        wait_for(lambda: agent.value("cgwatch_finding", reason="LimitDrift"), "the other check's finding")
        failing = [each for each in agent.samples() if each.name == "cgwatch_check_success" and not each.value]
        assert ([each.labels["check"] for each in failing], len(agent.log("check failed"))) == (["broken"], 1)


def test_check_shows_a_configuration_that_the_agent_refused(healthy, tmp_path, cgwatch):
    (config := tmp_path / "config.yaml").write_text("cpu: {warning-percent: 5}")
    with AgentProcess(*healthy.args, *FAST, "--config", config) as agent:
        config.write_text("cpu: {warning-precent: 5}\n")
        wait_for(lambda: agent.value("cgwatch_config_valid") == 0, "the refusal")
        result = cgwatch("check", "--agent", agent.api_url)
    assert result.status == 2
    assert "warning-precent" in result.out


def test_an_agent_that_has_just_started_on_a_throttled_node_gives_no_all_clear(node, cgwatch):
    node.add(pod("web", container(cpu=(20, 20))))
    node.start("web", SPIN)
    with AgentProcess(*node.args) as agent:
        statuses = []

        def has_a_finding():
            statuses.append(cgwatch("check", "--agent", agent.api_url).status)
            return statuses[-1] == 1

        wait_for(has_a_finding, "the finding", pause_s=0.5)
    assert 0 not in statuses


def test_health_fails_while_sampling_hangs_and_sigterm_still_works(healthy, tmp_path, cgwatch):
    with AgentProcess(*healthy.args, *FAST) as agent:
        os.mkfifo(tmp_path / "pipe")
        (tmp_path / "pipe").replace(healthy.pods_file)  # opening it blocks the loop
        wait_for(lambda: get(f"{agent.url}/healthz")[0] == 503, "a failing probe", pause_s=0.5)
        assert agent.value("cgwatch_sample_age_seconds") > 10
        for command in (("check",), ("top",), ("advise",), ("explain", "web"), ("report", "-")):
            result = cgwatch(*command, "--agent", agent.api_url)
            assert (result.status, "taken no sample" in result.out + result.err) == (2, True), command


def test_on_a_full_node_calm_pods_rest_and_trouble_is_still_found(node, cgwatch, tmp_path):
    for number in range(100):
        node.add(pod(f"app-{number}", container(cpu=(20, 20))), publish=False)
    node.publish()
    node.start("app-9", ["sleep", "600"])
    with AgentProcess(*node.args) as agent:
        agent.wait_sweeps(11)
        node.start("app-7", SPIN)
        node.cgroups.set_quota(node.path("app-9"), 10)
        expected = {("CPUThrottled", "app-7"), ("LimitDrift", "app-9")}
        wait_for(lambda: agent.alarms() >= expected, "both findings", 120, 0.5)
        assert (agent.alarms(), agent.errors()) == (expected, [])
        assert cgwatch("check", "--agent", agent.api_url).status == 1
        assert cgwatch("record", tmp_path / "past.cgw", "--agent", agent.api_url, "--since", "1h").status == 0
    frames = map(json.loads, gzip.decompress((tmp_path / "past.cgw").read_bytes()).splitlines())
    read_alone = {uid for frame in frames for uid in frame.get("only_pods", ())}
    assert read_alone == {node.pods[name]["metadata"]["uid"] for _, name in expected}
