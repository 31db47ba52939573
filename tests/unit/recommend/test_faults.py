"""Advice that was wrong, each through the commands that gave it."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from cgwatch.model.process import Inspection, Process
from cgwatch.model.sample import DeviceIo
from tests.unit.causes.test_rules import QUIET
from tests.unit.recommend.cluster import run_plugin
from tools.support.loads import saturate
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

MI = 1 << 20
RECORDINGS = Path(__file__).parents[2] / "fixtures/recordings"
CAUSES = Path(__file__).parents[1] / "causes/recordings"
LIMIT_RANGE = {"metadata": {"name": "small"}, "spec": {"limits": [{"type": "Container", "max": {"cpu": "600m"}}]}}
QUOTA = {
    "metadata": {"name": "team"},
    "spec": {"hard": {"limits.cpu": "1200m"}},
    "status": {"used": {"limits.cpu": "400m"}},
}


def words(result):
    return " ".join(result.out.split())


def started(declared, **values):
    scenario = Scenario()
    scenario.add(declared)
    scenario.set("web", **QUIET | values)
    scenario.set("web", None, **QUIET)
    scenario.tick()
    return scenario


def throttled(declared):
    scenario = started(declared)
    for _ in range(40):
        saturate(scenario)
        scenario.tick()
    return scenario


@pytest.mark.parametrize("command", [["check"], ["advise"], ["explain", "web"], ["report", "-", "web"]], ids=" ".join)
@pytest.mark.parametrize(
    ("caps", "named"),
    [
        ({"limitranges": [LIMIT_RANGE]}, "LimitRange small allows at most 600m"),
        ({"resourcequotas": [QUOTA]}, "ResourceQuota team has only 800m"),
    ],
    ids=["LimitRange", "quota for two replicas"],
)
def test_a_cap_holds_the_value_and_is_named(capsys, tmp_path, command, caps, named):
    web = pod("web", container(cpu=(100, 200)))
    twin = web | {"metadata": web["metadata"] | {"name": "web-2", "uid": "2"}}
    run_plugin(
        command,
        throttled(web).save(tmp_path / "a"),
        pods=[web, twin],
        **caps,
    )
    out = " ".join(capsys.readouterr().out.split())
    assert "--limits=cpu=600m" in out
    assert "--limits=cpu=1" not in out
    assert f"It needs a CPU limit of 1, but {named}" in out


def test_a_cap_holds_where_the_pod_may_not_be_read(capsys, tmp_path):
    recording = throttled(pod("web", container(cpu=(100, 200)))).save(tmp_path / "a")
    run_plugin(["advise", "-o", "json"], recording, pods=None, limitranges=[LIMIT_RANGE])
    (row,) = json.loads(capsys.readouterr().out)["workloads"]
    assert row["change"] == "limit 600m"
    assert row["suggested_limit_cores"] == 0.6


def test_a_container_at_its_cap_gets_the_cap_and_no_command(capsys, tmp_path):
    web, at_cap = pod("web", container(cpu=(100, 200))), json.loads(json.dumps(LIMIT_RANGE).replace("600m", "200m"))
    run_plugin(["advise", "-o", "json"], throttled(web).save(tmp_path / "a"), pods=[web], limitranges=[at_cap])
    (row,) = json.loads(capsys.readouterr().out)["workloads"]
    assert row["change"] == "the namespace allows no more"
    assert row["fix"]["command"] is None
    assert "LimitRange small" in row["fix"]["text"]


def test_check_and_advise_and_explain_give_one_value_for_a_finding_that_is_still_open(cgwatch):
    def run(*command):
        return json.loads(cgwatch(*command, "--from", CAUSES / "memory.cgw", "-o", "json").out)

    finding = next(each for each in run("check")["findings"] if (each["pod"], each["resource"]) == ("loop", "cpu"))
    row = next(each for each in run("advise")["workloads"] if (each["pod"], each["resource"]) == ("loop", "cpu"))
    (told,) = run("explain", "loop")["containers"]
    change = next(each for each in (told, *told["other_resources"]) if each["resource"] == "cpu")["change"]
    assert '"cpu":"550m"' in finding["fix"]["command"]
    assert row["change"] == change["summary"] == "request 550m"


def test_advise_joins_a_bare_pods_resizes_into_the_command_that_check_gives(cgwatch):
    def commands(command):
        lines = cgwatch(command, "--from", CAUSES / "memory.cgw").out.splitlines()
        return [json.loads(line.split("'")[1]) for line in lines if "patch pod loop" in line]

    assert commands("advise") == commands("check")[:1]


def test_advice_for_a_stall_that_is_over_names_its_span(cgwatch, tmp_path):
    scenario = throttled(pod("web", container(cpu=(100, 200))))
    scenario.tick(90)
    assert "That rests on the 30s up to" in words(cgwatch("advise", "--from", scenario.save(tmp_path / "a")))


def reading(limit_mib, first_mib, again_mib, request_bytes, **values):
    """A minute in which it reads evicted data back, having read `first_mib` for the first time before."""
    declared = pod("web", container(memory=(512 * MI, limit_mib and limit_mib * MI)))
    scenario = started(declared, memory_anon_bytes=300 * MI, memory_inactive_file_bytes=100 * MI, **values)
    for second in range(61):
        read_bytes = round((first_mib + again_mib * second / 60) * MI)
        io = (DeviceIo("8:0", read_bytes, 0, read_bytes // request_bytes, 0),)
        scenario.set("web", io=io, file_refaults=(read_bytes - first_mib * MI) // 4096)
        scenario.count("web", memory_max_local_events=200 if limit_mib else 0, io_pressure_full_us=500_000)
        scenario.tick()
    return scenario


@pytest.mark.parametrize(
    ("again_mib", "request_bytes", "is_thrashing"),
    [(6000, 512 << 10, False), (18_000, 512 << 10, True), (200, 8 << 10, True)],
    ids=["a file read twice", "a file read four times", "scattered pages"],
)
def test_only_reading_again_and_again_is_thrashing(cgwatch, tmp_path, again_mib, request_bytes, is_thrashing):
    scenario = reading(1024, 6000, again_mib, request_bytes, memory_current_bytes=1024 * MI)
    out = cgwatch("check", "--from", scenario.save(tmp_path / "a")).out
    assert ("cache-thrash" in out) == is_thrashing
    assert ("--limits=memory" in out) == is_thrashing


def test_a_file_server_on_a_short_node_is_not_told_to_request_its_cache(cgwatch, tmp_path):
    scenario = reading(None, 7600, 3000, 16 << 10, memory_current_bytes=7900 * MI)
    scenario.frames[0].host = replace(scenario.frames[0].host, memory_bytes=32 << 30)
    out = cgwatch("advise", "--from", scenario.save(tmp_path / "a")).out
    assert "node-short" in out
    assert "memory request 1664Mi" in out


def growing(seconds, mib_per_s, flat_s=0):
    """It has run for an hour under 256Mi, and holds 60Mi when it starts to grow."""
    scenario = started(pod("web", container(memory=(None, 256 * MI))))
    for second in range(seconds):
        held_bytes = round((60 + mib_per_s * second) * MI)
        scenario.set("web", memory_anon_bytes=held_bytes, memory_current_bytes=held_bytes)
        scenario.tick()
    scenario.tick(flat_s + 1)
    return scenario


@pytest.mark.parametrize("seconds", [200, 450, 750], ids=["below half", "above half", "near the limit"])
def test_explain_names_a_leak_and_the_time_that_more_memory_buys_while_it_climbs(cgwatch, tmp_path, seconds):
    out = words(cgwatch("explain", "web", "--from", growing(seconds, 0.25).save(tmp_path / "a")))
    assert "none needed" not in out
    assert "find the leak; until then, memory limit 512Mi" in out
    assert "That is no cure, and buys only about 1" in out


@pytest.mark.parametrize("command", [["check"], ["advise"], ["explain", "web"]], ids=" ".join)
def test_growth_that_stopped_long_before_a_kill_is_no_leak(cgwatch, tmp_path, command):
    scenario = growing(400, 0.45, flat_s=600)
    scenario.count("web", oom_kills=1, oom_events=1, oom_local_events=1)
    scenario.count("web", None, oom_kills=1, oom_events=1)
    scenario.tick(5)
    out = words(cgwatch(*command, "--from", scenario.save(tmp_path / "a")))
    assert "--limits=memory=384Mi" in out
    assert "leak" not in out


@pytest.mark.parametrize("command", [["check"], ["advise"], ["explain", "indexer-b55487b58-ff2zt"]], ids=" ".join)
def test_a_warm_up_is_no_leak_and_a_raise_that_landed_is_done(cgwatch, command):
    out = words(cgwatch(*command, "--from", RECORDINGS / "warm-up.cgw"))
    assert "raised to 512Mi, and the kernel enforces that" in out
    assert "leak" not in out
    assert "lands" not in out


@pytest.mark.parametrize("command", [["check"], ["advise"], ["explain", "best-effort"], ["explain", "odd-numbers"]])
def test_the_hog_of_a_starved_node_is_to_be_limited(cgwatch, command):
    out = words(cgwatch(*command, "--from", RECORDINGS / "node-starved.cgw"))
    assert "holds 3.4Gi of the node's 3.8Gi" in out
    assert "Give default/best-effort/app a memory limit" in out
    assert "memory request of" not in out


@pytest.mark.parametrize(("memory", "status"), [("512Mi", 1), ("800Mi", 0)])
def test_a_plan_does_not_pass_a_limit_below_the_heap_cap(cgwatch, tmp_path, memory, status):
    scenario = started(pod("web", container(memory=(100 * MI, 1024 * MI))), memory_current_bytes=200 * MI)
    jvm = Process(1, 0.0, "java", 20, runtime="jvm", version="21.0.4", sizing={"-Xmx": "700m"})
    scenario.frame.answers.append(Inspection(scenario.cgroup_id("web"), 1.0, (jvm,)))
    scenario.tick(2)
    result = cgwatch("verify", "web", "--plan", f"memory={memory}", "--from", scenario.save(tmp_path / "a"))
    assert result.status == status
    assert ("keeps a heap cap of 700Mi" in words(result)) == bool(status)
