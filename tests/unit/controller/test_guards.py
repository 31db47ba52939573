"""How many nodes may be tainted, by example and for any history."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cgwatch.controller import notices
from cgwatch.model.settings.controller import nodes_allowed
from tests.support.fleet import MISMATCH, UNHEALTHY
from tests.unit.controller.world import World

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
