"""From recordings of real workloads to the goals of a fix."""

import json

import pytest
from msgspec.structs import replace

from cgwatch.engine.step import Engine
from cgwatch.model.frame import Focus
from cgwatch.model.question import Question
from cgwatch.model.settings import Settings
from cgwatch.recommend.constraints import Constraints
from cgwatch.resize.goals import cure_of, highest_to_try
from cgwatch.resize.order import Order
from cgwatch.resize.reading import PodMeter, Sighter
from cgwatch.topics.catalog import CHECKS
from tests.unit.stall.test_zoo import RECORDINGS
from tools.bench.zoo.keeper import frames_of


def read(group, name):
    """Return the last sighting of a recorded pod, and a reading over nearly all of the recording."""
    question = Question(focus=Focus("zoo", name), diagnose="all", verify=True)
    engine, sighter = Engine(Settings(), CHECKS, question), Sighter()
    frames = frames_of(RECORDINGS / f"{group}-nobody.cgw", ())
    seen = [each for frame in frames for each in sighter.sightings(engine.step(frame)[0])]
    window = PodMeter(seen[-1].monotonic_s - seen[0].monotonic_s)
    return seen[-1], [window.add(each) for each in seen][-1]


def cure(seen, reading):
    return cure_of(seen, reading, Constraints(pod=seen.pod), Order(run_id="run"))


def test_a_spinner_is_measured_as_its_own_clock_did_and_gets_a_limit_to_try():
    seen, reading = read("light", "spinner")
    truth = json.loads((RECORDINGS / "own-clocks.json").read_text())["spinner/app"]
    assert reading["app"].stall["cpu-limit"] == pytest.approx(truth, abs=0.05)
    assert reading["app"].use["cpu"] == pytest.approx(200, abs=10)
    (goal,), notes, _ = cure(seen, reading)
    assert (goal.slot, goal.present, goal.first) == (("app", "cpu-limit"), 200, 1000)
    assert goal.target_share == 0.05
    assert notes == ()


def test_a_stall_that_was_not_measured_is_no_goal():
    seen, reading = read("light", "spinner")
    goals, (note,), _ = cure(seen, {"app": replace(reading["app"], stall={})})
    assert (goals, note.code) == ((), "unmeasured")


def test_a_limit_for_spikes_is_not_narrowed():
    assert [goal.narrows for goal in cure(*read("light", "spiky-server")).goals] == [False]


@pytest.mark.parametrize(
    ("group", "name", "words"),
    [
        ("numpy", "numpy-pool", "OMP_NUM_THREADS=1"),
        ("excused", "starting", "is starting"),
        ("noisy", "victim", "Move it"),
    ],
)
def test_what_no_resize_in_place_cures_is_said_and_not_tried(group, name, words):
    goals, (note,), _ = cure(*read(group, name))
    assert goals == ()
    assert words in note.detail


@pytest.mark.parametrize(
    ("advised", "limit", "highest"), [(300, None, 600), (750, None, 1000), (300, 400, 400), (1500, None, 1500)]
)
def test_a_request_may_rise_past_the_advice_but_not_past_one_core_or_the_limit(advised, limit, highest):
    assert highest_to_try("cpu-request", advised, limit, 4) == highest
