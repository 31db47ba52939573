"""`cgwatch explain` on real cgroups. The margins are wide; tools/bench/advice.py measures how close it comes."""

import json
import os
import time

from tools.bench.zoo import commands
from tools.bench.zoo.ledger import Ledger
from tools.support.agent import AgentProcess
from tools.support.pods import container, pod
from tools.support.real_node import SPIN
from tools.support.waiting import wait_for


def explain(cgwatch, node, *args):
    return json.loads(cgwatch("explain", "web", "-o", "json", *node.args, *args).out)["containers"][0]


def explain_closely(cgwatch, node, duration):
    """A fast capture that had to wait for a CPU is not used, so this may take several looks."""
    return wait_for(lambda: (found := explain(cgwatch, node, "--duration", duration))["sampled"] and found, "a capture")


def test_the_limit_that_it_prints_cures_a_spinner(cgwatch, node):
    node.add(pod("web", container(cpu=(100, 100))))
    node.start("web", SPIN)
    before = explain_closely(cgwatch, node, "3s")
    assert (before["cause"], before["burst"]["verdict"]) == ("limit-too-low", "cannot-help")
    assert before["what_if"]["demand_hidden"]
    assert before["sampled"]["throttled_share"] > 0.5

    advised = before["what_if"]["advised_limit_millicores"]
    assert 300 <= advised <= 1500
    node.add(pod("web", container(cpu=(100, advised))))
    assert explain_closely(cgwatch, node, "2s")["sampled"]["throttled_share"] < before["stall_share"] / 2


def test_spikes_are_sized_and_burst_is_advised(cgwatch, node, tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    node.add(pod("web", container(cpu=(100, 100))))
    node.start("web", commands.python("pulses", 17, 500), env=os.environ | {"ZOO_LEDGER": str(ledger.path)})
    wait_for(lambda: ledger.throughput(time.monotonic() - 2, time.monotonic()) >= 1.5, "the start-up to end")
    result = explain_closely(cgwatch, node, "6s")
    assert result["cause"] == "spikes"
    assert 0.010 < result["sampled"]["median_spike_cpu_s"] < 0.025
    assert result["burst"]["verdict"] in ("cures", "helps")
    assert "cgwatch/cpu-burst=100%" in (result["change"]["summary"], result["alternative"]["summary"])


def test_through_an_agent_now_and_after_the_pod_has_gone(cgwatch, node, tmp_path):
    node.add(pod("web", container(cpu=(100, 100))))
    node.start("web", SPIN)
    with AgentProcess(*node.args) as agent:

        def ask(*args):
            printed = cgwatch("explain", "web", "-o", "json", "--agent", agent.api_url, *args).out
            return json.loads(printed)["containers"][0]

        assert ask("--duration", "2s")["what_if"]["demand_hidden"]
        wait_for(
            lambda: ask("--since", "30m")["evidence"].get("window_s", 0) > 11, "a whole step of history", pause_s=1
        )
        node.delete("web")
        past = wait_for(lambda: not (seen := ask("--since", "30m"))["running"] and seen, "the pod to go", pause_s=1)
        assert (past["cause"], past["change"]["stopgap"]) == ("limit-too-low", None)
        cgwatch("report", tmp_path / "page.html", "--agent", agent.api_url, "--since", "30m")
    assert "default/web/app" in (tmp_path / "page.html").read_text()
