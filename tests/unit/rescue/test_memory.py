"""When a memory limit is raised, how far, and when it is left alone."""

import json
import random

import pytest

from cgwatch.model.frame import PodFeed
from cgwatch.model.process import Inspection, Process
from cgwatch.resize import changes, record
from cgwatch.resize.steps import Annotate, Failure, Patch
from cgwatch.rules.rescue import RECORD, raises_of

from .world import MIB, CutShortError, World, ramp


def patches(world):
    return [each for each in world.requests if isinstance(each, Patch)]


@pytest.mark.parametrize("is_cached", [False, True], ids=["empty", "behind a full cache"])
@pytest.mark.parametrize("per_s_mib", [0.2, 1, 4, 12.8])
def test_growth_of_up_to_a_tenth_of_the_limit_a_second_is_saved(per_s_mib, is_cached):
    world = World()
    world.start("web", ramp(per_s_mib, 140, from_mib=10 if per_s_mib > 1 else 100))
    world.cached |= {"web"} if is_cached else set()
    world.run(15 + (130 if per_s_mib > 1 else 40) / per_s_mib)
    assert (world.killed, world.held["web"]) == (set(), 140 * MIB)
    assert "from 128Mi to" in world.told("raised")[0]
    assert world.pod("web").containers[0].spec.memory_request_bytes == 32 * MIB


def test_connections_are_ready_before_a_raise_and_not_kept_afterwards():
    world, written_s = World(), []
    world.fault = lambda step: written_s.append(world.age_s)
    for name in ("web", "db"):
        world.start(name, ramp(4, 140))
    world.run(120)
    last_s, count = max(each for each in world.connects if each[0] < written_s[0])
    assert (count, written_s[0] - last_s < 5) == (2, True)
    assert len(world.connects) <= 4
    assert world.connects[-1][0] < 40


@pytest.mark.parametrize(("until_mib", "dry_run"), [(10, False), (140, True)], ids=["calm", "dry run"])
def test_no_connection_is_made_where_nothing_will_be_written(until_mib, dry_run):
    world = World(dry_run=dry_run)
    world.start("web", ramp(4, until_mib))
    world.cached.add("web")
    world.run(60)
    assert world.connects == []


def test_an_old_sample_does_not_pass_for_memory_that_was_given_back():
    world = World()
    world.start("web", lambda age_s: ramp(3, 70, 50, after_s=11)(age_s) + ramp(12.8, 70, 0, after_s=40)(age_s))
    world.cached.add("web")
    world.run(50)
    assert (world.killed, world.held["web"]) == (set(), 140 * MIB)


def test_a_full_cache_is_looked_behind_from_the_first_sample():
    world = World()
    world.start("web", ramp(12.8, 140, from_mib=40, after_s=2))
    world.cached.add("web")
    world.run(15)
    assert (world.killed, world.held["web"]) == (set(), 140 * MIB)


@pytest.mark.parametrize("creep_mib", [0, 0.5], ids=["bare", "with a creep between them"])
def test_growth_in_steps_is_saved(creep_mib):
    world = World()
    world.start("web", lambda age_s: 70 + 5 * (age_s // 10) + creep_mib * ((age_s + 5) // 10))
    world.run(140)
    assert (world.killed, len(world.told("raised"))) == (set(), 1)


def test_a_leak_under_a_saw_is_saved():
    world = World()
    world.start("web", lambda age_s: 30 + 0.3 * age_s + 3 * (age_s % 10))
    world.run(300)
    assert (world.killed, len(world.told("raised"))) == (set(), 1)


def _uneven_saw(age_s):
    tooth = int(age_s // 6)
    return 30 + (age_s % 6) / 6 * (random.Random(tooth).uniform(30, 55) if tooth else 45)


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda age_s: 124, id="nearly full"),
        pytest.param(lambda age_s: 10 if age_s < 20 else 120, id="one jump"),
        pytest.param(lambda age_s: 100 + min(age_s, 150) / 14 + 6 * (age_s > 150), id="a creep and one jump"),
        pytest.param(lambda age_s: 115 - 105 * 0.9**age_s, id="a warm-up that levels off"),
        pytest.param(lambda age_s: 60 + age_s % 55, id="a slow saw"),
        pytest.param(_uneven_saw, id="a fast saw"),
        pytest.param(lambda age_s: 118 + random.Random(age_s).uniform(-3, 3), id="noise"),
        pytest.param(ramp(100, 60), id="a fast start"),
    ],
)
@pytest.mark.parametrize("is_cached", [False, True], ids=["empty", "with a full cache"])
def test_what_stays_under_its_limit_is_left_alone(program, is_cached):
    world = World()
    world.start("web", program)
    world.cached |= {"web"} if is_cached else set()
    world.run(200)
    assert (world.requests, world.news) == ([], [])


def test_a_calm_container_is_never_read():
    world = World()
    world.start("web", lambda age_s: 110)
    world.run(60)
    assert world.reads == {}


@pytest.mark.parametrize(("until_mib", "is_raised"), [(780, False), (1100, True)])
def test_a_fixed_heap_may_fill_but_growth_beyond_it_is_saved(until_mib, is_raised):
    world = World()
    world.start("web", ramp(90, until_mib), memory=(32, 1024), ceiling="2Gi")
    java = Process(1, 0.0, "java", 20, runtime="jvm", sizing={"-Xmx": "600m"}, resident_bytes=10 * MIB)
    world.frame.answers.append(Inspection(world.cgroup_id("web"), 1.0, (java,)))
    world.run(30)
    assert (world.killed, bool(world.requests)) == (set(), is_raised)


def test_a_guaranteed_pods_request_follows_if_the_node_has_room():
    world = World()
    world.start("web", ramp(4, 140), memory=(128, 128), cpu=(100, 100))
    world.run(50)
    spec = world.pod("web").containers[0].spec
    assert spec.memory_request_bytes == spec.memory_limit_bytes > 128 * MIB
    assert spec.cpu_limit_millicores == 100


def test_it_stops_at_the_ceiling_and_says_so_once():
    world = World()
    world.start("web", ramp(4), ceiling="300M")
    world.run(90)
    assert world.limit("web") == 300_000_000 // MIB * MIB
    assert ["because its ceiling is 286.1Mi" in each for each in world.told("refused")] == [True]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("budget_percent", "bound"), [(25, "budget"), (100, "can spare")])
def test_ten_leaks_never_take_more_than_the_node_can_spare(seed, budget_percent, bound):
    world, draw = World(4096, memory_budget_percent=budget_percent), random.Random(seed)
    world.start("neighbour", lambda age_s: 100, memory=(1024, None), ceiling=None)
    names = [f"leak-{number}" for number in range(10)]
    for name in names:
        world.start(name, ramp(draw.choice([6, 6, draw.uniform(3, 10)])), memory=(32, 64), ceiling="2Gi")
    for _ in range(60):
        world.run(1)
        limits = [world.limit(name) for name in names]
        assert sum(limits) - 10 * 64 * MIB <= 3584 * MIB * budget_percent / 100
        raised = [world.limit(name) for name in names if name not in world.killed]
        assert sum(raised) + 1024 * MIB <= 3584 * MIB
    assert any(bound in each for each in world.told("refused"))
    assert len(world.told("raised")) >= 10


def test_the_budget_outlives_the_agent():
    world = World(4096, memory_budget_percent=4)
    world.start("first", ramp(6, 140))
    world.start("second", ramp(6, 140, after_s=40))
    world.run(35)
    world.restart_agent()
    world.run(35)
    assert world.limit("first") + world.limit("second") - 256 * MIB <= 0.04 * 3584 * MIB
    assert "budget" in world.told("refused")[-1]


def _claimed_by_fix(world):
    claim = record.Hold("run", "trial", world.frame.wall_s + 600, {"app/limits.memory": 128 * MIB})
    world.stored["web"]["metadata"]["annotations"][record.ANNOTATION] = record.claimed(world.pod("web"), (), claim)


def _with(path, **fields):
    def change(world):
        level = world.stored["web"]
        for key in path:
            level = level[key]
        level.update(fields)

    return change


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (_with(("metadata", "annotations"), vpaObservedContainers="app"), "a VPA"),
        (
            _with(
                ("spec", "containers", 0),
                resizePolicy=[{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
            ),
            "resizePolicy",
        ),
        (_with(("spec",), resources={"limits": {"memory": "128Mi"}}), "pod-level"),
        (_with(("status",), resize="Deferred"), "a resize waits"),
        (_with(("spec", "containers", 0, "resources", "limits"), memory="120Mi"), "does not hold"),
        (_claimed_by_fix, "`fix`"),
        (lambda world: setattr(world.frame, "node_info", None), "not known"),
        (lambda world: setattr(world, "node_bytes", 900 * MIB), "can spare only"),
    ],
)
def test_what_is_not_ours_to_change_is_reported_once_and_left_alone(change, why):
    world = World()
    world.start("web", ramp(4))
    change(world)
    world.edit("web")
    world.run(40)
    assert world.requests == []
    assert [why in each for each in world.told()] == [True]


def test_nothing_is_changed_while_pod_data_is_stale():
    world = World()
    world.start("web", ramp(4))
    world.run(5)
    world.frame.pod_feed = PodFeed("stale", "no answer")
    world.run(40)
    assert world.requests == []


@pytest.mark.parametrize("ceiling", ["lots", " 1Gi", "1GiB", "512m", "-1Gi", "1e99", "1e9999", "2Gi\n"])
def test_a_ceiling_that_cannot_be_read_is_told_once(ceiling):
    world = World()
    world.start("web", ramp(4), ceiling=ceiling)
    world.edit("web")
    world.run(40)
    assert (world.requests, [each.outcome for each in world.news]) == ([], ["bad-ceiling"])


def test_a_pod_that_takes_its_ceiling_away_is_no_longer_rescued():
    world = World()
    world.start("web", ramp(4))
    world.run(20)
    world.stored["web"]["metadata"]["annotations"] = {}
    world.edit("web")
    world.run(20)
    assert (world.requests, world.news) == ([], [])


def test_a_dry_run_only_reports():
    world = World(dry_run=True)
    world.start("web", ramp(4))
    world.run(40)
    assert world.requests == []
    assert ["A rescue would raise its memory limit from 128Mi to" in each for each in world.told()] == [True]


def test_a_refusal_by_a_quota_is_told_once_leaves_no_record_and_is_not_hammered():
    world = World()
    world.start("web", ramp(0.02, from_mib=119))
    world.fault = lambda step: Failure("refused", "exceeded quota: small") if isinstance(step, Patch) else None
    world.run(400)
    assert 1 < len(patches(world)) <= 3
    assert ["exceeded quota: small" in each for each in world.told()] == [True]
    assert list(world.pod("web").annotations) == ["cgwatch/rescue-memory"]


def test_a_status_update_between_the_requests_costs_no_rescue():
    world = World()
    world.start("web", ramp(12, 140))
    world.fault = lambda step: world.edit("web") if len(world.requests) in (1, 4) else None
    world.run(25)
    assert (world.killed, raises_of(world.pod("web"))[0].count) == (set(), 1)


def test_a_resize_by_somebody_else_between_the_requests_is_kept():
    world = World()
    world.start("web", ramp(4, 140))

    def resize(step):
        if isinstance(step, Patch):
            world.stored["web"]["spec"]["containers"][0]["resources"]["limits"]["memory"] = "900Mi"
            world.edit("web")

    world.fault = resize
    world.run(40)
    assert (world.limit("web"), raises_of(world.pod("web"))) == (900 * MIB, [])


def test_a_resize_whose_answer_is_lost_is_not_made_twice_and_is_told():
    world = World()
    world.start("web", ramp(4, 140))
    world.fault = lambda step: world.apply(step, "web") and Failure("unavailable") if isinstance(step, Patch) else None
    world.run(50)
    assert (len(patches(world)), [each.outcome for each in world.news]) == (1, ["raised"])


def test_a_resize_that_was_lost_does_not_hide_later_ones_from_the_budget():
    world = World(4096, landing_s=0.5, memory_budget_percent=10)
    world.start("first", ramp(25, 400, after_s=1), ceiling="480Mi")
    world.start("second", ramp(12, 140, after_s=12))
    world.fault = lambda step: Failure("unavailable") if len(world.requests) == 2 else None
    world.run(28)
    assert 450 * MIB < world.limit("first") <= (256 + 358) * MIB - world.limit("second")


def test_a_resize_that_does_not_land_is_told_and_never_taken_back():
    world = World(landing_s=1000)
    world.start("web", ramp(4, 125))
    world.run(120)
    assert (len(patches(world)), world.told("raised"), len(world.told("not-landed"))) == (1, [], 1)


@pytest.mark.parametrize("when", ["before the record", "before the resize", "after the resize"])
def test_an_agent_that_restarts_halfway_carries_on_and_the_undo_record_holds(when):
    world = World(landing_s=0.5)
    world.start("web", ramp(2, 300, from_mib=100))

    def die(step):
        if isinstance(step, Annotate if when == "before the record" else Patch):
            world.fault = lambda step: None
            if when == "after the resize":
                world.apply(step, "web")
            raise CutShortError

    world.fault = die
    world.run(120)
    (entry,) = raises_of(world.pod("web"))
    assert (world.killed, entry.first, entry.count) == (set(), 128 * MIB, len(world.told("raised")))
    assert changes.undo_values(world.pod("web"), may_restart=False) == {("app", "memory-limit"): 128 * MIB}


@pytest.mark.parametrize(
    "damage", [{"first": -1}, {"first": 2**40}, {"container": "other"}, {"field": "x"}, {"wall_s": 1e300}], ids=str
)
def test_a_damaged_record_is_ignored(damage):
    world = World()
    world.start("web", ramp(4, 140))
    entry = {"container": "app", "field": "memory-limit", "first": 1, "previous": 1, "value": 128 * MIB, "wall_s": 1}
    text = json.dumps({"uid": world.pod("web").uid, "raises": [entry | damage]})
    world.stored["web"]["metadata"]["annotations"] |= {RECORD: text, record.ANNOTATION: "["}
    world.edit("web")
    world.run(50)
    assert [(each.first, each.count) for each in raises_of(world.pod("web"))] == [(128 * MIB, 1)]
