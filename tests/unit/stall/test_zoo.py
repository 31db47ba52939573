"""Recordings of the zoo's real workloads. `python -m tools.bench.zoo --keep DIR` makes such files."""

import json
from pathlib import Path

import pytest

from tools.bench.zoo.cases import GROUPS
from tools.bench.zoo.keeper import frames_of, judge

RECORDINGS = Path(__file__).parent / "recordings"


def outcomes_of(group, user="nobody", without=()):
    return judge(frames_of(RECORDINGS / f"{group}-{user}.cgw", without), GROUPS[group])


@pytest.mark.parametrize("without", [(), ("throttled_local_us",)], ids=["all-files", "no-local"])
@pytest.mark.parametrize("group", GROUPS)
def test_each_workload_gets_its_answer_with_the_default_privilege(group, without):
    outcomes = outcomes_of(group, without=without)
    assert {pod for pod, _ in outcomes} == {case.name for case in GROUPS[group]}
    assert {key: (each.verdict, each.severity) for key, each in outcomes.items() if not each.is_right} == {}


@pytest.mark.parametrize("group", [group for group in GROUPS if not group.endswith("-busy")])
def test_the_stall_agrees_with_the_workloads_own_clocks(group):
    truths = json.loads((RECORDINGS / "own-clocks.json").read_text())
    for (pod, container), outcome in outcomes_of(group).items():
        assert outcome.diagnosis.stall_share == pytest.approx(truths[f"{pod}/{container}"], abs=0.05), pod


@pytest.mark.parametrize(
    ("group", "user", "pod", "words", "change"),
    [
        ("numpy", "root", "numpy-pool", "threads of OpenBLAS", "OMP_NUM_THREADS=1"),
        ("numpy", "nobody", "numpy-pool", "With inspection.enabled", "OMP_NUM_THREADS=1"),
        ("gunicorn", "root", "gunicorn-4", "Each has a GIL of its own", "WEB_CONCURRENCY=1"),
        ("jvm", "nobody", "jvm", "busy threads of JVM", "-XX:ActiveProcessorCount=1"),
        ("gil", "nobody", "threads-500m", "with the GIL, no more", "limit 1"),
        ("gil-1500m", "nobody", "threads-1500m", "take turns at the GIL", "more processes"),
        ("noisy", "nobody", "victim", "went to zoo/neighbour/app", "move it"),  # that requests the whole node
    ],
)
def test_it_says_what_runs_there_and_what_to_change(group, user, pod, words, change):
    diagnosis = outcomes_of(group, user)[pod, "app"].diagnosis
    assert words in diagnosis.message
    assert diagnosis.advice.summary.startswith(change)


def test_the_limit_advised_for_spikes_of_60_ms_fits_them():
    assert 600 <= outcomes_of("light")["spiky-server", "app"].diagnosis.advice.value <= 900
