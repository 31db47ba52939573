"""What `fix` decides, on a cluster that can be made to fail on cue."""

import contextlib
import itertools
import random

import pytest
from msgspec.structs import replace

from cgwatch.model.action import Edit
from cgwatch.model.errors import UserError
from cgwatch.model.verification import Landing
from cgwatch.recommend.bounds import Allowance, Bounds, Range
from cgwatch.resize import changes, record
from cgwatch.resize.cluster import Outlook
from cgwatch.resize.undo import undo
from cgwatch.rules.wishes import parse_plan
from tests.unit.fix.world import MI, World


def wish(text):
    return changes.as_wished(None, parse_plan(text))


def undone(world, **options):
    return undo(world, list(world.pods.values()), **{"dry_run": False, "may_restart": False} | options)


def has_no_trace(world, limit=100):
    return set(world.limits()) == {limit} and not any(each.annotations for each in world.pods.values())


@pytest.mark.parametrize("seed", range(40))
def test_the_search_ends_near_the_smallest_limit_that_works(seed):
    chance = random.Random(seed)
    world = World(need=chance.randrange(130, 1800))
    steady, burstiness = world.stall, chance.uniform(1, 2.5)  # its mean use understates what it needs
    world.need, smallest = round(world.need / burstiness), 0.95 * world.need
    world.stall = lambda spec: steady(spec) | {"cpu-limit": max(0.0, 1 - 0.95 * spec.cpu_limit_millicores / smallest)}

    result = world.fix(target_share=0.05)

    (limit,) = set(world.limits())
    assert result.outcome == "done"
    assert smallest <= limit <= 1.4 * smallest
    assert [name for name, _ in world.resizes].count("web-1") == 1
    assert f"--limits=cpu={limit}m" in result.template.command or limit % 1000 == 0


def test_a_guaranteed_pod_stays_guaranteed_at_every_step():
    world = World(cpu=(100, 100), memory=(64 * MI, 64 * MI))
    world.fix()
    assert {spec.cpu_request_millicores == spec.cpu_limit_millicores for _, spec in world.resizes} == {True}


def test_memory_rises_until_the_thrashing_stops_and_never_goes_below_the_usage():
    world = World(need=1, advised=128 * MI)
    world.field, world.need_bytes = "memory-limit", 150 * MI
    assert world.fix().outcome == "done"
    assert [spec.memory_limit_bytes // MI for name, spec in world.resizes if name == "web-0"] == [128, 256, 180]


def test_of_two_changes_the_one_that_does_not_help_goes_back_alone():
    world = World(cpu=(50, 1000), advised=128 * MI)
    world.field, world.need_bytes, world.also_advised = "memory-limit", 100 * MI, {"cpu-request": 400}
    known = world.stall
    world.stall = lambda spec: known(spec) | {"cpu-request": 0.4}
    assert world.fix().outcome == "partial"
    assert {(each.cpu_request_millicores, each.memory_limit_bytes) for each in world.specs()} == {(50, 128 * MI)}


@pytest.mark.parametrize("becomes", ["cpu-limit", "cpu-request"], ids=["stays", "turns-into-waiting"])
def test_a_stall_that_does_not_fall_is_rolled_back(becomes):
    world = World()
    world.stall = lambda spec: (
        {"cpu-limit": 0.0, "cpu-request": 0.0} | {"cpu-limit" if spec.cpu_limit_millicores == 100 else becomes: 0.7}
    )
    result = world.fix()
    assert (result.outcome, "did not fall" in result.message) == ("rolled-back", True)
    assert has_no_trace(world)
    assert {name for name, _ in world.resizes} == {"web-0"}


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda world, name: world.set_container(name, restart_count=1), "restarted"),
        (lambda world, name: world.set_container(name, ready=False), "no longer ready"),
        (lambda world, name: world.kills.update({name: 1}), "OOM-killed"),
    ],
)
@pytest.mark.parametrize("victim", ["web-0", "web-2"])
def test_harm_to_any_pod_takes_back_all_that_were_changed(harm, words, victim):
    world = World(replicas=5)
    world.after_resize = lambda pod: harm(world, victim) if pod.name == victim else None
    result = world.fix(wish("cpu=400m"))
    assert (result.outcome, words in result.message) == ("rolled-back", True)
    assert has_no_trace(world)
    assert not {"web-3", "web-4"} & {name for name, _ in world.resizes}


def test_a_lower_limit_that_throttles_is_taken_back_and_one_that_does_not_stays():
    world = World(cpu=(50, 1000))
    assert world.fix(wish("cpu=200m")).outcome == "rolled-back"
    assert has_no_trace(world, 1000)
    assert (world.fix(wish("cpu=400m")).outcome, world.limits()) == ("done", [400] * 3)


def test_a_stall_that_can_no_longer_be_measured_is_no_success():
    world = World(cpu=(50, 1000))
    known = world.stall
    world.after_resize = lambda _: setattr(world, "stall", lambda spec: {"memory-limit": known(spec)["memory-limit"]})
    world.field = "memory-limit"
    assert "could not be measured" in world.fix(wish("cpu=400m")).message


def test_cpu_is_not_lowered_where_its_stall_was_not_measured():
    world = World(cpu=(50, 1000))
    world.field, world.stall = "memory-limit", lambda _: {"memory-limit": 0.0}
    assert (world.fix(wish("cpu=400m")).outcome, world.resizes) == ("refused", [])


@pytest.mark.parametrize("why", ["killed", "in use"])
def test_a_memory_limit_is_not_put_back_where_that_would_kill(why):
    world = World()
    if why == "killed":
        world.after_resize = lambda pod: world.kills.update({pod.name: 1})
    else:
        world.after_resize = lambda pod: world.set_container(pod.name, ready=False)
        world.outlook = lambda pod, _: Outlook("blocked" if pod.annotations else "landed", "It uses 100Mi.")
    result = world.fix(wish("cpu=400m,memory=128Mi"))
    assert (result.outcome, "keeps its higher memory limit" in result.message) == ("not-restored", True)
    assert (world.specs()[0].cpu_limit_millicores, world.specs()[0].memory_limit_bytes) == (100, 128 * MI)


def test_a_replica_without_room_is_put_back_alone():
    world = World()
    world.landing = lambda pod: Landing("failed" if pod.name == "web-1" else "landed", "deferred")
    result = world.fix(wish("cpu=400m"))
    assert (result.outcome, result.pods, world.limits()) == ("partial", ("web-0", "web-2"), [400, 100, 400])
    assert world.pods["web-1"].annotations == {}


def test_it_stops_when_somebody_else_resizes_the_pod_and_undo_leaves_that_alone():
    world = World()
    theirs = replace(world.specs()[0], cpu_limit_millicores=777)
    world.after_resize = lambda pod: world.set_container(pod.name, spec=theirs) if pod.name == "web-1" else None
    assert world.fix(wish("cpu=400m"), batch=1).outcome == "stopped"
    assert world.limits() == [400, 777, 100]
    result = undone(world)
    assert (result.outcome, "somebody else" in result.message) == ("not-restored", True)
    assert world.limits() == [100, 777, 100]


def test_harm_to_one_pod_is_taken_back_though_somebody_resized_another():
    world = World()
    theirs = replace(world.specs()[0], cpu_limit_millicores=777)
    accidents = {"web-1": {"spec": theirs}, "web-2": {"ready": False}}
    world.after_resize = lambda pod: world.set_container(pod.name, **accidents.get(pod.name, {}))
    assert (world.fix(wish("cpu=400m")).outcome, world.limits()) == ("not-restored", [100, 777, 100])


@pytest.mark.parametrize("failure", [KeyboardInterrupt, UserError])
@pytest.mark.parametrize("change", [None, wish("cpu=400m,requests.memory=48Mi")], ids=["cure", "set"])
def test_undo_restores_every_pod_wherever_a_run_and_then_an_undo_was_cut_off(failure, change):
    def cut_at(world, step):
        steps = itertools.count()

        def count():
            if next(steps) >= step:
                raise failure

        world.at_each_step = count

    for step in itertools.count():
        world = World()
        first = world.specs()
        cut_at(world, step)
        try:
            assert world.fix(change).outcome == "done", "the loss went unnoticed"
            break
        except failure:
            cut_at(world, step % 9)
        with contextlib.suppress(failure):
            undone(world)
        world.at_each_step = lambda: None
        undone(world)
        assert (world.specs(), has_no_trace(world)) == (first, True), step
    assert step > 20


def test_undo_goes_back_past_a_second_fix_and_a_rollback_does_not():
    world = World(need=300)
    world.fix(wish("cpu=400m"))
    assert (world.fix(wish("cpu=150m")).outcome, world.limits()) == ("rolled-back", [400] * 3)
    world.fix(wish("cpu=500m"))
    assert (undone(world).outcome, has_no_trace(world)) == ("done", True)
    assert undone(world).outcome == "nothing-to-do"


@pytest.mark.parametrize("text", ["{", "[]", '{"uid":"uid-0","before":{"gone/limits.cpu":1},"ours":[]}'])
def test_a_damaged_record_is_named_and_changes_nothing(text):
    world = World(replicas=1)
    world.pods["web-0"] = replace(world.pods["web-0"], annotations={record.ANNOTATION: text})
    assert ("is damaged" in undone(world).message, world.resizes) == (True, [])


@pytest.mark.parametrize(
    ("options", "answer", "outcome"), [({"dry_run": True}, True, "dry-run"), ({}, False, "declined")]
)
def test_without_a_yes_nothing_is_written(options, answer, outcome):
    world = World()
    world.answer = answer
    assert (world.fix(**options).outcome, has_no_trace(world)) == (outcome, True)
    assert "Change: app: CPU limit 100m to 1. It would land, with no restart." in world.said


def test_a_restart_takes_consent_and_happens_once_for_each_pod():
    world = World()
    world.outlook = lambda *_: Outlook("restart", "It restarts.")
    for name in world.pods:
        world.set_container(name, restart_on_resize=("cpu",))
    world.after_resize = lambda pod: world.set_container(pod.name, restart_count=pod.containers[0].restart_count + 1)
    assert ("--allow-restart" in world.fix().message, world.resizes) == (True, [])
    assert (world.fix(may_restart=True).outcome, len(world.resizes)) == ("done", 3)
    assert ("--allow-restart" in undone(world).message, len(world.resizes)) == (True, 3)


def test_a_replica_whose_restart_was_not_in_the_question_is_left_out():
    world = World()
    world.outlook = lambda pod, _: Outlook("restart" if pod.name == "web-1" else "landed", "It restarts.")
    assert (world.fix(wish("cpu=400m")).outcome, world.limits()) == ("partial", [400, 100, 400])


@pytest.mark.parametrize(
    ("world", "words"),
    [
        (World(memory=(None, None)), "cannot be taken off again"),
        (World(annotations={"vpaObservedContainers": "app"}), "A VPA sizes app"),
    ],
)
def test_what_could_not_be_undone_or_would_not_last_is_refused(world, words):
    result = world.fix(wish("memory=128Mi"))
    assert (result.outcome, words in result.message, world.resizes) == ("refused", True, [])


@pytest.mark.parametrize(
    ("bounds", "most"),
    [
        (Bounds(ranges=(Range("caps", False, "cpu", most=250),)), 250),
        (Bounds(ranges=(Range("caps", False, "cpu", most_ratio=4),)), 200),
        (Bounds(allowances=(Allowance("team", "cpu-limit", 365),)), 220),  # for three pods
    ],
)
def test_the_cure_keeps_within_the_namespaces_bounds(bounds, most):
    world = World()
    result = world.fix(bounds=bounds)
    assert (result.outcome, world.limits()) == ("partial", [most] * 3)
    assert "misses the target" in result.message


def test_advice_for_other_values_than_the_pod_has_is_refused():
    change = changes.as_advised([Edit("app", "limits.cpu", "400m", "200m")])
    with pytest.raises(UserError, match="out of date: it is for a CPU limit of 200m, and web-0 has 100m"):
        change(World().pods["web-0"])
