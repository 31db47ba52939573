"""Real programs drop, leak and wait beside a real agent, and healthy look-alikes run next to them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tools.bench.sockets.development import CASES
from tools.bench.sockets.stage import ACTORS, PEER, alarms_of, staged
from tools.bench.standard_node import start_sandbox
from tools.support.agent import AgentProcess, get
from tools.support.pods import pod
from tools.support.real_node import RealNode
from tools.support.waiting import wait_for

FAULTS = [each for each in CASES if each.expected]
ACT = [sys.executable, "-S", str(ACTORS)]
ONE_SCENE = pytest.mark.xdist_group("sockets")  # else each worker would stage its own


def open_finding(agent, reason, name):
    return next((each for each in agent.report()["findings"] if (each["reason"], each["pod"]) == (reason, name)), None)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("making cgroups needs root")
    with RealNode(tmp_path_factory.mktemp("sockets")) as node, staged(node, CASES), AgentProcess(*node.args) as agent:
        wait_for(lambda: all(alarms_of(agent.log(), each.name) for each in FAULTS), "every fault", 240, 2)
        yield SimpleNamespace(node=node, agent=agent)


@ONE_SCENE
def test_each_fault_has_its_cause_and_no_look_alike_has_a_warning(scene):
    def found():
        entries = scene.agent.log()
        alarms = {each.name: sorted(alarms_of(entries, each.name)) for each in CASES}
        assert alarms == {each.name: (each.expected or "").split() for each in CASES}
        for case in FAULTS:
            assert case.says in open_finding(scene.agent, case.expected.partition("/")[0], case.name)["message"]
        return True

    wait_for(found, "the causes", 60, 2, not_yet=(AssertionError, TypeError))
    assert scene.agent.errors() == []


@ONE_SCENE
def test_the_counters_are_the_pods_and_no_label_holds_a_peer(scene):
    assert scene.agent.value("cgwatch_pod_accept_overflows_total", pod="one-slow-worker") > 0
    assert scene.agent.value("cgwatch_pod_accept_overflows_total", pod="busy-nginx") == 0
    assert scene.agent.value("cgwatch_container_descriptors", pod="out-of-files") == 200
    assert PEER.encode() not in get(f"{scene.agent.url}/metrics")[1]


@ONE_SCENE
def test_the_past_has_the_finding_and_its_plot(scene, cgwatch):
    past = ("--agent", scene.agent.api_url, "--since", "10m")

    told, page = cgwatch("explain", "one-slow-worker", *past), cgwatch("report", *past, "-").out

    assert told.status == 1
    assert "Cause: its accept queue overflows, since it has too few workers or a small backlog." in told.out
    assert "accept queue overflows a second" in told.out
    assert "dropped datagrams a second" in page


@ONE_SCENE
def test_a_look_without_an_agent_gives_no_all_clear_for_a_peer_that_it_has_only_begun_to_wait_for(scene, cgwatch):
    told = cgwatch("explain", "firewalled", "--duration=15s", *scene.node.args)

    assert told.status != 0
    assert f"{PEER}:5432" in told.out


@ONE_SCENE
def test_top_shows_the_stall_of_a_container_whose_worst_fault_is_no_stall(scene, cgwatch):
    told = cgwatch("top", "--once", "--agent", scene.agent.api_url).out

    assert re.search(r"shop/throttled-resolver/app +\d+% .* datagrams-cpu-limit", told)


@ONE_SCENE
def test_the_overflows_of_nginx_stop_under_the_advised_limit(scene, cgwatch):
    name, agent = "throttled-nginx", scene.agent
    told = cgwatch("explain", name, "-c", "app", "--agent", agent.api_url)
    assert re.match(r"shop/throttled-nginx/app: AcceptQueueOverflow, cpu-limit.*\n.*\n +Change: CPU limit", told.out)

    def follow_advice():
        if (finding := open_finding(agent, "AcceptQueueOverflow", name)) is None:
            return True
        for edit in (finding["fix"]["action"] or {}).get("edits", ()):
            declared = scene.node.pods[name]
            declared["spec"]["containers"][0]["resources"]["limits"]["cpu"] = edit["value"]
            scene.node.add(declared)
        return False

    wait_for(follow_advice, "the overflows to stop", 300, 5)


def test_no_namespace_outlives_its_pod(node):
    """A namespace's end of a cable goes when the namespace does."""
    for name in ("server", "witness"):
        node.add(pod(name))
    server, witness = start_sandbox(node, "server"), start_sandbox(node, "witness")
    other_end = re.search(r"\d+", server[1])[0]
    subprocess.run([*witness, *f"ip link add cable type veth peer name cable netns {other_end}".split()], check=True)
    node.start("server", [*server, *ACT, "serve", "8080", "1", "0", "9"])
    node.start("server", [*server, *ACT, "get", "127.0.0.1", "8080", "1", "0.1"], stdout=subprocess.DEVNULL)

    with AgentProcess(*node.args) as agent:
        wait_for(lambda: (open_finding(agent, "AcceptQueueOverflow", "server") or {}).get("evidence", {}).get("port"))
        node.delete("server")
        wait_for(lambda: b"cable" not in subprocess.check_output([*witness, "ip", "link"]), "the namespace to end")


def test_what_happens_in_the_nodes_network_is_no_pods_fault(node, cgwatch, tmp_path):
    """A namespace of our own stands for the node's: in this /proc, it is that of process 1."""
    node.add(pod("on-the-host"))
    enter = start_sandbox(node, "on-the-host")
    server = node.start("on-the-host", [*enter, *ACT, "serve", "8080", "1", "0", "9"])
    client = node.start("on-the-host", [*enter, *ACT, "get", "::1", "8080", "2", "0.1"], stdout=subprocess.DEVNULL)
    (proc := tmp_path / "proc").mkdir()
    for entry in Path("/proc").iterdir():
        if not entry.name.isdigit() or int(entry.name) in (server.pid, client.pid):
            (proc / entry.name).symlink_to(entry)
    (proc / "1").symlink_to(f"/proc/{server.pid}")

    with AgentProcess(*node.args, "--proc-root", proc) as agent:
        wait_for(lambda: ("AcceptQueueOverflow", None) in agent.alarms(), "the node's finding", 120)
        told = cgwatch("explain", "on-the-host", "--agent", agent.api_url).out
        found = json.loads(cgwatch("check", "--agent", agent.api_url, "-o", "json").out)["findings"]

        assert [each["pod"] for each in found if each["reason"] == "AcceptQueueOverflow"] == [None]
        assert agent.value("cgwatch_pod_accept_overflows_total") is None
        assert agent.value("cgwatch_node_accept_overflows_total") > 0
    assert "It uses the node's network" in told
    assert "none needed" not in told
