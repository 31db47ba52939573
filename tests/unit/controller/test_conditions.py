"""When a condition taints a node, and when the taint is lifted."""

import pytest

from cgwatch.controller import notices
from cgwatch.controller.ledger import TaintLedger
from cgwatch.model.conditions import PROVEN, SUSPECTED
from tests.unit.controller.world import EPOCH_S, World, settings_of
from tools.support.fleet import MISMATCH, UNHEALTHY, condition


def isolated(taints=()):
    world = World(healthy=20)
    world.put("a", broken=[MISMATCH], taints=taints)
    world.run(120)
    assert world.tainted() == ["a"]
    return world


def test_a_fault_must_last_and_so_must_health():
    world = World(healthy=20)
    world.put("a", broken=[MISMATCH])
    assert not world.run(119).changes
    world.run(1)
    assert world.taints("a") == [UNHEALTHY]
    world.put("a")
    assert not world.run(119).changes
    world.run(1)
    assert (world.taints("a"), world.ledger.nodes) == ([], {})


def test_a_heartbeat_keeps_the_clock_and_an_unseen_flap_restarts_it():
    world = World(healthy=20)
    for name in ("steady", "flapped"):
        world.put(name, broken=[MISMATCH])
    world.run(100)
    world.put("steady", broken=[MISMATCH])
    world.put("flapped", conditions={MISMATCH: condition(MISMATCH, "True", world.now.wall_s, changed_wall_s=EPOCH_S)})
    world.run(20)
    assert world.tainted() == ["steady"]


@pytest.mark.parametrize(
    "conditions",
    [
        {MISMATCH: "Unknown"},
        {MISMATCH: None},
        {MISMATCH: condition(MISMATCH, "True", EPOCH_S, SUSPECTED)},
        {MISMATCH: condition(MISMATCH, "True", EPOCH_S - 800)},
        {MISMATCH: {"type": MISMATCH, "status": "True", "reason": PROVEN, "lastHeartbeatTime": "0000-01-01T00:00:00Z"}},
        {"CgroupLeak": "True", "RequiredLinkDown": "True", "KernelDeadlock": "True"},
    ],
    ids=["unknown", "absent", "suspected", "goes stale", "year 0", "no rule"],
)
def test_these_do_not_taint(conditions):
    world = World(healthy=20)
    world.put("a", conditions=conditions)
    assert not world.run(120).changes


@pytest.mark.parametrize("status", ["Unknown", None, condition(MISMATCH, "False", EPOCH_S - 900)])
def test_unknown_absent_and_stale_do_not_lift(status):
    world = isolated()
    world.put("a", conditions={MISMATCH: status})
    assert not world.run(300).changes


def test_a_heartbeat_from_the_future_goes_stale_like_any_other():
    world = World(healthy=20, taint_after="20m")
    world.put("a", conditions={MISMATCH: condition(MISMATCH, "True", EPOCH_S + 86400)})
    assert not world.run(1200).changes


def test_the_clock_restarts_when_a_stale_condition_is_heard_again():
    world = World(healthy=20)
    world.put("a", broken=[MISMATCH])
    world.run(1000, hold="paused")
    world.put("a", broken=[MISMATCH])
    assert not world.run(119).changes
    assert world.run(1).changes


def test_nothing_has_lasted_after_a_time_of_not_looking():
    world = World(healthy=20)
    world.put("a", broken=[MISMATCH])
    world.run(100)
    world.fleet.restart_clocks(world.now)
    assert not world.run(119).changes


def test_an_unknown_condition_that_was_no_cause_does_not_keep_the_taint():
    world = isolated()
    world.put("a", conditions={"LimitsNotEnforced": "Unknown"})
    world.run(120)
    assert world.tainted() == []


def test_a_second_cause_keeps_the_taint_even_when_it_turns_unknown():
    world = isolated()
    world.put("a", broken=[MISMATCH, "LimitsNotEnforced"])
    world.run(120)
    world.put("a", conditions={"LimitsNotEnforced": "Unknown"})
    world.run(300)
    assert world.tainted() == ["a"]


def test_without_a_record_of_the_cause_every_rule_must_be_sound():
    world = isolated()
    world.ledger = TaintLedger()
    world.put("a", conditions={MISMATCH: "Unknown"})
    assert not world.run(300).changes


def test_a_foreign_condition_of_either_polarity_with_its_own_taint():
    rules = [
        {"condition": "GpuReady", "broken-when": False, "key": "example.com/gpu", "stale-after": 0},
        {"condition": "KernelDeadlock", "effect": "NoExecute", "taint-after": "1h", "stale-after": "2h"},
    ]
    world = World(healthy=20, rules=rules)
    world.put("a", conditions={"GpuReady": condition("GpuReady", "False", 1), "KernelDeadlock": "True"})
    world.put("b", broken=[MISMATCH], conditions={"GpuReady": "True"})
    world.run(120)
    assert (world.taints("a"), world.taints("b")) == (["example.com/gpu:NoSchedule"], [])
    world.run(3480)
    assert world.taints("a") == ["example.com/gpu:NoSchedule", "cgwatch/unhealthy:NoExecute"]
    assert world.fleet.members["a"].node.taints[1].time_added == "2027-01-15T09:00:00Z"


@pytest.mark.parametrize("labels", [{"cgwatch/isolate": "false"}, {"node-role.kubernetes.io/control-plane": ""}])
def test_an_exempt_node_loses_our_taint_at_once_and_gets_no_other(labels):
    world = isolated(["theirs=1:NoSchedule"])
    world.put("a", broken=[MISMATCH], labels=labels)
    world.run()
    assert world.taints("a") == ["theirs=1:NoSchedule"]
    assert not world.run(300).changes


def test_a_taint_whose_rule_was_removed_is_lifted_and_then_its_key_is_forgotten():
    world = isolated()
    world.configure(rules=[])
    assert [each.message for each in notices.of_change(world.run().changes[0])] == [
        f"Removed the taint {UNHEALTHY}: no rule calls for it any more."
    ]
    world.run()
    assert (world.tainted(), world.ledger.keys) == ([], ())


def test_a_rule_given_another_key_leaves_no_gap():
    world = isolated()
    world.configure(rules=[{"condition": MISMATCH, "key": "example.com/new"}])
    world.run(119)
    assert world.taints("a") == [UNHEALTHY]
    world.run(1)
    world.run()
    assert world.taints("a") == ["example.com/new:NoSchedule"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"dry_run": True, "startup": {"enabled": True}}, "would never lift"),
        ({"startup": {"key": "cgwatch/unhealthy"}}, "is the start-up taint"),
        ({"max_tainted": 0}, "max-tainted must be"),
        ({"max_per_hour": "150%"}, "max-per-hour must be"),
        ({"rules": [{"condition": "Ready"}]}, "True on a healthy node"),
        ({"rules": [{"condition": MISMATCH, "broken-when": False}]}, "False on a healthy node"),
        ({"rules": [{"condition": "X", "key": "node.kubernetes.io/unreachable"}]}, "belongs to Kubernetes"),
        ({"rules": [{"condition": "X", "key": "a/b/c"}]}, "not a taint key"),
        ({"daemon_sets": [{"name": "kube-system/cilium"}]}, "not the name of a DaemonSet"),
        ({"namespace": "../x"}, "not the name of a namespace"),
    ],
)
def test_dangerous_settings_are_refused(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        settings_of(**settings)
