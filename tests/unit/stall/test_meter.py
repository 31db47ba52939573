import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgwatch.model.cgroup import Cgroup
from cgwatch.model.sample import Sample
from cgwatch.topics.shared.cpu_window import CpuMeter
from tools.support.loads import count, diagnosis, node_with, run, saturate, spin, step, view
from tools.support.pods import container, pod, resources


def near(value, within=0.011):
    return pytest.approx(value, abs=within)


def forget(scenario, *fields, name="web", containers=("app", None)):
    for each in containers:
        scenario.set(name, each, **dict.fromkeys(fields))


@pytest.mark.parametrize(("limit", "cpus", "stall"), [(0.2, 1, 0.8), (1, 2, 0.475), (0.5, 2, 0.725), (2, 4, 0.475)])
def test_time_summed_over_cpus_and_levels_becomes_wall_time(limit, cpus, stall):
    """Of several CPUs the last runs on for half a slice: 2.5 ms of each period."""
    scenario = node_with(pod("web", container(cpu=(100, int(limit * 1000)))))
    spin(scenario, 10, limit=limit, cpus=cpus)
    window = diagnosis(scenario).window
    assert (window.stall_share, window.parallelism, window.use_cores) == (near(stall), near(cpus), near(limit))
    assert scenario.report.containers[0].stalled_s["cpu"] == pytest.approx(10 * stall)


def test_without_local_time_or_pressure_the_larger_level_counts_and_never_the_sum():
    scenario = node_with()
    forget(scenario, "throttled_local_us", "cpu_pressure_full_us")
    for _ in range(10):
        count(scenario, cpu_usage_us=0.2, nr_periods=10, nr_throttled=10, throttled_us=0.3)
        count(scenario, "web", None, cpu_usage_us=0.2, nr_periods=10, nr_throttled=10, throttled_us=0.78)
        scenario.tick()
    assert (diagnosis(scenario).stall_share, diagnosis(scenario).cause) == (near(0.78), "limit-too-low")


def test_without_local_time_pressure_restores_what_equal_quotas_split():
    scenario = node_with(pod("web", container(cpu=(100, 500))))
    forget(scenario, "throttled_local_us")
    for _ in range(10):
        both = {"cpu_usage_us": 0.5, "nr_periods": 10, "nr_throttled": 10, "cpu_pressure_full_us": 0.75}
        count(scenario, **both, throttled_us=0.75)
        count(scenario, "web", None, **both, throttled_us=0.75)
        scenario.tick()
    window = diagnosis(scenario).window
    assert (window.throttled_share, window.waiting_share, window.parallelism) == (near(0.725), near(0), near(2))


def test_without_local_time_an_idle_sidecar_does_not_inherit_its_pods_stall():
    shared = pod("web", container(), container("logs"), pod_resources=resources(cpu=(None, 200)))
    scenario = node_with(shared)
    forget(scenario, "throttled_local_us", "cpu_pressure_full_us", containers=("app", "logs", None))
    for _ in range(10):
        count(scenario, cpu_usage_us=0.199, nr_periods=10)
        count(scenario, "web", "logs", cpu_usage_us=0.001, nr_periods=1)
        count(scenario, "web", None, cpu_usage_us=0.2, nr_periods=10, nr_throttled=10, throttled_us=0.8)
        scenario.tick()
    assert diagnosis(scenario).stall_share == near(0.8)
    assert diagnosis(scenario, container="logs").stall_share < 0.01


def test_pressure_corrects_parallel_spikes():
    """Two processes, each held for 53 ms a second, in a spike that starts in mid-period."""
    scenario = node_with()
    rates = {"cpu_usage_us": 0.035, "nr_periods": 3, "nr_throttled": 1, "cpu_pressure_full_us": 0.053}
    run(scenario, 10, **rates, throttled_us=0.106, throttled_local_us=0.106)
    assert diagnosis(scenario).stall_share == near(0.053 - 0.0025, 0.002)


def test_pressure_that_reads_low_for_moving_threads_does_not_lower_a_steady_stall():
    scenario = node_with(pod("web", container(cpu=(100, 500))))
    rates = {"cpu_usage_us": 0.5, "nr_periods": 10, "nr_throttled": 10, "cpu_pressure_full_us": 0.29}
    run(scenario, 10, **rates, throttled_us=0.51, throttled_local_us=0.51)
    assert diagnosis(scenario).stall_share == near(0.505)


def test_pressure_that_runs_ahead_of_throttled_time_is_not_contention():
    scenario = node_with()
    for second in range(20):
        held = 0.72 if second % 2 else 0.88
        rates = {"cpu_usage_us": 0.2, "nr_periods": 10, "nr_throttled": 9 if second % 2 else 11}
        run(scenario, 1, **rates, throttled_us=held, throttled_local_us=held, cpu_pressure_full_us=0.8)
    assert diagnosis(scenario).window.waiting_share < 0.005


def test_waiting_on_one_cpu_while_running_on_another_is_no_stall():
    scenario = node_with(pod("web"))
    run(scenario, 10, cpu_usage_us=3.68, cpu_pressure_full_us=0.08)
    assert (diagnosis(scenario).window.waiting_share, diagnosis(scenario).stall_share) == (near(0.08), near(0, 0.001))


def test_the_exact_quota_in_cruns_inner_cgroup_is_the_containers_own():
    scenario = node_with(pod("web", container(cpu=(100, 420))))
    outer = scenario.cgroup_id("web")
    scenario.frame.cgroups.append(Cgroup(99, "/inner/container", "inner", outer))
    for second in range(12):
        held_us, periods = 583_000 * second, 10 * second
        scenario.frame.samples[99] = Sample(
            cpu_quota_us=41_700,
            cpu_period_us=100_000,
            cpu_usage_us=417_000 * second,
            nr_periods=periods,
            nr_throttled=periods,
            throttled_us=held_us,
            throttled_local_us=held_us,
        )
        run(scenario, 1, cpu_usage_us=0.417, nr_periods=10, cpu_pressure_full_us=0.583)
    found = diagnosis(scenario)
    assert (found.stall_share, found.cause, found.limit) == (near(0.583), "limit-too-low", 0.417)


def test_idle_time_counts_as_unstalled_though_the_meter_is_never_called():
    scenario = node_with(watched_s=100)
    spin(scenario, 3)
    scenario.tick(12)
    spin(scenario, 3)
    assert diagnosis(scenario).stall_share == near(0.8 * 6 / 30)
    scenario.tick(31)
    assert (diagnosis(scenario).stall_share, diagnosis(scenario).window.use_cores) == (0, 0)


@pytest.mark.parametrize("step_s", [0.1, 10, 60])
def test_the_stall_does_not_depend_on_how_far_apart_frames_are(step_s):
    scenario = node_with()
    spin(scenario, 100 if step_s < 1 else 5, step_s)
    assert (diagnosis(scenario).stall_share, diagnosis(scenario).severity) == (near(0.8), "critical")


@pytest.mark.parametrize("step_s", [0.1, 1])
def test_its_memory_is_bounded(step_s):
    scenario = node_with()
    spin(scenario, 400, step_s)
    rows = CpuMeter.of(view(scenario)[1]).rows
    assert len(rows) * rows.itemsize < 2000


def test_a_new_quota_starts_a_new_window():
    scenario = node_with()
    spin(scenario, 10)
    scenario.add(pod("web", container(cpu=(100, 500))))
    scenario.tick()
    spin(scenario, 5, limit=0.5)
    assert (diagnosis(scenario).window.span_s, diagnosis(scenario).stall_share) == (5, near(0.5))


def test_a_freeze_keeps_the_total_but_not_the_window():
    scenario = node_with(watched_s=60)
    spin(scenario, 2)
    step(scenario, 40)
    saturate(scenario, seconds=15)
    scenario.tick(20)
    assert scenario.report.containers[0].stalled_s["cpu"] == pytest.approx(0.8 * 17)
    assert diagnosis(scenario).stall_share == 0


@pytest.mark.parametrize("field", ["cpu_usage_us", "nr_periods", "nr_throttled", "throttled_local_us"])
def test_a_counter_that_goes_backwards_costs_one_step_at_most(field):
    scenario = node_with()
    spin(scenario, 10)
    saturate(scenario)
    scenario.set("web", **{field: 0})
    scenario.tick()
    spin(scenario, 10)
    assert (diagnosis(scenario).stall_share, diagnosis(scenario).cause) == (near(0.8, 0.04), "limit-too-low")
    assert 0.8 * 20 - 0.01 <= scenario.report.containers[0].stalled_s["cpu"] <= 0.8 * 21 + 0.2


def test_lifetime_totals_are_no_stall():
    scenario = node_with()
    late = scenario.add(pod("late", container(cpu=(100, 200))))
    saturate(scenario, late["metadata"]["name"], seconds=1000)
    scenario.tick(10)
    assert diagnosis(scenario, "late").stall_share == 0


_FIELDS = ("cpu_usage_us", "nr_periods", "nr_throttled", "throttled_us", "throttled_local_us", "cpu_pressure_full_us")
_VALUES = st.none() | st.sampled_from([0, 1, 10, 1000, 10**6, 10**7, 2**63])
_SAMPLES = st.dictionaries(st.sampled_from(_FIELDS), _VALUES) | st.fixed_dictionaries(
    {
        "cpu_quota_us": st.sampled_from([None, "max", 0, 1000, 400_000]),
        "cpu_period_us": st.sampled_from([None, 0, 1000]),
    }
)


@given(st.lists(st.tuples(_SAMPLES, _SAMPLES, st.sampled_from([0, 0.02, 1, 10, 300])), max_size=12))
def test_no_counters_break_it(steps):
    scenario, total_s = node_with(), 0
    for own, pods, step_s in steps:
        step(scenario, step_s)
        scenario.set("web", **own)
        scenario.set("web", None, **pods)
        scenario.tick()  # asserts that nothing raised
        assert 0 <= (diagnosis(scenario).stall_share or 0) <= 1
        assert scenario.report.containers[0].stalled_s["cpu"] >= total_s
        total_s = scenario.report.containers[0].stalled_s["cpu"]
