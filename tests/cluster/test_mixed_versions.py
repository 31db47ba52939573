"""The plugin and the agents are upgraded at different times, so each must work with the other's last release."""

import json
import sys
from contextlib import ExitStack

import pytest

from tools.lab.control_plane import standalone
from tools.lab.host import wait_for
from tools.support.release import install_release

from .test_plugin_fleet import Fleet


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return install_release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module", params=["old plugin", "old agent"])
def fleet(request, release, tmp_path_factory):
    with ExitStack() as stack:
        plane = standalone(tmp_path_factory.mktemp("control-plane"))
        stack.callback(plane.stop)
        path = ["env", f"PYTHONPATH={release}"] if request.param == "old agent" else []
        fleet = Fleet(plane, tmp_path_factory.mktemp("fleet"), stack, [*path, sys.executable, "-m", "cgwatch"])
        if request.param == "old plugin":
            fleet.environment["PYTHONPATH"] = str(release)
        fleet.is_plugin_old = request.param == "old plugin"
        wait_for(lambda: fleet("check", "shop/web-b").returncode == 1, "a finding", pause_s=3)
        yield fleet


def answer(fleet, *arguments):
    result = fleet(*arguments, "-o", "json")
    return result.returncode, json.loads(result.stdout)


def test_check(fleet):
    status, document = answer(fleet, "check", "-n", "shop")
    reasons = {each["reason"] for node in document["nodes"] for each in node["findings"] if each["pod"]}
    assert (status, reasons) == (1, {"CPUThrottled"})
    assert all(not node.get("reach") for node in document["nodes"]), "one side was to be of the last release"
    assert fleet("check", "shop/web-a").returncode == 0


def test_top(fleet):
    status, document = answer(fleet, "top", "-n", "shop", "--duration=2s")
    assert (status, [each["pod"] for each in document["containers"]]) == (0, ["web-b", "web-a"])
    assert ("reach" in document) != fleet.is_plugin_old


def test_explain(fleet):
    status, document = answer(fleet, "explain", "shop/web-b")
    assert (status, document["containers"][0]["cause"]) == (1, "limit-too-low")


def test_advise_from_the_history(fleet):
    status, document = answer(fleet, "advise", "-n", "shop", "--since=1h")
    assert (status, [each["reason"] for each in document["workloads"]]) == (1, ["CPUThrottled"])


def test_verify(fleet):
    status, document = answer(fleet, "verify", "shop/web-a")
    assert (status, document["outcome"]) == (0, "landed")


def test_record_and_report(fleet, tmp_path):
    assert fleet("record", tmp_path / "node.cgw", "shop/web-b", "--duration=2s").returncode == 0
    assert fleet("report", tmp_path / "page.html", "node/b", "--since=1h").returncode == 1
    assert "CPUThrottled" in (tmp_path / "page.html").read_text()
