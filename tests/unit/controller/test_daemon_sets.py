"""Required DaemonSets and start-up taints."""

import pytest

from cgwatch.controller import notices
from cgwatch.kube.daemon_set_json import decode_daemon_pod
from cgwatch.model.conditions import TAINTING_TYPES
from cgwatch.model.selector import format_selector, parse_selector
from cgwatch.model.text import format_time
from tests.unit.controller.world import World
from tools.support.fleet import MISMATCH, MISSING, STARTING, daemon_pod

OURS_ONLY = [{"key": key, "operator": "Exists"} for key in ("cgwatch/daemonset-missing", "cgwatch/starting")]
NO_AGENT = dict.fromkeys(TAINTING_TYPES)


def requiring(rule=None, startup=False, **daemon_set):
    world = World(daemon_sets=[{"name": "cni", **(rule or {})}], taint_last_node=True, startup={"enabled": startup})
    world.put_daemon_set("cni", **daemon_set)
    return world


def affinity(*terms):
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


def labelled(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


def test_a_gap_is_reported_tainted_and_released():
    world = requiring(tolerations=OURS_ONLY)
    world.put("a")
    world.put_pod("cni", "a", ready=False)
    assert not world.run(119).gaps
    assert [each.message for each in notices.of_gaps(world.run(1)).values()] == [
        "The DaemonSet system/cni should run here, but its pod cni-a is not ready."
    ]
    assert world.taints("a") == [MISSING]
    assert not world.run(600).changes
    world.put_pod("cni", "a")
    assert not world.run(119).changes
    world.run(1)
    assert world.taints("a") == []


@pytest.mark.parametrize(
    ("daemon_set", "node", "is_due"),
    [
        ({"nodeSelector": {"zone": "a"}}, {}, True),
        ({"nodeSelector": {"zone": "b"}}, {}, False),
        ({"nodeName": "other"}, {}, False),
        (affinity(labelled("zone", "In", "b"), labelled("cores", "Gt", "4")), {}, True),
        (affinity(labelled("zone", "NotIn", "a")), {}, False),
        (affinity({}), {}, False),
        (affinity({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]}), {}, False),
        ({"tolerations": OURS_ONLY}, {"taints": ["gpu=1:NoSchedule"]}, False),
        ({"tolerations": OURS_ONLY}, {"taints": ["gpu=1:PreferNoSchedule"]}, True),
        ({"tolerations": [*OURS_ONLY, {"key": "gpu", "value": "1"}]}, {"taints": ["gpu=1:NoSchedule"]}, True),
        ({"tolerations": [*OURS_ONLY, {"key": "gpu", "value": "2"}]}, {"taints": ["gpu=1:NoSchedule"]}, False),
        ({"tolerations": OURS_ONLY}, {"taints": ["node.kubernetes.io/disk-pressure:NoSchedule"]}, True),
        ({"tolerations": OURS_ONLY}, {"taints": ["node.kubernetes.io/network-unavailable:NoSchedule"]}, False),
        (
            {"tolerations": OURS_ONLY, "hostNetwork": True},
            {"taints": ["node.kubernetes.io/network-unavailable:NoSchedule"]},
            True,
        ),
        ({}, {"ready": False}, False),
        ({}, {"taints": ["ToBeDeletedByClusterAutoscaler=1:NoSchedule"]}, False),
    ],
)
def test_only_a_node_where_it_belongs_can_lack_it(daemon_set, node, is_due):
    world = requiring(**daemon_set)
    world.put("a", labels={"zone": "a", "cores": "8"}, **node)
    assert (bool(world.run(600).gaps), world.tainted()) == (is_due, ["a"] * is_due)


@pytest.mark.parametrize(
    "pod",
    [
        {"deletionTimestamp": "2027-01-01T00:00:00Z"},
        {"ownerReferences": [{"kind": "ReplicaSet", "name": "cni", "controller": True}]},
    ],
)
def test_a_dying_pod_or_a_lookalike_does_not_count(pod):
    world = requiring()
    world.put("a")
    world.put_pod("cni", "a", **pod)
    assert world.run(120).gaps


@pytest.mark.parametrize("excuse", ["rollout", "new node", "new pod"])
def test_grace_is_given_but_ends(excuse):
    world = requiring(rolling=excuse == "rollout")
    world.put("a", age_s=0 if excuse == "new node" else 86400)
    for _ in range(2):
        if excuse == "new pod":
            world.put_pod("cni", "a", ready=False, creationTimestamp=format_time(world.now.wall_s))
        assert not world.run(149).gaps
    world.run(2)
    assert world.tainted() == ["a"]


def test_a_daemon_set_that_is_not_known_moves_nothing():
    world = World(daemon_sets=[{"name": "typo"}], taint_last_node=True, max_tainted=5)
    world.put("a")
    world.put("b", taints=[MISSING])
    assert not world.run(600).changes


def test_report_only():
    world = requiring({"report-only": True})
    world.put("a")
    plan = world.run(120)
    assert (len(plan.gaps), plan.changes, plan.held) == (1, (), ())


def test_a_taint_that_would_bar_the_daemon_set_is_held_back_with_a_warning():
    world = requiring(tolerations=[])
    world.put("a")
    plan = world.run(120)
    assert ([held.guard for held in plan.held], world.tainted()) == (["not-tolerated"], [])
    assert [problem for problem, _ in notices.setup_problems(world.fleet, [], plan)] == ["not-tolerated"]


def test_a_pending_pod_is_found_by_its_affinity():
    pod = daemon_pod("cni", "")
    pod["spec"] |= affinity({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]})
    pod["status"] = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "1 Too many pods."}]}
    assert (decode_daemon_pod(pod).node, decode_daemon_pod(pod).trouble) == ("a", "Pending: 1 Too many pods.")


def test_a_selector_survives_being_written_out():
    selector = parse_selector("a=1,b notin (2,3),c,!d")
    assert parse_selector(format_selector(selector)) == selector


def test_a_new_node_waits_for_its_agent_and_its_daemon_sets():
    world = requiring(startup=True)
    for name in ("no-agent", "no-pod", "broken", "fit"):
        conditions = {"no-agent": NO_AGENT, "broken": {MISMATCH: "True"}}.get(name)
        world.put(name, age_s=0, taints=[STARTING], conditions=conditions)
        world.put_pod("cni", name, ready=name != "no-pod")
    awaited = {"no-agent": "the agent's report", "no-pod": "DaemonSet system/cni", "broken": f"condition {MISMATCH}"}
    changes = world.run(hold="paused").changes
    assert [change.node.name for change in changes if change.lift] == ["fit"]
    assert {change.node.name: change.waiting_for for change in changes} == awaited | {"fit": ""}
    assert not world.run(599, "paused").changes
    lifts = {change.node.name: change.lift[0] for change in world.run(1, "paused").changes}
    assert {name: (lift.why, lift.waited_for) for name, lift in lifts.items()} == {
        name: ("waited-too-long", what) for name, what in awaited.items()
    }


def test_the_agent_is_awaited_even_with_no_rule_for_its_conditions():
    world = World(rules=[], startup={"enabled": True})
    world.put("a", age_s=0, taints=[STARTING], conditions=NO_AGENT)
    assert [(each.lift, each.waiting_for) for each in world.run(10).changes] == [((), "the agent's report")]


@pytest.mark.parametrize(
    ("theirs", "waits"),
    [
        ("node.cilium.io/agent-not-ready:NoExecute", True),
        ("node.kubernetes.io/not-ready:NoSchedule", True),
        ("dedicated=batch:NoSchedule", False),
    ],
)
def test_someone_elses_start_up_taint_does_not_excuse_a_daemon_set(theirs, waits):
    world = requiring(startup=True, tolerations=OURS_ONLY)
    world.put("a", age_s=0, taints=[theirs, STARTING])
    world.run(10)
    assert world.taints("a") == [theirs, *[STARTING] * waits]


def test_a_node_that_still_awaits_its_labels_is_not_released():
    world = requiring(startup=True, nodeSelector={"zone": "a"})
    world.put("a", age_s=0, taints=["node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule", STARTING])
    assert [(each.lift, each.waiting_for) for each in world.run(10).changes] == [((), "DaemonSet system/cni")]


def test_a_node_whose_start_up_taint_was_removed_by_hand_waits_no_more():
    world = requiring(startup=True)
    world.put("a", annotations={"cgwatch/waiting-for": "DaemonSet system/cni"})
    world.run()
    assert world.fleet.members["a"].node.waiting_for == ""


def test_a_start_up_taint_that_nothing_lifts_is_a_problem():
    world = World()
    world.put("a", taints=[STARTING])
    plan = world.run(1)
    assert (plan.changes, [each for each, _ in notices.setup_problems(world.fleet, [], plan)]) == ((), ["startup-off"])
