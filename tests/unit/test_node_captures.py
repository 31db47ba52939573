"""`check --scope node` and the node-problem-detector plugin, on captures of real nodes."""

import json
import shutil
import subprocess
import sys

import pytest

from cgwatch.model.conditions import HEALTHY_REASONS, PROVEN, TAINTING_TYPES
from cgwatch.model.settings.base import Duration
from cgwatch.model.settings.controller import ControllerSettings
from tests.support import npd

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
    results = {rule["condition"]: cgwatch(*npd.check_arguments(rule), f"--root={root}") for rule in npd.RULES}
    for result in results.values():
        (line,) = result.out.splitlines()
        assert len(line.encode()) <= npd.MONITORS[0]["pluginConfig"]["max_output_length"]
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
    for kind, monitor in zip(TAINTING_TYPES, npd.MONITORS, strict=True):
        # A monitor publishes all its conditions, as False, when the first of its rules has run.
        (condition,), (rule,) = monitor["conditions"], monitor["rules"]
        assert (condition["type"], condition["reason"]) == (kind, HEALTHY_REASONS[kind])
        assert (rule["condition"], rule["reason"]) == (kind, PROVEN)
        assert "--fail-on=critical" in rule["args"]
        assert monitor["pluginConfig"]["skip_initial_status"]
        pause_s = int(rule["args"][1])
        assert ControllerSettings().taint_after_s <= pause_s < Duration.parse(monitor["pluginConfig"]["timeout"]) / 4


def run_rule(*cgwatch):
    return subprocess.run(npd.command(npd.RULES[0], cgwatch), capture_output=True, text=True, check=False)


def test_the_rule_reports_a_fault_that_lasts(capture):
    result = run_rule("env", f"CGWATCH_ROOT={capture('driver-mismatch') / 'root'}", sys.executable, "-m", "cgwatch")
    assert result.returncode == 1
    assert result.stdout.startswith("CgroupDriverMismatch: ")


def test_the_rule_does_not_report_a_fault_that_one_look_saw(capture, tmp_path):
    (tmp_path / "root").symlink_to(capture("driver-mismatch") / "root")
    mend = f"ln -sfn {capture(HEALTHY[0]) / 'root'} {tmp_path}/root"
    result = run_rule(
        "sh", "-c", f'{sys.executable} -m cgwatch "$@" --root={tmp_path}/root; s=$?; {mend}; exit $s', "-"
    )
    assert (result.returncode, result.stdout) == (0, "OK\n")


@pytest.mark.parametrize(
    "cgwatch", [(sys.executable, "-c", "import lost"), ("/no/cgwatch",), ("true",), ("sh", "-c", "kill -9 $$")]
)
def test_a_failure_of_ours_is_unknown(cgwatch):
    result = run_rule(*cgwatch)
    assert result.returncode == 2
    assert result.stdout.startswith("Unknown: ")
