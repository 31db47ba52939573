"""Causes that the zoo's machine cannot produce: large nodes, exclusive CPUs, and quotas in odd places."""

import pytest
from msgspec.structs import replace

from cgwatch.model.cgroup import Cgroup
from cgwatch.model.frame import Inspect
from cgwatch.model.host import HostLoad
from cgwatch.model.sample import Sample
from cgwatch.topics.cpu import CHECKS
from tools.support.loads import count, diagnosis, history, inspected, node_with, run, spin, was_alarmed
from tools.support.pods import container, pod, resources
from tools.support.scenario import Scenario

MEMORY = (None, 64 << 20)


def large_node(limit, cpu_count=384):
    scenario = node_with(pod("web", container(cpu=(100, int(limit * 1000)))))
    scenario.set("web", cpuset=f"0-{cpu_count - 1}")
    return scenario


def test_a_native_pool_sized_to_a_large_node():
    scenario = large_node(8)
    inspected(scenario, {"cpu_cores": 8, "busy_threads": 192, "pools": ("openmp",), "privileged": True})
    spin(scenario, 10, limit=8, cpus=192)
    found = diagnosis(scenario)
    assert (found.cause, found.severity, found.advice.summary) == ("too-many-threads", "critical", "OMP_NUM_THREADS=8")
    assert "in the first 4 ms" in found.message
    assert found.fix.command == "kubectl -n default set env deployment/web -c app OMP_NUM_THREADS=8"


@pytest.mark.parametrize(
    ("run_between_sleeps_s", "cause", "advice", "stall"),
    [(0.0003, "limit-too-low", "limit 1", 0.5), (0.04, "too-many-threads", "OMP_NUM_THREADS=1", 0.92)],
)
def test_threads_that_wait_for_the_gil_on_many_cpus_are_no_pool(run_between_sleeps_s, cause, advice, stall):
    scenario = large_node(0.5, 16)
    threads = {"busy_threads": 16, "run_between_sleeps_s": run_between_sleeps_s, "pools": ("openmp",)}
    inspected(scenario, {"cpu_cores": 0.5, "privileged": True, **threads})
    spin(scenario, 10, limit=0.5, cpus=8)
    found = diagnosis(scenario)
    assert (found.cause, found.advice.summary, found.stall_share) == (cause, advice, pytest.approx(stall, abs=0.02))


def test_threads_that_wait_for_the_gil_are_graded_by_the_stall_that_is_reported():
    scenario = large_node(0.7, 16)
    inspected(scenario, {"cpu_cores": 0.7, "busy_threads": 16, "run_between_sleeps_s": 0.0003})
    spin(scenario, 10, limit=0.7, cpus=8)
    found = diagnosis(scenario)
    assert found.window.throttled_share > 0.8
    assert (found.stall_share, found.severity) == (pytest.approx(0.3, abs=0.02), "warning")


def test_workers_sized_to_a_large_node():
    scenario = large_node(1, 64)
    worker = {"cpu_cores": 1 / 129, "role": "worker", "parent_pid": 10, "server": "gunicorn"}
    master = {"cpu_cores": 0, "busy_threads": 0, "server": "gunicorn", "sizing": {"WEB_CONCURRENCY": "129"}}
    inspected(scenario, master, *[worker] * 129)
    spin(scenario, 10, limit=1, cpus=64)
    assert (diagnosis(scenario).cause, diagnosis(scenario).advice.summary) == ("too-many-workers", "WEB_CONCURRENCY=1")


def test_workers_that_fit_the_limit_share_it_among_their_pools():
    scenario = large_node(8)
    inspected(scenario, *[{"cpu_cores": 2, "busy_threads": 32, "pools": ("openblas",), "privileged": True}] * 4)
    spin(scenario, 10, limit=8, cpus=128)
    assert (diagnosis(scenario).cause, diagnosis(scenario).advice.summary) == ("too-many-threads", "OMP_NUM_THREADS=2")


def test_a_free_threaded_interpreter_is_named():
    scenario = large_node(2)
    inspected(scenario, {"cpu_cores": 2, "busy_threads": 16, "free_threaded": True, "version": "3.14", "pools": ()})
    spin(scenario, 10, limit=2, cpus=16)
    assert diagnosis(scenario).cause == "too-many-threads"
    assert "free-threaded build" in diagnosis(scenario).message


def test_an_option_that_shares_its_variable_gets_no_command_that_would_replace_the_rest():
    scenario = large_node(2)
    inspected(scenario, {"cpu_cores": 2, "busy_threads": 40, "runtime": "jvm"})
    spin(scenario, 10, limit=2, cpus=40)
    fix = diagnosis(scenario).fix
    assert fix.text.startswith("Add -XX:ActiveProcessorCount=2 to JAVA_TOOL_OPTIONS")
    assert fix.command is None


def test_threads_that_only_wake_up_are_not_too_many():
    scenario = node_with()
    inspected(scenario, {"cpu_cores": 0.2, "thread_count": 200, "runtime": "go"})
    spin(scenario, 10, cpus=3)
    assert (diagnosis(scenario).cause, diagnosis(scenario).advice.value) == ("limit-too-low", 1000)


@pytest.mark.parametrize("seen", [[], [{"cpu_cores": 0.01, "runtime": None}]], ids=["hidden", "short-lived"])
def test_parallelism_whose_source_was_not_seen_is_left_undecided(seen):
    scenario = large_node(1)
    inspected(scenario, *seen)
    spin(scenario, 10, limit=1, cpus=8)
    assert history(scenario) == [("opened", "critical", None)]
    assert "may be workers or threads" in diagnosis(scenario).message


def test_a_quota_equal_to_exclusive_cpus_is_redundant():
    scenario = node_with(pod("web", container(cpu=(1000, 1000), memory=MEMORY)))
    scenario.set("web", cpuset="2")
    for second in range(60):
        held = {"nr_throttled": 1, "throttled_us": 0.00036, "throttled_local_us": 0.00036} if second % 9 == 0 else {}
        run(scenario, 1, cpu_usage_us=1, nr_periods=10, **held)
    assert history(scenario) == [("opened", "info", "redundant-quota")]
    fix = scenario.report.findings[0].fix
    assert ("More CPU will not help" in fix.text, fix.command) == (True, None)


def held_by_pod(scenario, pod_cores, names):
    use, held = pod_cores / len(names), 1 - pod_cores / len(names)
    for _ in range(10):
        for name in names:
            count(scenario, "web", name, cpu_usage_us=use, nr_periods=10, throttled_local_us=held)
        rates = {"cpu_usage_us": pod_cores, "nr_periods": 10, "nr_throttled": 10, "throttled_us": held * len(names)}
        count(scenario, "web", None, **rates)
        scenario.tick()


def test_a_pod_level_limit_below_its_containers_limits():
    containers = (container(name, cpu=(50, 400)) for name in ("app", "b"))
    scenario = node_with(pod("web", *containers, pod_resources=resources(cpu=(None, 400))))
    held_by_pod(scenario, 0.4, ["app", "b"])
    found = diagnosis(scenario)
    assert (found.cause, found.window.own_throttled_periods, found.advice.value) == ("pod-limit", 0, 800)


def test_a_pod_cgroup_left_behind_by_a_resize_is_not_cured_by_a_limit():
    scenario = node_with(pod("web", container(cpu=(100, 800))))
    scenario.set("web", None, cpu_quota_us=20_000)
    scenario.tick()
    held_by_pod(scenario, 0.2, ["app"])
    assert (diagnosis(scenario).cause, diagnosis(scenario).advice.summary) == ("pod-limit", "recreate the pod")


def test_an_ordinary_pods_throttling_is_its_containers_even_when_rounding_makes_the_pod_bind():
    scenario = node_with(pod("web", container(cpu=(100, 417))))
    scenario.set("web", cpu_quota_us=42_000)
    scenario.tick()
    held_by_pod(scenario, 0.417, ["app"])
    assert diagnosis(scenario).cause == "limit-too-low"


def test_a_quota_on_an_ancestor_is_named():
    scenario = Scenario(CHECKS)
    scenario.add(pod("web"))
    pods_cgroup, *others = scenario.frame.cgroups
    scenario.frame.cgroups = [Cgroup(99, "/kubepods", "kubepods"), replace(pods_cgroup, parent_id=99), *others]
    for second in range(11):
        periods = {"nr_periods": 10 * second, "nr_throttled": 10 * second}
        scenario.frame.samples[99] = Sample(
            50_000, 100_000, cpu_usage_us=500_000 * second, throttled_us=500_000 * second, **periods
        )
        run(scenario, 1, cpu_usage_us=0.5, throttled_local_us=0.5)
    (finding,) = scenario.report.findings
    assert (finding.evidence["ancestor"], finding.evidence["stall_share"], finding.fix.command) == (
        "/kubepods",
        0.5,
        None,
    )


def test_a_quota_above_what_is_mounted_has_no_cause():
    scenario = node_with(pod("web"))
    run(scenario, 10, cpu_usage_us=0.5, throttled_local_us=0.5, cpu_pressure_full_us=0.5)
    (finding,) = scenario.report.findings
    assert (finding.reason, finding.cause, finding.evidence["level"]) == ("CPUThrottled", None, "unseen")


def crowd(scenario, ticks, **victim):
    for _ in range(ticks):
        scenario.frame.load = HostLoad(busy_s=4 * scenario.frame.monotonic_s, idle_s=0)
        count(scenario, "hog", cpu_usage_us=1.9)
        count(scenario, "pinned", cpu_usage_us=2)
        run(scenario, 1, **{"cpu_usage_us": 0.1} | victim)


@pytest.fixture
def crowded():
    scenario = node_with(pod("web", container(cpu=(100, 2000))), pod("hog"), pod("pinned"))
    for name, cpuset in (("web", "0-1"), ("hog", "0-1"), ("pinned", "2-3")):
        scenario.set(name, cpuset=cpuset)
    return scenario


def test_contention_names_the_neighbours_on_its_cpus_and_advises_a_request(crowded):
    crowd(crowded, 10, cpu_pressure_full_us=0.9)
    (finding,) = crowded.report.findings
    assert (finding.reason, finding.severity) == ("CPUContended", "warning")
    assert finding.evidence["neighbours"] == [{"name": "default/hog/app", "use_cores": 1.9}]
    assert "--requests=cpu=1" in finding.fix.command


def test_a_short_wait_is_told_when_asked_but_is_no_finding(crowded):
    crowd(crowded, 60, cpu_pressure_full_us=0.15)
    assert (history(crowded), diagnosis(crowded).label) == ([], "contended")


def test_a_short_wait_does_not_hide_the_gil():
    scenario = node_with(pod("web", container(cpu=(100, 4000))))
    inspected(scenario, {"cpu_cores": 0.85, "busy_threads": 4})
    run(scenario, 10, cpu_usage_us=0.85, cpu_pressure_full_us=0.15)
    assert scenario.reasons() == ["GILBound"]


@pytest.mark.parametrize(("run_delay", "stall"), [(0.79, 0.8), (0.6, 0.6)])
def test_one_thread_that_is_always_runnable_is_stalled_whenever_it_does_not_run(run_delay, stall):
    scenario = node_with()
    inspected(scenario, {"cpu_cores": 0.2, "run_delay_cores": run_delay})
    run(scenario, 10, cpu_usage_us=0.2, nr_periods=10, nr_throttled=10, throttled_us=0.6, throttled_local_us=0.6)
    assert diagnosis(scenario).stall_share == pytest.approx(stall)


def test_what_the_hypervisor_takes_does_not_pass_for_rest():
    scenario = node_with()
    inspected(scenario, {"cpu_cores": 0.2, "run_delay_cores": 0.6})
    for _ in range(10):
        now_s = scenario.frame.monotonic_s
        scenario.frame.load = HostLoad(busy_s=0.2 * now_s, idle_s=3 * now_s, steal_s=0.8 * now_s)
        run(scenario, 1, cpu_usage_us=0.2, nr_periods=10, nr_throttled=10, throttled_us=0.6, throttled_local_us=0.6)
    assert diagnosis(scenario).stall_share == pytest.approx(0.8)


@pytest.mark.parametrize(("rest_s", "stall"), [(0, 0.9), (6, 0.7)])
def test_a_lucky_second_of_inspection_does_not_set_the_stall_of_a_thread_that_never_rests(crowded, rest_s, stall):
    crowd(crowded, 5, cpu_pressure_full_us=0.6)
    crowd(crowded, rest_s, cpu_usage_us=0)
    crowd(crowded, 15 - rest_s, cpu_pressure_full_us=0.6)
    inspected(crowded, {"cpu_cores": 0.3, "run_delay_cores": 0.7})
    crowd(crowded, 1, cpu_pressure_full_us=0.6)
    assert diagnosis(crowded).stall_share == pytest.approx(stall, abs=0.01)


def test_an_interpreter_that_begins_to_brush_its_limit_is_inspected_before_it_is_reported():
    scenario = node_with(pod("web", container(cpu=(100, 1000))))
    brush = {"cpu_usage_us": 0.99, "nr_periods": 10, "nr_throttled": 9}
    run(scenario, 10, **brush, throttled_us=0.009, throttled_local_us=0.009)
    for _ in range(20):
        run(scenario, 1, **brush, throttled_us=0.012, throttled_local_us=0.012)
        if Inspect(scenario.cgroup_id("web")) in scenario.wants:
            inspected(scenario, {"cpu_cores": 0.99, "busy_threads": 4})
    assert (history(scenario), diagnosis(scenario).window.throttled_share > 0.01) == ([], True)


def test_contention_blames_the_nodes_own_processes_for_what_no_container_used():
    scenario = node_with(pod("web"), pod("small"))
    for _ in range(10):
        scenario.frame.load = HostLoad(busy_s=4 * scenario.frame.monotonic_s, idle_s=0)
        count(scenario, "small", cpu_usage_us=0.2)
        run(scenario, 1, cpu_usage_us=0.1, cpu_pressure_full_us=0.9)
    assert "went to processes outside containers (3700m), default/small/app (200m)." in diagnosis(scenario).message


def test_a_spent_pod_limit_outranks_waiting():
    scenario = node_with(pod("web", container(), container("b"), pod_resources=resources(cpu=(None, 200))))
    for _ in range(10):
        count(scenario, "web", None, cpu_usage_us=0.2, nr_periods=10, nr_throttled=8, throttled_us=0.6)
        run(scenario, 1, cpu_usage_us=0.1, nr_periods=10, throttled_local_us=0.3, cpu_pressure_full_us=0.9)
    assert history(scenario) == [("opened", "warning", "pod-limit")]


@pytest.mark.parametrize("pressure", [0.48, None])
def test_run_delay_stands_in_where_pressure_is_diluted_or_missing(crowded, pressure):
    if pressure is None:
        crowded.set("web", cpu_pressure_full_us=None)
    crowd(crowded, 10, **({"cpu_pressure_full_us": pressure} if pressure else {}))
    assert Inspect(crowded.cgroup_id("web")) in crowded.wants
    inspected(crowded, {"cpu_cores": 0.1, "run_delay_cores": 0.89})
    crowd(crowded, 2, **({"cpu_pressure_full_us": pressure} if pressure else {}))
    (finding,) = crowded.report.findings
    assert (finding.reason, finding.severity) == ("CPUContended", "warning")
    assert finding.evidence["stall_share"] == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("throttled", [True, False])
def test_without_pressure_the_run_delay_of_a_blip_is_no_warning(crowded, throttled):
    crowded.set("web", cpu_pressure_full_us=None)
    held = {"nr_periods": 10, "nr_throttled": 10, "throttled_us": 0.8, "throttled_local_us": 0.8}
    crowd(crowded, 4, cpu_usage_us=0)
    inspected(crowded, {"cpu_cores": 0.1, "run_delay_cores": 0.89})
    crowd(crowded, 3, **(held if throttled else {}))
    crowd(crowded, 10, cpu_usage_us=0)
    assert not was_alarmed(crowded)


def test_waiting_is_not_the_cause_for_one_that_gets_its_whole_limit():
    scenario = node_with()
    rates = {"cpu_usage_us": 0.2, "nr_periods": 10, "nr_throttled": 10, "cpu_pressure_full_us": 0.8}
    run(scenario, 10, **rates, throttled_us=0.3, throttled_local_us=0.3)
    assert history(scenario) == [("opened", "warning", "limit-too-low")]


@pytest.mark.parametrize(
    ("limit", "use", "processes", "reasons"),
    [
        (4000, 1.0, [{"busy_threads": 4}], ["GILBound"]),
        (4000, 0.6, [{"busy_threads": 4}], []),
        (4000, 1.0, [{}, {}], []),
        (4000, 1.0, [{"free_threaded": True}], []),
        (4000, 1.0, [{"runtime": "go"}], []),
        (1000, 1.0, [{"busy_threads": 4}], []),
        (None, 1.0, [{"busy_threads": 4}], []),
    ],
)
def test_gil_bound_is_one_interpreter_flat_at_one_core_under_a_larger_limit(limit, use, processes, reasons):
    scenario = node_with(pod("web", container(cpu=(100, limit))))
    inspected(scenario, *({"cpu_cores": use / len(processes), **each} for each in processes))
    run(scenario, 10, cpu_usage_us=use, nr_periods=10)
    assert [(finding.reason, finding.severity) for finding in scenario.report.findings] == [
        (reason, "info") for reason in reasons
    ]
