"""`cgwatch burst` on copies of real nodes, which show each layout as the kubelet and the runtime really make it."""

import json
import subprocess
import sys

import pytest


def burst(directory, tmp_path, *flags):
    """With every pod asking."""
    pods = json.loads((directory / "pods.json").read_text())
    for pod in pods["items"]:
        pod["metadata"].setdefault("annotations", {})["cgwatch/cpu-burst"] = "100%"
    (tmp_path / "pods.json").write_text(json.dumps(pods))
    inputs = ("--root", directory / "root", "--pods", tmp_path / "pods.json", "--allow-namespace=*")
    return subprocess.run([sys.executable, "-m", "cgwatch", "burst", *inputs, *flags], capture_output=True, text=True)


def planned(result):
    assert result.returncode == 0, result.stderr
    lines = map(json.loads, result.stderr.splitlines())
    return {line["cgroup"]: line["to_us"] for line in lines if line["event"] == "burst would be set"}


def test_under_crun_the_scope_its_child_and_the_pod_all_get_it(capture, tmp_path):
    directory = capture("healthy-systemd-crun")
    bursts = planned(burst(directory, tmp_path, "--dry-run"))
    children = [path for path in bursts if path.endswith(".scope/container")]
    assert children
    assert all(bursts[path] == bursts[path.removesuffix("/container")] for path in children)
    assert any(path.endswith(".slice") for path in bursts)
    for path, burst_us in bursts.items():
        assert burst_us <= int((directory / f"root/sys/fs/cgroup{path}/cpu.max").read_text().split()[0])


def test_containers_outside_kubepods_get_nothing(capture, tmp_path):
    result = burst(capture("driver-mismatch"), tmp_path, "--dry-run")
    assert "its cgroup is outside kubepods" in result.stderr
    assert not [path for path in planned(result) if not path.startswith("/kubepods")]


@pytest.mark.parametrize(("flags", "message"), [((), "is a copy"), (("--max-percent=150",), "from 0 to 100")])
def test_refusals_are_one_line(capture, tmp_path, flags, message):
    result = burst(capture("healthy-systemd-crun"), tmp_path, *flags)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
