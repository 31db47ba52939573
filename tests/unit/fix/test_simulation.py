"""Seeded runs of the state machine with faults at every step, judged by what truly happened to each pod."""

import dataclasses
import random
from collections import Counter

import pytest

from cgwatch.resize import changes, harm
from cgwatch.rules.wishes import parse_plan
from tests.unit.fix.world import DURATION_S, MI, TICK_S, Faults, World

_MOST = Faults(
    api_error=0.15,
    lost_answer=0.2,
    conflict=0.2,
    outage=0.02,
    kill=0.02,
    replaced_pod=0.03,
    new_pod=0.03,
    colleague=0.015,
    late_harm=0.015,
    load_change=0.08,
    silent_agent=0.03,
    no_room=0.15,
)
# The limit that the pods have, the range of what they need, and what is asked for. None is the cure.
_CASES = (
    (100, (150, 1700), None),
    (100, (150, 1700), None),
    (100, (50, 400), "cpu=400m"),
    (1000, (100, 700), "cpu=400m"),
    (1000, (100, 700), "cpu=400m,memory=128Mi"),
    (1000, (100, 700), "memory=48Mi"),
)
_STAYS = ("done", "partial", "not-proved", "stopped", "nothing-to-do")
_SEEN_WITHIN_S = 3 * TICK_S  # what happens in the last moments of a run cannot have reached it


def wish(text):
    return text and changes.as_wished(None, parse_plan(text))


def simulate(seed):
    """Return the world after a run, any rival of it, and the runs that followed each kill; and what was asked."""
    chance = random.Random(seed)
    limit, needs, asked = chance.choice(_CASES)
    faults = Faults(**{name: most * (chance.random() < 0.4) for name, most in dataclasses.asdict(_MOST).items()})
    world = World(seed, chance.randint(1, 4), limit, chance.randint(*needs), faults=faults)
    world.keeps_memory_limits = chance.random() < 0.3
    order = {"change": wish(asked), "batch": chance.randint(1, 3)}
    world.start(**order)
    if chance.random() < 0.15:
        world.drive(until_s=world.now_s + chance.choice((0, chance.uniform(0, 40))))
        world.start(**chance.choice((order, order, {"undo": True})))
    world.drive()
    while any(each.is_killed for each in world.actors) and (world.actors[-1].is_killed or faults.kill):
        faults.kill = faults.kill if world.actors[-1].is_killed and len(world.actors) < 4 else 0.0
        for _ in range(chance.choice((0, 1, 12))):
            world.tick()
        world.fix(**chance.choices((order, {"undo": True}, {"change": wish("cpu=900m")}), (6, 2, 1))[0])
    return world, asked


def wrongs(world, asked):
    """Yield each promise that the runs broke."""
    yield from world.wrongs
    endings = [each.ending for each in world.actors if each.ending]
    named = {note.pod for each in endings for note in (each.cause, *each.notes) if note}
    last = world.actors[-1]
    is_alone = len(endings) == 1
    for replica in (each for each in world.replicas.values() if not each.is_colleagues):
        name, claims = replica.api.name, [each for each in endings if each.outcome in _STAYS]
        is_called_well = any(name in each.pods and not each.restored for each in claims)
        is_old = replica.spec == replica.old
        # A run that is killed as it ends leaves finished pods. What befalls those later is no run's to see.
        is_harmed = replica.harmed_s is not None and (replica.was_on_trial or len(world.actors) == 1)
        is_harmed = is_harmed and replica.harmed_s < world.now_s - _SEEN_WITHIN_S
        if is_old:
            if is_alone and is_called_well:
                yield f"{name} is said to have a change that it lacks"
            is_done = is_alone and last.ending.outcome == "done" and not last.ending.restored
            if is_done and name not in named and replica.born_s < world.now_s - _SEEN_WITHIN_S:
                yield f"{name} lacks the change of a run that is done"
            continue
        if is_harmed and is_called_well and is_alone:
            yield f"{name} is harmed, and its change is called good"
        if name in named or any(each.outcome == "cut-short" for each in endings):
            continue
        if is_harmed:
            yield f"{name} is harmed, and not named"
        if replica.kernel != replica.spec or replica.held_s.get(replica.spec, 0.0) < 0.75 * DURATION_S:
            yield f"{name} has values that were never tried"
        before, after = (world.stall(each, min(1.0, replica.load_at_change)) for each in (replica.old, replica.spec))
        if after > before + 0.1:
            yield f"{name} has a cut that throttles it"
        is_cure = asked is None and is_alone and last.ending.goals and last.ending.outcome == "done"
        if is_cure and world.stall(replica.spec, 1.0) > 0.25:
            yield f"{name} is called cured, and is throttled at the load that it had"


def run_all(seeds):
    outcomes, broken = Counter(), {}
    for seed in seeds:
        try:
            world, asked = simulate(seed)
            found = list(wrongs(world, asked))
            outcomes.update(each.ending.outcome if each.ending else "killed" for each in world.actors)
        except AssertionError as error:
            found = [str(error)]
        broken |= {seed: found} if found else {}
    return outcomes, broken


@pytest.mark.parametrize("count", [600, pytest.param(10_000, marks=pytest.mark.slow)])
def test_each_pod_ends_with_its_old_values_or_proved_ones_or_is_named(count):
    outcomes, broken = run_all(range(count))
    print(dict(outcomes))
    assert broken == {}
    for outcome in ("done", "partial", "not-proved", "rolled-back", "not-restored", "stopped", "cut-short", "killed"):
        assert outcomes[outcome], f"no run ended as {outcome}, so the faults do not reach that far"


@pytest.mark.parametrize("blinded", ["accident", "worsening", "fallen_load"])
def test_the_simulation_catches_a_machine_that_overlooks_one_thing(monkeypatch, blinded):
    monkeypatch.setattr(harm, blinded, lambda *_: None)
    assert any(run_all([seed])[1] for seed in range(600))


@pytest.mark.parametrize("seed", range(30))
def test_without_faults_the_search_ends_near_the_smallest_limit_that_works(seed):
    world = World(need=random.Random(seed).randrange(130, 1800))

    ending = world.fix(target_share=0.05)

    (limit,) = {each.kernel.cpu_limit_millicores for each in world.replicas.values()}
    assert ending.outcome == "done"
    assert 0.95 * world.need <= limit <= 1.4 * world.need
    assert [name for name, _ in world.patches].count("web-1") == 1


@pytest.mark.parametrize("fault", ["api_error", "lost_answer", "conflict"])
def test_an_api_server_that_fails_now_and_then_does_not_change_the_outcome(fault):
    for seed in range(20):
        world = World(seed, faults=Faults(**{fault: 0.1}))
        assert world.fix().outcome == "done", seed
        world = World(seed, cpu_limit=1000, faults=Faults(**{fault: 0.1}))
        assert world.fix(change=wish("cpu=200m")).outcome == "rolled-back", seed


@pytest.mark.parametrize("asked", [None, "cpu=400m,requests.memory=48Mi"])
@pytest.mark.parametrize("then", ["again", "undo"])
def test_wherever_a_run_is_killed_the_next_finishes_or_undoes_it(asked, then):
    kills = 0
    for seed in range(60):
        world = World(seed, held_bytes=10 * MI, faults=Faults(kill=0.025))
        kills += world.fix(change=wish(asked)) is None
        world.faults.kill = 0.0

        ending = world.fix(undo=True) if then == "undo" else world.fix(change=wish(asked))

        assert ending.outcome in ("done", "nothing-to-do"), seed
        for replica in world.replicas.values():
            assert (replica.kernel == replica.old) == (then == "undo"), seed
            assert '"claim"' not in replica.api.annotations.get("cgwatch/undo", ""), seed
    assert kills > 30
