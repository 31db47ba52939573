"""How many nodes may be tainted, by example and for any history."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cgwatch.controller import notices
from cgwatch.controller.ledger import TaintLedger
from cgwatch.controller.placement import tolerates
from cgwatch.controller.plan import make_plan
from cgwatch.controller.rules import Now
from cgwatch.kube.daemon_set_json import DaemonSet, PodPlacement, Toleration
from cgwatch.kube.node_json import Taint
from cgwatch.model.conditions import TAINTING_TYPES
from cgwatch.model.settings.controller import nodes_allowed
from tests.unit.controller.world import World
from tools.support.fleet import MISMATCH, UNHEALTHY

POOL = "karpenter.sh/nodepool"


def break_nodes(world, count, prefix="bad", **options):
    for index in range(count):
        world.put(f"{prefix}-{index:02}", broken=[MISMATCH], **options)


def guards(plan):
    return Counter(held.guard for held in plan.held)


@pytest.mark.parametrize(("limit", "among", "allowed"), [("10%", 3, 1), ("10%", 29, 2), ("100%", 7, 7), (5, 2, 5)])
def test_limits(limit, among, allowed):
    assert nodes_allowed(limit, among) == allowed


def test_the_cap_holds_names_the_shared_cause_and_then_nothing_is_written():
    world = World()
    break_nodes(world, 50)
    world.run(120)
    plan = world.run()
    assert (len(world.tainted()), guards(plan), plan.changes) == (5, {"cap": 45}, ())
    assert [notice.message for notice in notices.of_held(plan).values()] == [
        "Held back the taint of 45 nodes (bad-05, bad-06, bad-07, ...): "
        "the cap of the cluster is reached (max-tainted). Cause: CgroupDriverMismatch on 45."
    ]


def test_each_pool_has_its_own_cap():
    world = World(healthy=100)
    break_nodes(world, 20, "gpu", labels={POOL: "gpu"})
    assert (guards(world.run(120)), len(world.tainted())) == ({"pool-cap": 18}, 2)


@pytest.mark.parametrize(
    ("other", "is_spared"),
    [
        ({}, False),
        ({"taints": ["gpu:NoSchedule"]}, False),
        ({"taints": ["other:PreferNoSchedule"]}, False),
        ({"taints": ["other:NoSchedule"]}, True),
        ({"taints": ["cgwatch/starting:NoSchedule"]}, True),
        ({"cordoned": True}, True),
        ({"ready": False}, True),
        ({"deletionTimestamp": "2027-01-01T00:00:00Z"}, True),
    ],
)
def test_the_last_node_that_takes_a_pools_pods_is_spared(other, is_spared):
    world = World(healthy=20)
    world.put("a", broken=[MISMATCH], labels={POOL: "gpu"}, taints=["gpu:NoSchedule"])
    world.put("b", labels={POOL: "gpu"}, **other)
    assert guards(world.run(120)) == ({"last-node": 1} if is_spared else {})
    assert world.tainted() == ([] if is_spared else ["a"])


def test_a_pool_that_breaks_all_at_once_keeps_one_node():
    world = World(max_tainted="100%", max_per_hour="100%")
    break_nodes(world, 3)
    assert (guards(world.run(120)), len(world.tainted())) == ({"last-node": 1}, 2)


def test_a_mild_taint_does_not_open_the_last_node_to_a_harsh_one():
    rules = [{"condition": MISMATCH, "effect": "PreferNoSchedule"}, {"condition": MISMATCH, "taint-after": "5m"}]
    world = World(healthy=1, rules=rules)
    world.put("a", broken=[MISMATCH])
    world.run(120)
    world.delete("healthy-0")
    assert (guards(world.run(180)), world.taints("a")) == ({"last-node": 1}, ["cgwatch/unhealthy:PreferNoSchedule"])


@pytest.mark.parametrize("names", [["a", "b", "c"], ["a", "a", "a"]], ids=["new names", "same name"])
def test_the_hourly_limit_counts_nodes_that_were_replaced(names):
    world = World(healthy=50, max_per_hour=2)
    for generation, name in enumerate(names):
        if generation and name != "a":
            world.delete(names[generation - 1])
        world.put(name, broken=[MISMATCH], uid=f"uid-{generation}")
        plan = world.run(120)
    assert (guards(plan), world.tainted()) == ({"hourly-limit": 1}, [])
    world.run(3000)
    world.put(name, broken=[MISMATCH], uid="uid-2")
    world.run(360)
    assert world.tainted() == [name]


@pytest.mark.parametrize("hold", ["paused", "bad-config", "no-reservations"])
def test_releasing_goes_on_while_taints_are_held(hold):
    world = World(healthy=50)
    world.put("mended", broken=[MISMATCH])
    world.run(120)
    world.put("mended")
    world.put("broken", broken=[MISMATCH])
    assert (guards(world.run(120, hold)), world.tainted()) == ({hold: 1}, [])


def test_a_taint_that_is_not_in_the_ledger_takes_room_too():
    world = World(healthy=10)
    world.put("by-hand", conditions={MISMATCH: "Unknown"}, taints=[UNHEALTHY])
    world.put("broken", broken=[MISMATCH])
    assert guards(world.run(120)) == {"cap": 1}


NAMES = [f"n{index}" for index in range(8)]
LIMITS = st.sampled_from([1, 2, 3, "25%", "50%", "100%"])
STATES = st.fixed_dictionaries(
    {
        "conditions": st.fixed_dictionaries({MISMATCH: st.sampled_from(["True", "True", "False", "Unknown", None])}),
        "cordoned": st.sampled_from([False, False, False, True]),
    }
)
STEPS = st.lists(
    st.tuples(
        st.dictionaries(st.sampled_from(NAMES), st.none() | STATES, min_size=2),
        st.sampled_from([0, 60, 120, 120, 1000]),
        st.sampled_from([None, None, None, "paused"]),
    ),
    min_size=3,
    max_size=12,
)


@settings(max_examples=150)
@given(STEPS, LIMITS, LIMITS, st.integers(1, 6))
def test_no_history_gets_a_taint_past_a_guard(steps, cap, pool_cap, per_hour):
    """The test keeps its own account of each node, and judges every change by that."""
    world = World(max_tainted=cap, max_tainted_per_pool=pool_cap, max_per_hour=per_hour)
    pool = {name: "ab"[index % 2] for index, name in enumerate(NAMES)}
    states, since_s, heard_s, tainted_s = {}, {}, {}, []
    for number, (edits, wait_s, hold) in enumerate(steps):
        now_s = world.now.monotonic_s
        for name, state in edits.items():
            if state is None:
                world.delete(name)
                states.pop(name, None)
                continue
            labels = {POOL: pool[name]} | ({"cgwatch/isolate": "false"} if name == "n0" else {})
            if name in states:
                state = state | {"uid": states[name]["uid"]}
                world.put(name, labels=labels, **state)
            else:
                state = state | {"uid": f"{name}-{number}"}
                world.put(name, labels=labels, taints=["theirs=x:NoExecute"], **state)
            if state["conditions"] != states.get(name, {}).get("conditions"):
                since_s[name] = now_s
            states[name], heard_s[name] = state, now_s

        before = set(world.tainted())
        world.run(wait_s, hold)
        after, now_s = set(world.tainted()), world.now.monotonic_s
        eligible = states.keys() - {"n0"}
        for name in before ^ after:
            assert states[name]["conditions"][MISMATCH] == str(name in after)
            assert now_s - since_s[name] >= 120
            assert now_s - heard_s[name] <= 900
        for name in after - before:
            mates = {each for each in states if pool[each] == pool[name]}
            tainted_s.append(now_s)
            assert hold is None
            assert name in eligible
            assert len(after) <= nodes_allowed(cap, len(eligible))
            assert len(after & mates) <= nodes_allowed(pool_cap, len(mates & eligible))
            assert any(not states[each]["cordoned"] for each in mates - after)
            assert sum(now_s - each < 3600 for each in tainted_s) <= per_hour
        assert after <= world.ledger.nodes.keys()
        assert all(world.taints(name)[0] == "theirs=x:NoExecute" for name in states)

    for name, state in states.items():
        world.put(name, uid=state["uid"])
    world.run(120)
    assert (world.tainted(), world.ledger.nodes, world.run().changes) == ([], {}, ())


@pytest.mark.parametrize(
    "unwatched",
    [
        {"labels": {"eks.amazonaws.com/compute-type": "fargate"}},
        {"labels": {"type": "virtual-kubelet"}},
        {"taints": ["virtual-kubelet.io/provider=azure:NoSchedule"]},
        {"labels": {"kubernetes.io/os": "windows"}, "conditions": dict.fromkeys(TAINTING_TYPES)},
        {"conditions": dict.fromkeys(TAINTING_TYPES)},
    ],
)
def test_nodes_that_we_cannot_watch_do_not_swell_the_caps(unwatched):
    world = World()
    break_nodes(world, 20)
    for index in range(200):
        world.put(f"other-{index}", **unwatched)
    assert world.run(120).cap == 2
    assert len(world.tainted()) == 2


@pytest.mark.parametrize("labels", [{"type": "virtual-kubelet"}, {"kubernetes.io/os": "windows"}])
def test_a_node_of_another_kind_does_not_stand_in_for_the_last_one(labels):
    world = World()
    world.put("a", broken=[MISMATCH])
    world.put("other", labels=labels)
    assert guards(world.run(120)) == {"last-node": 1}


def test_a_virtual_node_lacks_no_daemon_set():
    world = World(healthy=1, daemon_sets=[{"name": "cni"}])
    world.put_daemon_set("cni")
    world.put_pod("cni", "healthy-0")
    world.put("fargate", labels={"eks.amazonaws.com/compute-type": "fargate"})
    assert world.run(600).gaps == ()


@pytest.mark.parametrize("edit", [{"effect": "NoExecute"}, {"key": "example.com/broken"}])
@pytest.mark.parametrize("other_rules", [[], [{"condition": "LimitsNotEnforced"}]])
@pytest.mark.parametrize("hold", ["no-reservations", "paused"])
def test_a_faulty_node_keeps_its_taint_until_the_edited_rule_can_replace_it(edit, other_rules, hold):
    world = World(healthy=20, rules=[{"condition": MISMATCH}, *other_rules])
    world.put("a", broken=[MISMATCH])
    world.run(120)
    world.configure(rules=[{"condition": MISMATCH, **edit}, *other_rules])
    world.now = Now(world.now.monotonic_s + 200, world.now.wall_s + 200)
    ledger = TaintLedger() if hold == "no-reservations" else world.ledger
    assert [change.lift for change in make_plan(world.fleet, ledger, world.now, hold).changes if change.lift] == []
    world.run()
    world.run()
    assert world.taints("a") == [f"{edit.get('key', 'cgwatch/unhealthy')}:{edit.get('effect', 'NoSchedule')}"]


@pytest.mark.parametrize(
    ("operator", "bound", "value", "tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "950", "950", False),
        ("Lt", "1000", "950", True),
        ("Lt", "-1", "0", False),
        ("Gt", "900", "0950", False),
        ("Gt", "900", "high", False),
        ("Gt", "900", "9223372036854775808", False),
    ],
)
def test_numeric_tolerations(operator, bound, value, tolerated):
    daemon_set = DaemonSet(name="cni", placement=PodPlacement(tolerations=(Toleration("sla", operator, bound),)))
    assert tolerates(daemon_set, Taint("sla", "NoSchedule", value)) == tolerated
