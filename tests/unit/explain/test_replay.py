"""Captures of a stepped kernel, read back into stalls and demand, and replayed under other limits."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from cgwatch.model.cgroup import Cgroup
from cgwatch.model.finding import Subject
from cgwatch.model.frame import Capture, Trace
from cgwatch.model.sample import UNLIMITED, Sample
from cgwatch.model.view import PodView, Track
from cgwatch.topics.cpu.explain.bandwidth import QuotaLevel, WorkItem, stalled_us
from cgwatch.topics.cpu.explain.measurement import UnusableCaptureError, measure
from cgwatch.topics.cpu.explain.what_if import what_if
from tests.support import bandwidth as kernel


def measured(capture, millicores, cpu_count=64):
    quota_us = millicores * 100 if millicores else UNLIMITED
    sample = Sample(cpu_quota_us=quota_us, cpu_period_us=100_000, cpu_burst_us=0)
    return measure(capture, PodView(Subject()), Track(Cgroup(1, "/a", "container"), 0.0, sample), cpu_count)


def test_a_spike_waits_for_the_next_period_unless_burst_covers_it():
    spike = [WorkItem(10_000, 35_000, 1.0)]
    assert stalled_us(spike, [QuotaLevel(20_000, 100_000)], 0, 1e6) == 70_000
    assert stalled_us(spike, [QuotaLevel(20_000, 100_000, burst_us=20_000)], 0, 1e6) == 0


def test_a_cpu_keeps_a_millisecond_from_one_spike_to_the_next():
    def stall(work_us):
        return stalled_us(
            [WorkItem(10_000, 2000, 1.0), WorkItem(310_000, work_us, 1.0)], [QuotaLevel(20_000, 100_000)], 0, 1e6
        )

    assert (stall(21_000), stall(21_500)) == (0, 69_000)


def test_what_is_left_of_a_slice_outlasts_its_period():
    def stall(work_us):
        return stalled_us([WorkItem(99_000, work_us, 1.0)], [QuotaLevel(20_000, 100_000)], 0, 1e6)

    assert (stall(25_000), stall(25_500)) == (0, 76_000)


def test_in_a_loop_a_stall_puts_off_the_next_turn():
    turns, levels = [WorkItem(0, 30_000, 1.0), WorkItem(100_000, 10_000, 1.0)], [QuotaLevel(20_000, 100_000)]
    assert stalled_us([*turns, WorkItem(125_000, 15_000, 1.0)], levels, 0, 1e6) == 155_000
    assert stalled_us([*turns, WorkItem(125_000, 15_000, 1.0)], levels, 0, 1e6, stops_the_clock=True) == 80_000


def test_it_waits_for_the_later_of_two_levels():
    levels = [QuotaLevel(20_000, 100_000), QuotaLevel(20_000, 100_000, phase_us=5_000)]
    assert stalled_us([WorkItem(10_000, 35_000, 1.0)], levels, 0, 1e6) == 75_000


def test_burst_on_one_level_alone_cures_nothing():
    levels = [QuotaLevel(20_000, 100_000, burst_us=20_000), QuotaLevel(20_000, 100_000)]
    assert stalled_us([WorkItem(10_000, 35_000, 1.0)], levels, 0, 1e6) == 70_000


@pytest.mark.parametrize(
    ("cpus", "millicores", "tick_us"),
    [(1, 200, 4000), (1, 200, 10_000), (2, 500, 1000), (8, 4000, 4000), (64, 2000, 4000)],
)
def test_endless_work_gives_its_parallelism_and_a_bound(cpus, millicores, tick_us):
    capture, truth = kernel.run(kernel.always(), millicores, cpus=cpus, tick_us=tick_us)
    result = measured(capture, millicores)
    assert result.timeline.stall == pytest.approx(truth, abs=0.01)
    assert result.replay.demand.cores == pytest.approx(cpus, rel=0.05)
    assert result.replay.forecast(750 * cpus).stall_share == pytest.approx(0.25, abs=0.03)
    assert result.replay.forecast(millicores, 100).stall_share == pytest.approx(truth, abs=0.02)
    table, _ = what_if(result, None)
    assert table.demand_hidden
    assert table.advised_limit_millicores == pytest.approx(1000 * cpus, rel=0.05)


@pytest.mark.parametrize(
    ("arrivals", "millicores", "options", "other_millicores"),
    [
        (kernel.pulses(35, 400), 200, {}, 300),
        (kernel.pulses(35, 400), 200, {"tick_us": 10_000}, 300),
        (kernel.pulses(35, 400), 200, {"every_us": 15_000}, 300),
        (kernel.pulses(160, 400), 1000, {"cpus": 8}, 1300),
        (kernel.poisson(35, 400), 200, {}, 300),
        (kernel.poisson(0.5, 5) + kernel.pulses(80, 1000), 400, {}, 600),
    ],
    ids=["spikes", "HZ=100", "late sampler", "parallel", "random", "beside light work"],
)
def test_spikes_are_forecast_within_a_third(arrivals, millicores, options, other_millicores):
    capture, truth = kernel.run(arrivals, millicores, **options)
    result = measured(capture, millicores)
    assert result.timeline.stall == pytest.approx(truth, rel=0.1)
    assert not result.replay.demand.hidden
    later = kernel.mean_stall(arrivals, other_millicores, **options)
    assert result.replay.forecast(other_millicores).stall_share == pytest.approx(later, rel=1 / 3)


@pytest.mark.parametrize("millicores", [2000, 8000], ids=["stalled", "not stalled"])
def test_spikes_stand_out_of_a_load_that_never_rests(millicores):
    arrivals = kernel.poisson(1, 0.83) + kernel.pulses(200, 700)
    replay = measured(kernel.run(arrivals, millicores, cpus=8)[0], millicores).replay
    assert not replay.demand.hidden
    assert replay.forecast(2200).stall_share == pytest.approx(kernel.mean_stall(arrivals, 2200, cpus=8), rel=1 / 3)


@pytest.mark.parametrize(
    ("cpu_ms", "rest_ms", "millicores"),
    [(200, 300, 150), (100, 200, 200), (90, 470, 250), (45, 75, 250), (30, 40, 250)],
)
def test_a_loop_of_work_and_sleep_does_more_once_it_stalls_less(cpu_ms, rest_ms, millicores):
    work, loop = [(0, cpu_ms * 1000)], {"rest": lambda: rest_ms * 1000}
    capture, before = kernel.run(work, millicores, **loop)
    result = measured(capture, millicores)
    higher = round(1.5 * millicores)
    later = kernel.mean_stall(work, higher, **loop)
    assert result.replay.forecast(higher).stall_share == pytest.approx(later, rel=1 / 3)
    assert kernel.mean_stall(work, what_if(result, None)[0].advised_limit_millicores, **loop) < before / 5


@pytest.mark.parametrize("arrivals", [kernel.pulses(35, 400), kernel.pulses(80, 700), kernel.poisson(35, 400)])
def test_work_that_arrives_from_outside_is_not_taken_for_such_a_loop(arrivals):
    assert not measured(kernel.run(arrivals, 200)[0], 200).replay.demand.paces_itself


@pytest.mark.parametrize("odd_us", [120_000, 550_000])
def test_one_odd_rest_does_not_hide_the_loop(odd_us):
    rests_us = iter([300_000, 300_000, odd_us, *[300_000] * 9])
    capture, _ = kernel.run([(0, 200_000)], 200, rest=lambda: next(rests_us))
    assert measured(capture, 200).replay.demand.paces_itself


def test_turns_that_fit_their_quota_do_not_hide_the_loop():
    rests = random.Random(1)
    capture, _ = kernel.run([(0, 45_000)], 400, rest=lambda: rests.randrange(70_000, 80_000))
    assert measured(capture, 400).replay.demand.paces_itself


def test_a_sample_that_shows_no_use_in_mid_run_does_not_cut_a_spike_in_two():
    capture, _ = kernel.run(kernel.pulses(200, 2000), 300)
    usage_us = capture.traces[0].cpu_usage_us
    for index, at_us in enumerate(capture.offsets_us):
        if at_us % 100_000 == 45_000:  # halfway through each period's run
            usage_us[index] = usage_us[index - 1]
    runs = measured(capture, 300).replay.demand.runs
    assert [run.work_us for run in runs] == pytest.approx([200_000] * 4, rel=0.02)


def late(capture, is_missed):
    """As from a sampler that a busy node kept waiting."""
    kept = [index for index in range(len(capture.offsets_us)) if not is_missed(index)]
    cgroup_id, *counters = astuple(capture.traces[0])
    trace = Trace(cgroup_id, *([counter[index] for index in kept] for counter in counters))
    return replace(capture, offsets_us=[capture.offsets_us[index] for index in kept], traces=(trace,))


def test_a_late_sample_is_no_spike():
    capture, _ = kernel.run(kernel.always(), 4000, cpus=2)
    replay = measured(late(capture, lambda index: 2 < index % 100 < 40), 4000).replay
    assert replay.ample_millicores < 2500
    assert replay.forecast(2500).stall_at_most_share == 0


@pytest.mark.parametrize(("cpus", "millicores"), [(1, 2000), (2, 4000), (2, 3000), (4, 16000), (6, 8000)])
def test_steady_work_far_under_its_limit_is_forecast_at_its_own_pace(cpus, millicores):
    replay = measured(kernel.run(kernel.always(), millicores, cpus=cpus)[0], millicores).replay
    assert replay.forecast(750 * cpus).stall_share == pytest.approx(0.25, abs=0.03)


def test_no_demand_is_faster_than_the_cpus_that_it_has():
    capture, _ = kernel.run(kernel.always(), 4000, cpus=2, tick_us=10_000)
    replay = measured(late(capture, lambda index: index % 3), 4000, cpu_count=2).replay
    assert (replay.ample_millicores, replay.forecast(2000).stall_at_most_share) == (2000, 0)


def rarely_large(chance):
    return 12 if chance.random() < 0.1 else 1


@pytest.mark.parametrize(
    ("arrivals", "has_large"), [(kernel.poisson(10, 40), False), (kernel.poisson(5, 40, rarely_large), True)]
)
def test_a_few_large_requests_are_told_from_a_queue_of_small_ones(arrivals, has_large):
    replay = measured(kernel.run(arrivals, 320)[0], 320).replay
    assert bool(replay.demand.arrivals.mix.large_work_share) == has_large
    assert replay.forecast(450).stall_share == pytest.approx(kernel.mean_stall(arrivals, 450), rel=1 / 3, abs=0.01)


@pytest.mark.parametrize(
    ("arrivals", "millicores"),
    [
        (kernel.poisson(5, 17), 330),
        (kernel.poisson(15, 70, lambda chance: chance.expovariate(1)), 300),
        (kernel.poisson(5, 40, rarely_large), 320),
        (kernel.pulses(100, 1000), 120),
    ],
    ids=["small requests", "uneven requests", "a few large", "a stall that falls slowly"],
)
def test_the_advised_limit_cures_and_two_thirds_of_it_do_not(arrivals, millicores):
    capture, before = kernel.run(arrivals, millicores)
    table, _ = what_if(measured(capture, millicores), None)
    advised = table.advised_limit_millicores
    assert table.smallest_limit_millicores <= advised
    assert kernel.mean_stall(arrivals, advised) < before / 5
    assert kernel.mean_stall(arrivals, round(advised / 1.5)) > table.target_share


def test_the_advised_limit_leaves_room_above_the_spikes():
    table, _ = what_if(measured(kernel.run(kernel.pulses(35, 400), 200)[0], 200), None)
    limits = table.smallest_limit_with_burst_millicores, table.smallest_limit_millicores, table.advised_limit_millicores
    assert limits == (180, 350, 390)


def test_a_looser_target_allows_a_smaller_limit():
    assert what_if(measured(kernel.run(kernel.always(), 200)[0], 200), 0.5)[0].smallest_limit_millicores == 500


def test_without_a_limit_it_says_how_low_one_could_be_and_advises_none():
    table, _ = what_if(measured(kernel.run(kernel.pulses(35, 400), 4000)[0], None), None)
    assert (table.smallest_limit_millicores, table.advised_limit_millicores) == (350, None)


def test_without_the_local_counter_the_cgroups_own_serves():
    capture, truth = kernel.run(kernel.pulses(35, 400), 200)
    older = replace(capture.traces[0], throttled_local_us=[None] * len(capture.offsets_us))
    assert measured(replace(capture, traces=(older,)), 200).timeline.stall == pytest.approx(truth, rel=0.1)


def test_a_cgroup_that_goes_midway_is_judged_by_what_was_read():
    capture, _ = kernel.run(kernel.always(), 200)
    usage_us = capture.traces[0].cpu_usage_us
    cut = replace(capture.traces[0], cpu_usage_us=usage_us[:400] + [None] * (len(usage_us) - 400))
    assert measured(replace(capture, traces=(cut,)), 200).timeline.stall == pytest.approx(0.8, abs=0.03)


def test_a_sampler_that_runs_only_during_stalls_does_not_lengthen_them():
    capture, truth = kernel.run(kernel.always(), 1000, cpus=2)
    kept = [index for index, at_us in enumerate(capture.offsets_us) if not 31_000 < at_us % 100_000 < 81_000]
    offsets_us, *counters = ([each[i] for i in kept] for each in (capture.offsets_us, *astuple(capture.traces[0])[1:]))
    result = measured(Capture(offsets_us, (Trace(1, *counters),)), 1000, cpu_count=2)
    assert (result.timeline.stall, result.replay.demand.cores) == (pytest.approx(truth, abs=0.02), 2)


def test_samples_too_far_apart_give_no_forecast():
    with pytest.raises(UnusableCaptureError, match="50ms apart"):
        measured(kernel.run(kernel.always(), 200, every_us=50_000)[0], 200)


_COUNTER = st.lists(st.sampled_from([None, 0, 1, 5000, 20_000, 90_000, -5000]), min_size=1, max_size=12)


@settings(max_examples=40)
@given(st.lists(st.sampled_from([0, 1, 5000, 5000, 20_000]), max_size=5), st.tuples(*[_COUNTER] * 6))
def test_any_counters_give_a_table_or_a_refusal(steps_us, patterns):
    def counter(pattern, count=150):
        total, values = 0, []
        for index in range(count if pattern else 0):
            step = pattern[index % len(pattern)]
            total += step or 0
            values.append(None if step is None else total)
        return values

    capture = Capture(counter(steps_us), (Trace(1, *map(counter, patterns)),))
    try:
        result = measured(capture, 200)
    except UnusableCaptureError:
        return
    assert 0 <= result.replay.forecast(300).stall_share <= 1
