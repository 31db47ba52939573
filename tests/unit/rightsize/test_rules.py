"""The rules, on histories that are written window by window."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from cgwatch.api.rightsize import Values
from cgwatch.app.rightsize_rows import SizingOptions, rows_of
from cgwatch.kube.manifests import runtime_of
from cgwatch.model.long_history import DAY_S, Grid, Runtime, Window, WorkloadHistory
from cgwatch.model.pod import Container, Pod, Resources, Workload
from cgwatch.recommend.policy import MIB
from cgwatch.recommend.workloads import History
from cgwatch.rules.expected import qos_class
from cgwatch.rules.resize import pod_after

GRID = Grid.over(0, 7 * DAY_S, 30)
USUAL = Resources(250, 1000, 256 * MIB, 384 * MIB)
LARGE = Resources(2000, 4000, 2048 * MIB, 4096 * MIB)
GUARANTEED = Resources(1500, 1500, 2048 * MIB, 2048 * MIB)
NO_ADVICE = Values()


def share(of_time):
    return of_time * GRID.window_s


def workload(spec=USUAL, ages=range(GRID.window_count), runtime=None, pod_level=None, **fields):
    """Each field of a window is a value, or a function of the window's age."""
    pod = Pod("uid", "shop", "web-1", (Container("app", spec=spec),), spec=pod_level)
    history = WorkloadHistory(Workload("Deployment", "web"), pod, 2)
    add_replica(history, "web-1", ages, **{"resources": spec} | fields)
    history.containers["app"].runtime = runtime or Runtime()
    return history


def add_replica(history, name, ages, **fields):
    calm = {"observed_s": GRID.window_s, "cpu_busy_cores": 0.2, "cpu_throttled_periods_s": 0, "oom_kills": 0}
    for age in ages:
        values = calm | {"memory_peak_bytes": 220 * MIB} | {k: v(age) if callable(v) else v for k, v in fields.items()}
        values.setdefault("memory_floor_bytes", values["memory_peak_bytes"])
        values.setdefault("memory_high_water_bytes", values["memory_peak_bytes"])
        values |= dict.fromkeys(("cpu_observed_s", "memory_observed_s"), values["observed_s"])
        history.replica(name, "app").windows[age] = Window(age, **values)


def row(history, **policy):
    (only,) = rows_of(History(GRID, [history]), SizingOptions(**policy))
    return only


def throttled(spec, periods=0.5, stall=0.4, **fields):
    counters = {"cpu_throttled_periods_s": share(periods), "cpu_stalled_s": stall and share(stall)}
    return workload(spec, **{"cpu_busy_cores": periods * spec.cpu_limit_millicores / 1000} | counters | fields)


def test_small_differences_are_not_worth_a_rollout():
    assert (row(workload()).advised, row(workload()).reason) == (NO_ADVICE, "well sized")


def test_what_is_freed_counts_every_replica():
    assert astuple(row(workload(LARGE)).freed) == (2 * 1.0, 2 * 1024 * MIB)


def test_a_quiet_weekend_does_not_size_the_week():
    assert row(workload(LARGE, cpu_busy_cores=lambda age: 0.1 if age < 8 else 0.8)).advised.cpu_request_cores >= 0.8


def test_a_rise_since_yesterday_does():
    assert row(workload(LARGE, cpu_busy_cores=lambda age: 0.8 if age < 4 else 0.1)).advised.cpu_request_cores >= 0.8


def test_the_start_up_of_a_brief_replica_does_not_size_the_request():
    history = workload()
    add_replica(history, "web-2", [0], resources=USUAL, observed_s=300, cpu_busy_cores=0.9)
    assert row(history).advised == NO_ADVICE


@pytest.mark.parametrize(
    "seen", [{"stall": 0.4}, {"stall": None}, {"stall": None, "cpu_throttled_s": share(0.4)}], ids=str
)
def test_one_throttled_thread_gets_a_core_whichever_series_tell_of_it(seen):
    assert (
        row(
            throttled(replace(USUAL, cpu_request_millicores=100, cpu_limit_millicores=200), **seen)
        ).advised.cpu_limit_cores
        == 1
    )


def test_a_looser_target_gives_a_lower_limit():
    history = throttled(replace(USUAL, cpu_request_millicores=100, cpu_limit_millicores=200))
    assert row(history, target_share=0.25).advised.cpu_limit_cores == 0.55


def test_a_throttled_request_is_not_lowered_though_its_use_is_low():
    advised = row(throttled(replace(USUAL, cpu_request_millicores=900), periods=0.1, stall=0.05)).advised
    assert advised.cpu_request_cores is None
    assert advised.cpu_limit_cores == 2


def test_bursts_far_above_the_limit_call_for_fewer_threads():
    found = row(throttled(USUAL, periods=0.1, stall=0.095))
    assert found.advised.cpu_limit_cores is None
    assert "it runs on 20 CPUs at once: cut its threads to 1" in found.reason


def test_limits_go_on_request_but_not_from_a_guaranteed_pod():
    assert row(workload(), remove_cpu_limits=True).advised == Values(cpu_limit_cores="max")
    assert row(workload(GUARANTEED), remove_cpu_limits=True).advised.cpu_limit_cores == 1


def test_waiting_for_a_cpu_raises_the_request_and_not_the_limit():
    assert row(workload(cpu_stalled_s=share(0.3))).advised == Values(cpu_request_cores=0.38)


def test_unknown_throttling_is_no_all_clear():
    assert row(workload(cpu_throttled_periods_s=None)).reason == "fits its use; throttling unknown"


@pytest.mark.parametrize(
    ("fields", "cores"),
    [
        ({}, 1),
        ({"cpu_busy_cores": 0.001}, 0.1),
        ({"cpu_throttled_periods_s": None}, None),
        ({"cpu_throttled_periods_s": share(0.01)}, None),
        ({"runtime": Runtime(pool_size=4)}, None),
    ],
    ids=str,
)
def test_a_guaranteed_limit_comes_down_only_as_far_as_is_known_to_be_harmless(fields, cores):
    advised = row(workload(GUARANTEED, **fields)).needed
    assert (advised.cpu_request_cores, advised.cpu_limit_cores) == (cores, cores)


def test_whole_cores_of_a_guaranteed_pod_stay_whole():
    spec = replace(GUARANTEED, cpu_request_millicores=1000, cpu_limit_millicores=1000)
    assert row(throttled(spec, stall=0.15)).advised.cpu_limit_cores == 2


def test_a_kill_raises_the_limit_and_lowers_nothing_though_no_sample_saw_the_peak():
    advised = row(workload(LARGE, oom_kills=lambda age: int(age == 20))).advised
    assert (advised.memory_request_bytes, advised.memory_limit_bytes) == (None, 8192 * MIB)  # twice the rise


def test_a_kill_under_an_earlier_limit_neither_raises_it_again_nor_lets_it_fall():
    history = workload(replace(USUAL, memory_limit_bytes=1024 * MIB), ages=range(10))
    add_replica(history, "web-0", range(10, 28), resources=USUAL, oom_kills=1)
    assert (row(history).advised, row(history).harmed) == (NO_ADVICE, False)


def test_a_kill_without_a_limit_raises_the_request_and_adds_no_limit():
    history = workload(Resources(250, None, 128 * MIB, None), oom_kills=lambda age: int(age == 3))
    assert row(history).advised == Values(memory_request_bytes=288 * MIB)


def test_thrashing_raises_the_limit():
    assert row(workload(memory_stalled_s=share(0.2))).advised == Values(memory_limit_bytes=576 * MIB)


@pytest.mark.parametrize(
    ("runtime", "limit"),
    [(Runtime(heap_bytes=2048 * MIB), 2688 * MIB), (Runtime(heap_bytes=4000 * MIB), None), (Runtime(None, True), None)],
)
def test_the_limit_leaves_room_for_the_heap(runtime, limit):
    assert row(workload(LARGE, runtime=runtime)).advised.memory_limit_bytes == limit


@pytest.mark.parametrize(
    ("container", "runtime"),
    [
        ({"env": [{"name": "JAVA_OPTS", "value": "-Xms1g -Xmx2G"}]}, Runtime(2 << 30, True)),
        ({"args": ["-XX:MaxRAMPercentage=75"]}, Runtime(None, True)),
        ({"command": ["node", "--max_old_space_size=512"]}, Runtime(512 * MIB)),
        (
            {"env": [{"name": "GOMEMLIMIT", "value": "900MiB"}, {"name": "GOMAXPROCS", "value": "4"}]},
            Runtime(900 * MIB, True, 4),
        ),
        ({"env": [{"name": "GOMEMLIMIT", "valueFrom": {}}]}, Runtime(None, True)),
        ({"command": ["gunicorn", "--workers", "8"]}, Runtime(pool_size=8)),
        ({"image": "eclipse-temurin:21-jre"}, Runtime(None, True)),
        ({}, Runtime()),
    ],
)
def test_heaps_and_pools_are_read_from_the_manifest(container, runtime):
    assert runtime_of(container, Runtime()) == runtime


@pytest.mark.parametrize(
    ("mebibytes", "cores", "is_leak"),
    [
        pytest.param(lambda t: 100 + 7 * t + 5 * (t % 3), None, True, id="steady, with noise"),
        pytest.param(lambda t: 100 + 20 * (t % 10), None, True, id="reset by restarts"),
        pytest.param(lambda t: 100 + 40 * t**0.5, None, False, id="a cache that warms up"),
        pytest.param(lambda t: min(100 + 20 * t, 300), None, False, id="levels off"),
        pytest.param(lambda t: 100 if t < 14 else 300, None, False, id="one step"),
        pytest.param(lambda t: 200 + 30 * (t % 4), None, False, id="a daily cycle"),
        pytest.param(lambda t: 100 + 7 * t, lambda t: 0.1 + 0.007 * t, False, id="grows with its load"),
        pytest.param(lambda t: 100 + 14 * t if t < 14 else 100, None, False, id="mended"),
    ],
)
def test_a_leak_is_told_from_a_need(mebibytes, cores, is_leak):
    history = workload(
        memory_peak_bytes=lambda age: mebibytes(27 - age) * MIB,
        cpu_busy_cores=lambda age: cores(27 - age) if cores else 0.2,
    )
    assert ("leak" in row(history).reason) == is_leak


@pytest.mark.parametrize(
    ("ages", "reason"),
    [((), "no history"), (range(3), "too little history: 18h of 1d"), (range(8, 28), "no history of the last 2d")],
)
def test_too_little_history_gives_no_advice(ages, reason):
    history = workload(LARGE)
    history.containers.clear()
    add_replica(history, "web-1", ages, resources=LARGE)
    assert (row(history).advised, row(history).reason) == (NO_ADVICE, reason)


def test_throttling_raises_the_limit_and_leaves_the_request_that_an_hpa_scales_on():
    history = throttled(USUAL, stall=0.2)
    history.autoscalers["cpu"] = "HPA"
    assert row(history).advised == Values(cpu_limit_cores=1.7)


def test_pod_level_values_rise_to_fit():
    history = workload(oom_kills=1, pod_level=Resources(250, 1000, 256 * MIB, 384 * MIB))
    assert pod_after(history.pod, row(history).action.edits).spec.memory_limit_bytes == 576 * MIB


def pairs(*amounts):
    """A valid request and limit."""
    return st.sampled_from([(None, None), *((a, b) for a in amounts for b in (None, *amounts) if not b or a <= b)])


@settings(max_examples=300)
@given(
    pairs(10, 200, 1000, 4000),
    pairs(32 * MIB, 500_000_000, 4096 * MIB),
    st.floats(0, 1),
    st.floats(0.01, 1),
    st.sampled_from([0, 0.005, 0.3, 0.99]),
    st.booleans(),
)
def test_any_advice_is_valid_and_bounded_lowers_nothing_harmed_and_comes_to_rest(
    cpu, memory, busy, full, stall, killed
):
    spec = Resources(*cpu, *memory)
    fields = {
        "resources": spec,
        "cpu_busy_cores": busy * (cpu[1] or 4000) / 1000,
        "cpu_stalled_s": share(stall),
        "cpu_throttled_periods_s": share(stall if cpu[1] else 0),
        "memory_peak_bytes": full * (memory[1] or 4096 * MIB),
        "oom_kills": int(killed),
    }
    history = workload(spec, **fields)
    first = row(history)
    pod = pod_after(history.pod, first.action.edits if first.action else ())
    new = pod.containers[0].spec
    assert (new.cpu_request_millicores or 0) <= (new.cpu_limit_millicores or 1e9)
    assert (new.memory_request_bytes or 0) <= (new.memory_limit_bytes or 1e99)
    assert qos_class(pod) == qos_class(history.pod).replace("BestEffort", "Burstable")
    for index in [0, 1] * (stall > 0.1) + [2, 3] * killed:
        unset = 1e99 if index % 2 else 0
        assert (astuple(new)[index] or unset) >= (astuple(spec)[index] or unset)
    for old_value, new_value in zip(astuple(spec), astuple(new), strict=True):
        assert (new_value or 0) >= (old_value or 0) / 2
    for _ in range(12):
        again = row(replace(history, pod=pod))
        pod = pod_after(pod, again.action.edits if again.action else ())
    assert again.advised == NO_ADVICE


def test_a_stall_under_a_pod_level_limit_is_not_put_down_to_the_request():
    spec = replace(USUAL, cpu_limit_millicores=None)
    found = row(workload(spec, cpu_stalled_s=share(0.3), pod_level=Resources(250, 300)))
    assert (found.advised, found.harmed) == (NO_ADVICE, True)
    assert "the pod's own CPU limit" in found.reason


@pytest.mark.parametrize(
    ("ages", "limit"), [pytest.param(range(5), None, id="a day"), pytest.param(range(28), 512 * MIB, id="a week")]
)
def test_memory_that_is_still_growing_keeps_room_though_it_is_not_known_for_a_leak(ages, limit):
    def load(age):
        return 4 - 3 * age / (len(ages) - 1)

    use = {"memory_peak_bytes": lambda age: load(age) * 100 * MIB, "cpu_busy_cores": load}
    found = row(workload(LARGE, ages, **use))
    assert found.needed.memory_limit_bytes == limit
    assert "still growing" in found.reason


def test_a_few_throttled_periods_on_a_busy_node_do_not_take_the_limit_off():
    history = throttled(USUAL, periods=0.02, stall=0.3, cpu_throttled_s=share(0.002), cpu_busy_cores=0.2)
    assert row(history).advised == Values(cpu_request_cores=0.38)


def test_demand_is_not_guessed_from_a_stall_that_has_been_cured():
    history = workload(ages=range(8))
    held = {"cpu_throttled_periods_s": share(1), "cpu_stalled_s": share(0.8)}
    add_replica(history, "web-0", range(8, 28), resources=Resources(100, 200), **held)
    assert (row(history).advised, row(history).harmed) == (NO_ADVICE, False)


def test_a_gap_does_not_hide_a_leak():
    history = workload(LARGE, [0, 1, 3, 4, 5], memory_peak_bytes=lambda age: (80 - 9 * age) * MIB)
    assert "leak" in row(history).reason


def test_waiting_beside_a_few_throttled_periods_is_not_taken_for_a_large_burst():
    assert row(throttled(USUAL, periods=0.03, stall=0.05)).advised.cpu_limit_cores == 1.5


def test_a_rescue_counts_as_harm_until_the_template_has_more():
    rescued = {"resources": replace(USUAL, memory_limit_bytes=768 * MIB), "memory_rescued_from_bytes": 384 * MIB}
    found = row(workload(memory_peak_bytes=600 * MIB, **rescued))
    assert (found.harmed, "rescued from an OOM kill" in found.reason) == (True, True)
    assert found.advised.memory_limit_bytes > 600 * MIB
    assert not row(workload(replace(USUAL, memory_limit_bytes=704 * MIB), **rescued)).harmed


def test_a_cpu_limit_under_which_a_start_was_rescued_is_not_cut():
    assert row(workload(GUARANTEED, cpu_busy_cores=0.01)).advised.cpu_limit_cores
    found = row(workload(GUARANTEED, cpu_busy_cores=0.01, cpu_rescued_from_millicores=1500))
    assert (found.harmed, found.advised.cpu_limit_cores) == (True, None)
