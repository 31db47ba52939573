"""Copies of real nodes, through the whole command."""

import json

import pytest

from cgwatch.kernel.layout import find_layout
from cgwatch.model.settings import Settings
from cgwatch.sources.node import open_node
from tests.support.oracle import read_sample

HEALTHY = {
    "healthy-systemd-runc-1.1": 11,
    "healthy-systemd-runc-1.4": 11,
    "healthy-systemd-crun": 11,
    "healthy-cgroup-v1": 4,
}


@pytest.fixture
def check(cgwatch, capture):
    def run(name, *args, pods=True):
        pods_args = ["--pods", capture(name) / "pods.json"] if pods else []
        result = cgwatch("check", "--root", capture(name) / "root", *pods_args, "-o", "json", *args)
        return result.status, json.loads(result.out)

    return run


def alarms(document):
    return {(each["reason"], each["pod"]) for each in document["findings"] if each["severity"] != "info"}


@pytest.mark.parametrize(("name", "container_count"), HEALTHY.items())
def test_a_healthy_node_is_silent_and_every_container_is_matched(check, name, container_count):
    status, document = check(name)
    assert (status, alarms(document), len(document["containers"])) == (0, set(), container_count)
    assert (document["node"]["kubelet_driver"], document["node"]["runtime_driver"]) == ("systemd", "systemd")
    assert "coverage" not in [each["check"] for each in document["skipped"]]


@pytest.mark.parametrize("name", HEALTHY)
def test_without_pods_the_limited_cgroups_go_by_path(check, name):
    status, by_path = check(name, pods=False)
    limited = {each["cgroup"] for each in check(name)[1]["containers"] if each["cpu_limit_cores"] != "max"}
    assert (status, alarms(by_path)) == (0, set())
    assert limited == {each["cgroup"] for each in by_path["containers"] if each["cpu_limit_cores"] != "max"}
    assert {each["pod"] for each in by_path["containers"]} == {None}


@pytest.mark.parametrize("pods", [True, False])
def test_the_mismatch_is_named(check, pods):
    status, document = check("driver-mismatch", pods=pods)
    assert (status, alarms(document)) == (1, {("CgroupDriverMismatch", None)})
    assert (document["node"]["kubelet_driver"], document["node"]["runtime_driver"]) == ("systemd", "cgroupfs")


def test_another_nodes_pods_are_no_all_clear(check, capture):
    status, document = check("healthy-systemd-crun", "--pods", capture("healthy-cgroup-v1") / "pods.json", pods=False)
    assert (status, document["containers"], alarms(document)) == (2, [], set())


@pytest.mark.parametrize(
    ("name", "pods_of", "status", "start"),
    [
        ("healthy-systemd-crun", "healthy-systemd-crun", 0, "OK\n"),
        ("driver-mismatch", "driver-mismatch", 1, "CgroupDriverMismatch"),
        ("healthy-systemd-crun", "healthy-cgroup-v1", 2, "Unknown: no cgroup was found"),
    ],
)
def test_the_one_line_agrees_with_the_status(cgwatch, capture, name, pods_of, status, start):
    result = cgwatch("check", "--root", capture(name) / "root", "--pods", capture(pods_of) / "pods.json", "-o", "line")
    assert (result.status, result.out[: len(start)]) == (status, start)
    assert len(result.out.rstrip("\n").encode()) <= 80


def test_the_finding_has_the_published_fields(check):
    finding = check("resize-faults")[1]["findings"][0]
    assert {name: finding[name] for name in ("reason", "resource", "cause", "severity", "muted")} == {
        "reason": "ResizeNotLanded",
        "resource": "memory",
        "cause": None,
        "severity": "critical",
        "muted": False,
    }
    assert (finding["namespace"], finding["pod"], finding["container"]) == ("default", "oom-loop", "app")
    assert finding["evidence"].items() >= {"file": "memory.max", "level": "pod", "actual": 62914560}.items()
    assert finding["fix"]["command"] == "kubectl -n default delete pod oom-loop"
    assert finding["since"].startswith("2026-12-25T11:3")
    assert {"pod_uid", "workload", "message"} <= finding.keys()


def test_the_kill_names_the_pods_limit(check):
    (kill,) = check("resize-faults", "--only", "OOMKilled")[1]["findings"]
    assert (kill["pod"], kill["evidence"]["level"], kill["evidence"]["limit_bytes"]) == ("oom-loop", "pod", 60 << 20)


def test_scope_and_fail_on_decide_the_status(check):
    assert check("resize-faults", "--scope", "node")[0] == 0
    assert check("resize-faults", "--scope", "workload")[0] == 1
    assert check("driver-mismatch", "--scope", "workload")[0] == 0
    assert check("resize-faults", "--only", "ResizeBlocked")[0] == 1
    assert check("resize-faults", "--only", "ResizeBlocked", "--fail-on", "critical")[0] == 0


@pytest.mark.parametrize("name", [*HEALTHY, "resize-faults"])
def test_every_value_read_is_the_oracles(capture, name):
    settings = Settings(root=str(capture(name) / "root"))
    frame, layout = open_node(settings).next_frame([]), find_layout(settings)
    assert len(frame.samples) > 20
    assert frame.samples == {cgroup.id: read_sample(layout, cgroup.path) for cgroup in frame.cgroups}


@pytest.mark.parametrize("name", ["resize-faults", "driver-mismatch"])
def test_a_recording_of_a_copy_gives_the_same_answer(cgwatch, capture, check, name, tmp_path):
    inputs = "--root", capture(name) / "root", "--pods", capture(name) / "pods.json"
    assert cgwatch("record", tmp_path / "node.cgw", *inputs).status == 0
    replay = cgwatch("check", "--from", tmp_path / "node.cgw", "-o", "json")
    assert (replay.status, json.loads(replay.out)) == check(name)
