"""On a full node calm pods are read every ten seconds, and the answers are those of reading every second."""

from itertools import pairwise

import pytest

from cgwatch.engine.step import Engine
from cgwatch.model.frame import Inspect, ReadClosely
from cgwatch.model.question import Question
from cgwatch.model.sample import DeviceIo, DeviceLimits
from cgwatch.model.settings import Settings
from cgwatch.sources.rest import Rest
from cgwatch.topics.catalog import CHECKS
from tests.unit.test_late_client import BadDay, answer, sent, web
from tools.support.loads import count, inspected, saturate
from tools.support.scenario import RestingScenario, Scenario


def read_at_the_limit(node):
    seconds = len(node.frames) - 100
    node.set("web", io=(DeviceIo("8:0", seconds << 20, 0, seconds * 50, 0),))
    count(node, "web", cpu_usage_us=0.01, io_pressure_full_us=0.8)


LOADS = {
    "throttled": (lambda node: saturate(node, "web"), "CPUThrottled"),
    "waiting": (lambda node: count(node, "web", cpu_usage_us=0.1, cpu_pressure_full_us=0.6), "CPUContended"),
    "disk": (read_at_the_limit, "IOStalled"),
}


def depths(cgroup_count, interval_s=1.0, longest_s=10.0, jitter_s=0.0):
    """Of forty ticks, once the first look is over."""
    rest = Rest(interval_s)
    times_s = (tick * interval_s + jitter_s * (tick % 3) for tick in range(int(20 / interval_s) + 40))
    return [rest.depth(now_s, cgroup_count, longest_s, False) for now_s in times_s][-40:]


@pytest.mark.parametrize("jitter_s", [0.0, 0.02, -0.02])
@pytest.mark.parametrize(("cgroup_count", "every"), [(35, 1), (60, 2), (150, 5), (330, 10), (3300, 10)])
def test_the_fuller_the_node_the_longer_the_rest(cgroup_count, every, jitter_s):
    whole = [tick for tick, depth in enumerate(depths(cgroup_count, jitter_s=jitter_s)) if depth == "whole"]
    assert whole == list(range(whole[0], 40, every))


@pytest.mark.parametrize(("pod_count", "longest_s"), [(110, 4), (250, 4), (400, 6), (1100, 10)])
def test_limits_are_read_less_often_only_past_250_pods(pod_count, longest_s):
    read_s = [tick for tick, depth in enumerate(depths(3 * pod_count)) if depth != "glance"]
    assert max(after - before for before, after in pairwise(read_s)) == longest_s


@pytest.mark.parametrize("settings", [{"longest_s": 1.0}, {"interval_s": 15.0}])
def test_settings_that_leave_no_room_for_a_rest(settings):
    assert set(depths(330, **settings)) == {"whole"}


def test_a_client_and_a_fresh_start_get_whole_sweeps():
    rest = Rest(1.0)
    assert {rest.depth(now_s, 330, 10, now_s >= 10) for now_s in range(30)} == {"whole"}


def run(node, load, start_s, length_s, end_s):
    node.add(web())
    node.set("web", io_pressure_full_us=0, io=(), io_max=(DeviceLimits("8:0", 1 << 20, "max", "max", "max"),))
    warned_s = None
    for second in range(end_s):
        if start_s <= second < start_s + length_s:
            load(node)
        else:
            count(node, "web", cpu_usage_us=0.02)
        if any(each.severity != "info" for each in node.tick().findings) and warned_s is None:
            warned_s = second
    return warned_s


@pytest.mark.parametrize("start_s", [101, 105, 110])
@pytest.mark.parametrize("kind", LOADS)
def test_a_stall_is_found_within_a_rest_of_when_it_would_be_and_has_the_same_size(kind, start_s):
    load, reason = LOADS[kind]
    close, resting = Scenario(), RestingScenario()

    close_s, resting_s = (run(node, load, start_s, 300, 401) for node in (close, resting))

    assert abs(resting_s - close_s) <= 10
    assert resting.reasons() == close.reasons() == [reason]
    assert resting.report.containers[0].totals == pytest.approx(close.report.containers[0].totals, rel=0.01)
    assert resting.report.findings[0].evidence["stall_share"] == pytest.approx(
        close.report.findings[0].evidence["stall_share"], abs=0.02
    )


@pytest.mark.parametrize("start_s", range(101, 111, 3))
@pytest.mark.parametrize("kind", LOADS)
def test_a_short_stall_is_not_smeared_into_a_warning(kind, start_s):
    assert run(RestingScenario(), LOADS[kind][0], start_s, 9, 200) is None


def test_a_pod_is_read_each_second_around_its_warning_and_rests_again_later():
    node = RestingScenario()
    warned_s = run(node, LOADS["throttled"][0], 101, 400, 400)

    read = [bool(frame.samples) for frame in node.frames]

    assert all(read[111 : warned_s + 119])
    assert sum(read[300:400]) == 10
    assert not any(isinstance(want, ReadClosely) for want in node.wants)


def test_between_two_reads_a_resting_pod_keeps_the_stall_of_the_last():
    node = RestingScenario(question=Question(diagnose="all"))
    run(node, LOADS["throttled"][0], 1, 300, 209)

    (diagnoses,) = node.report.diagnoses.values()

    assert node.frames[-1].only_pods == []
    assert diagnoses[0].stall_share == pytest.approx(0.8, abs=0.01)


def rest_under(node, seconds, **rates):
    """Return the wants of these seconds."""
    wants = []
    for _ in range(seconds):
        count(node, "web", **rates)
        node.tick()
        wants += node.wants
    return wants


def test_a_steady_warning_is_diagnosed_once_a_minute_and_follows_a_change_at_the_next_read():
    node = RestingScenario()
    run(node, LOADS["throttled"][0], 1, 300, 200)
    inspected(node, {"runtime": None, "cpu_cores": 0.2})
    memos = set()
    for _ in range(120):
        saturate(node, "web")
        memos.add(node.tick().findings[0].memo.get("until_s"))
    assert len(memos - {None}) == 2

    rest_under(node, 11, cpu_usage_us=0.02)

    assert node.report.findings[0].evidence["stall_share"] < 0.6


@pytest.mark.parametrize("make", [Scenario, RestingScenario])
def test_the_counter_of_stalled_time_is_corrected_as_the_finding_is_and_only_while_it_lasts(make):
    def counted_share(seconds, **rates):
        before_s = node.report.containers[0].totals["cpu_stalled_s"]
        rest_under(node, seconds, **rates)
        return (node.report.containers[0].totals["cpu_stalled_s"] - before_s) / seconds

    node, diluted = make(), {"cpu_usage_us": 0.04, "cpu_pressure_full_us": 0.5}
    node.add(web())
    rest_under(node, 151, **diluted)
    inspected(node, {"cpu_cores": 0.04, "run_delay_cores": 0.96})
    rest_under(node, 10, **diluted)

    assert counted_share(30, **diluted) == pytest.approx(0.96, abs=0.01)
    assert node.report.findings[0].evidence["stall_share"] == pytest.approx(0.96, abs=0.01)
    uneven = [counted_share(10, **diluted | {"cpu_pressure_full_us": share}) for share in (0.6, 0.4, 0.6, 0.4)]
    assert uneven == pytest.approx([0.96] * 4, abs=0.01)
    rest_under(node, 100, cpu_usage_us=0.04)
    assert counted_share(30, cpu_usage_us=0.04, cpu_pressure_full_us=0.03) == pytest.approx(0.03, abs=0.001)


@pytest.mark.parametrize(("pressure", "is_inspected_again"), [(0.5, True), (0.95, False)])
def test_on_a_contended_node_only_diluted_pressure_is_checked_each_minute(monkeypatch, pressure, is_inspected_again):
    monkeypatch.setattr("cgwatch.topics.cpu.check._REINSPECTIONS_PER_S", 1 / 220)  # as with 220 open findings
    node, rates = RestingScenario(), {"cpu_usage_us": 0.04, "cpu_pressure_full_us": pressure}
    node.add(web())
    rest_under(node, 151, **rates)
    inspected(node, {"cpu_cores": 0.04, "run_delay_cores": 0.96})

    wants = rest_under(node, 71, **rates)

    assert any(isinstance(want, Inspect) for want in wants) == is_inspected_again


@pytest.mark.parametrize("seed", range(3))
def test_a_replay_from_any_frame_agrees_with_the_agent(seed):
    day, clients = BadDay(seed, RestingScenario()), []
    for second in range(200):
        sent_before = len(day.node.frames)
        report = day.tick()
        for client in clients:
            *_, theirs = [client.step(frame)[0] for frame in day.node.frames[sent_before:]]
            assert answer(theirs) == answer(report)
        if second % 37 == 5:
            clients = [*clients[-1:], Engine(Settings(), CHECKS)]
            assert answer(clients[-1].step(sent(day.node.engine.snapshot())[0])[0]) == answer(report)
