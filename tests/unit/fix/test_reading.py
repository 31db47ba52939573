"""From recordings of real workloads to the goals of a fix."""

import json

import pytest
from msgspec.structs import replace

from cgwatch.engine.step import Engine
from cgwatch.model.frame import Focus
from cgwatch.model.question import Question
from cgwatch.model.settings import Settings
from cgwatch.recommend.bounds import Bounds
from cgwatch.resize.goals import goals_of, highest_to_try
from cgwatch.resize.reading import Tally
from cgwatch.topics.catalog import CHECKS
from tests.unit.stall.test_zoo import RECORDINGS
from tools.bench.zoo.keeper import frames_of


def read(group, name):
    engine, tally = Engine(Settings(), CHECKS, Question(focus=Focus("zoo", name), diagnose="all")), None
    for frame in frames_of(RECORDINGS / f"{group}-nobody.cgw", ()):
        report, _ = engine.step(frame)
        tally = tally or Tally(report.asked_pods[0].pod.uid, settle_s=2)
        reading = tally.add(report)
    return reading, *goals_of(reading.pod, reading, Bounds(), 1, None, None)


def test_a_spinner_is_measured_as_its_own_clock_did_and_gets_a_limit_to_try():
    reading, (goal,), others = read("light", "spinner")
    truth = json.loads((RECORDINGS / "own-clocks.json").read_text())["spinner/app"]
    assert reading.containers["app"].stall["cpu-limit"] == pytest.approx(truth, abs=0.05)
    assert reading.containers["app"].use["cpu"] == pytest.approx(200, abs=10)
    assert (goal.slot, goal.present, goal.first, goal.target_share, others) == (
        ("app", "cpu-limit"),
        200,
        1000,
        0.05,
        [],
    )


def test_a_stall_that_was_not_measured_is_no_goal():
    reading, _, _ = read("light", "spinner")
    blind = replace(reading, containers={"app": replace(reading.containers["app"], stall={})})
    goals, (other,) = goals_of(blind.pod, blind, Bounds(), 1, None, None)
    assert (goals, "could not be measured" in other) == ([], True)


def test_a_limit_for_spikes_is_not_narrowed():
    assert [goal.narrows for goal in read("light", "spiky-server")[1]] == [False]


@pytest.mark.parametrize(
    ("group", "name", "words"),
    [
        ("numpy", "numpy-pool", "OMP_NUM_THREADS=1"),
        ("excused", "starting", "is starting"),
        ("noisy", "victim", "Move it"),
    ],
)
def test_what_no_resize_cures_is_said_and_not_tried(group, name, words):
    _, goals, (other,) = read(group, name)
    assert (goals, words in other) == ([], True)


@pytest.mark.parametrize(
    ("advised", "limit", "highest"), [(300, None, 600), (750, None, 1000), (300, 400, 400), (1500, None, 1500)]
)
def test_a_request_may_rise_past_the_advice_but_not_past_one_core_or_the_limit(advised, limit, highest):
    assert highest_to_try("cpu-request", advised, limit, 4) == highest
