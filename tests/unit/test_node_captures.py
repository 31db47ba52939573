"""`check --scope node` and the node-problem-detector plugin, on captures of real nodes."""

import json
import shutil
from pathlib import Path

import pytest

from cgwatch.model.conditions import HEALTHY_REASONS, PROVEN, TAINTING_TYPES
from cgwatch.model.settings.base import Duration

PLUGIN = json.loads((Path(__file__).parents[2] / "daemonset/npd/cgwatch.json").read_text())
HEALTHY = ["healthy-systemd-runc-1.1", "healthy-systemd-runc-1.4", "healthy-systemd-crun", "healthy-cgroup-v1"]


def judge(cgwatch, root, *options):
    result = cgwatch("check", "--scope=node", f"--root={root}", "-ojson", *options)
    document = json.loads(result.out)
    findings = [(each["reason"], each["severity"]) for each in document["findings"] if each["reason"] != "CgroupV1"]
    drivers = document["node"]["kubelet_driver"], document["node"]["runtime_driver"]
    return result.status, findings, drivers, document["skipped"]


@pytest.fixture
def unprivileged(capture, tmp_path):
    """A capture with only what the default privilege shows."""

    def strip(name):
        for part in ("proc", "sys"):
            (tmp_path / part).symlink_to(capture(name) / "root" / part)
        return tmp_path

    return strip


@pytest.mark.parametrize("name", [*HEALTHY, "resize-faults", "driver-mismatch"])
def test_the_answer_needs_neither_pods_nor_configuration(cgwatch, capture, unprivileged, name):
    expected = (0, [], ("systemd", "systemd"), [])
    if name == "driver-mismatch":
        expected = (1, [("CgroupDriverMismatch", "critical")], ("systemd", "cgroupfs"), [])
    assert judge(cgwatch, capture(name) / "root", f"--pods={capture(name) / 'pods.json'}") == expected
    assert judge(cgwatch, unprivileged(name)) == expected


def run_plugin(cgwatch, root):
    results = {rule["condition"]: cgwatch(*rule["args"], f"--root={root}") for rule in PLUGIN["rules"]}
    for result in results.values():
        (line,) = result.out.splitlines()
        assert len(line.encode()) <= PLUGIN["pluginConfig"]["max_output_length"]
    return {kind: result.status for kind, result in results.items() if result.status}


def test_the_plugin_sets_the_condition_of_the_fault_and_no_other(cgwatch, capture):
    assert run_plugin(cgwatch, capture(HEALTHY[0]) / "root") == {}
    assert run_plugin(cgwatch, capture("driver-mismatch") / "root") == {"CgroupDriverMismatch": 1}


def test_the_plugin_says_unknown_where_it_cannot_tell(cgwatch, unprivileged, capture, tmp_path):
    top = unprivileged("driver-mismatch") / "sys"
    top.unlink()
    shutil.copytree(capture("driver-mismatch") / "root/sys", top, ignore=shutil.ignore_patterns("*:*", "memory.*"))
    assert run_plugin(cgwatch, tmp_path) == {"CgroupDriverMismatch": 2}


def test_the_plugin_speaks_as_the_agent_does_so_that_the_controller_understands_it():
    assert {each["type"]: each["reason"] for each in PLUGIN["conditions"]} == {
        kind: HEALTHY_REASONS[kind] for kind in TAINTING_TYPES
    }
    assert [(rule["condition"], rule["reason"]) for rule in PLUGIN["rules"]] == [(k, PROVEN) for k in TAINTING_TYPES]
    assert all("--fail-on=critical" in rule["args"] for rule in PLUGIN["rules"])
    timing = PLUGIN["pluginConfig"]
    assert timing["skip_initial_status"]
    assert Duration.parse(timing["timeout"]) < Duration.parse(timing["invoke_interval"])
