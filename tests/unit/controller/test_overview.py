"""What `cgwatch nodes` makes of nodes and agent pods."""

from cgwatch.app.nodes import judge_nodes
from cgwatch.cli.nodes import print_nodes
from cgwatch.controller.overview import node_rows
from cgwatch.kube.daemon_set_json import decode_daemon_pod
from cgwatch.kube.node_json import decode_node
from cgwatch.model.conditions import TAINTING_TYPES, NodeFacts, with_facts
from tests.unit.controller.world import EPOCH_S
from tools.support.fleet import MISMATCH, UNHEALTHY, condition, daemon_pod, node


def fleet():
    mismatch = condition(MISMATCH, "True", EPOCH_S) | {"message": with_facts("", NodeFacts(2, "systemd", "cgroupfs"))}
    hostile = node("d", EPOCH_S, conditions=dict.fromkeys(TAINTING_TYPES))
    hostile["status"]["nodeInfo"] = {"osImage": "[red]x\x1b[2J"}
    nodes = [node("a", EPOCH_S), node("b", EPOCH_S, conditions={MISMATCH: mismatch}, taints=[UNHEALTHY])]
    return [decode_node(each) for each in (hostile, node("c", EPOCH_S - 3600), *nodes)]


def test_the_table(capsys):
    agents = [decode_daemon_pod(daemon_pod("cgwatch", name, ready=name != "c")) for name in "abc"]
    rows = node_rows(fleet(), agents, EPOCH_S, {"a": NodeFacts(1, "cgroupfs", None)})
    assert print_nodes(judge_nodes(rows, {}), "table") == 1
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[1:]] == [
        "a covered ? ? ? v1 cgroupfs/? ok -",
        f"b covered ? ? ? v2 systemd/cgroupfs {MISMATCH} {UNHEALTHY}",
        "c unmonitored: not ready ? ? ? ? ?/? stale -",
        "d unmonitored: no agent pod [red]x\\x1b[2J ? ? ? ?/? - -",
        "",
        f"2 of 4 nodes covered; {MISMATCH} on 1.",
    ]
    assert print_nodes(judge_nodes(rows[:1], {}), "table") == 0


def test_without_pods_the_heartbeats_decide():
    assert [(row.coverage, row.coverage_detail) for row in node_rows(fleet(), None, EPOCH_S)] == [
        ("covered", None),
        ("covered", None),
        ("unmonitored", "silent for 1h"),
        ("unknown", "pods may not be listed"),
    ]
