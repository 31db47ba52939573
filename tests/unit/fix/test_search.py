"""The values that a series of trials leads to."""

import pytest
from msgspec.structs import replace

from cgwatch.kube.pod_json import convert_pod
from cgwatch.recommend.constraints import Constraints
from cgwatch.resize.reading import ContainerReading
from cgwatch.resize.result import Goal
from cgwatch.resize.search import Search
from tools.support.pods import container, pod

MI = 1 << 20
POD = convert_pod(pod("web", container(cpu=(50, 1000), memory=(32 * MI, 64 * MI))))
MEMORY = Goal(
    container="app",
    slot=("app", "memory-limit"),
    reason="MemoryStalled",
    cause="thrashing",
    present=64 * MI,
    first=128 * MI,
    most=256 * MI,
    stall_share=0.7,
    target_share=0.05,
    narrows=True,
)
REQUEST = replace(MEMORY, slot=("app", "cpu-request"), present=50, first=400, most=800, stall_share=0.4)


def searched(goals, need_bytes):
    """A container that thrashes below `need_bytes`, and waits for a CPU whatever it requests."""

    def reading(limit_bytes):
        stall = {"memory-limit": 0.7 * (limit_bytes < need_bytes), "cpu-request": 0.4}
        return {"app": ContainerReading(stall, {"cpu": 100, "memory": min(need_bytes, limit_bytes)})}

    search = Search(goals, reading(64 * MI), Constraints(pod=POD), 20)
    values = {goal.slot: goal.first for goal in goals}
    while values:
        search.readings.append((values, reading(values[MEMORY.slot])))
        values = search.upcoming()
    return search


def test_memory_rises_until_the_thrashing_stops_and_never_goes_below_the_usage():
    search = searched([MEMORY], 150 * MI)
    assert [values[MEMORY.slot] // MI for values, _ in search.readings] == [128, 256, 184]
    assert search.kept() == {MEMORY.slot: 184 * MI}


@pytest.mark.parametrize("goals", [[MEMORY, REQUEST], [REQUEST, MEMORY]])
def test_of_two_changes_the_one_that_does_not_help_goes_back_alone(goals):
    assert searched(goals, 100 * MI).kept() == {MEMORY.slot: 128 * MI}
