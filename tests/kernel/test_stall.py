"""Live workloads under real quotas, judged with wide margins. The zoo's benchmark has the fine figures."""

import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import termios

import pytest

from tools.bench.zoo.cases import CASES
from tools.bench.zoo.keeper import running
from tools.support.pods import container, pod
from tools.support.real_node import CGWATCH, SPIN
from tools.support.waiting import wait_for


def test_check_names_each_cause_and_spares_the_exporter(node, cgwatch):
    with running(node, [CASES[name] for name in ("spinner", "pod-cap", "exporter", "job")]):
        result = cgwatch("check", "--scope", "workload", "-o", "json", *node.args)
    findings = [each for each in json.loads(result.out)["findings"] if each["reason"] == "CPUThrottled"]
    alarms = {(each["pod"], each["container"]): each for each in findings if each["severity"] != "info"}
    assert result.status == 1
    assert {key: each["cause"] for key, each in alarms.items()} == {
        ("spinner", "app"): "limit-too-low",
        ("pod-cap", "app-0"): "pod-limit",
        ("pod-cap", "app-1"): "pod-limit",
    }
    assert alarms["spinner", "app"]["evidence"]["stall_share"] == pytest.approx(0.8, abs=0.25)
    assert alarms["pod-cap", "app-0"]["evidence"]["stall_share"] == pytest.approx(0.9, abs=0.25)
    assert "job" in {each["pod"] for each in findings}


def test_top_on_a_terminal_follows_the_node_sorts_and_restores_the_terminal(node):
    node.add(pod("calm"))
    node.add(pod("spinner", container(cpu=(100, 100))))
    node.start("spinner", SPIN)
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    before = termios.tcgetattr(theirs)
    env = {**os.environ, "TERM": "xterm", "PYTHONUTF8": "1"}
    top = subprocess.Popen([*CGWATCH, "top", *node.args], stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    output = bytearray()

    def shows(*texts):
        """Whether a screen since the last key held these, in this order."""
        while select.select([ours], [], [], 0)[0]:
            output.extend(os.read(ours, 1 << 16))
        for screen in output.decode(errors="replace").split("\x1b[H"):
            places = [screen.find(text) for text in texts]
            if min(places) >= 0 and places == sorted(places):
                return True
        return False

    try:
        wait_for(lambda: shows("by stall", "default/spinner/app", "limit-too-low", "default/calm"), "the spinner first")
        os.write(ours, b"n")
        wait_for(lambda: shows("by name", "default/calm/app", "default/spinner/app"), "rows by name")
        os.write(ours, b"q")
        wait_for(lambda: shows("\x1b[?1049l"), "the usual screen")
        assert top.wait(60) == 0
        assert termios.tcgetattr(theirs) == before
    finally:
        top.kill()
        top.wait()
        os.close(ours)
        os.close(theirs)
