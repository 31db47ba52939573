"""When a stall is a finding, and how severe."""

import time

import pytest

from cgwatch.config.schema import AllSettings
from cgwatch.model.frame import Inspect
from cgwatch.topics.cpu import CHECKS
from cgwatch.topics.cpu.settings import CpuSettings
from tools.support.loads import diagnosis, history, inspected, node_with, run, saturate, spin, was_alarmed
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

APP = container(cpu=(100, 200))


def stall(scenario, ticks, share):
    """One spike a second."""
    times = dict.fromkeys(("throttled_us", "throttled_local_us", "cpu_pressure_full_us"), share)
    run(scenario, ticks, cpu_usage_us=0.08, nr_periods=6, nr_throttled=3, **times)


def test_a_ten_second_look_is_enough():
    scenario = node_with()
    spin(scenario, 10)
    assert history(scenario) == [("opened", "critical", "limit-too-low")]


@pytest.mark.parametrize("offset_s", [0, 1])
def test_under_a_running_agent_a_grave_stall_opens_in_10_s_warns_in_30_and_closes_with_its_cause(offset_s):
    scenario = node_with(watched_s=100 + offset_s)
    spin(scenario, 10)
    assert history(scenario) == [("opened", "info", "limit-too-low")]
    assert scenario.report.findings[0].evidence["stall_share"] == pytest.approx(0.8, abs=0.1)
    spin(scenario, 18)
    assert history(scenario)[1:] == [("changed", "critical", "limit-too-low")]
    spin(scenario, 30)
    scenario.tick(45)
    assert history(scenario)[2:] == [("changed", "warning", "limit-too-low"), ("closed", "warning", "limit-too-low")]


@pytest.mark.parametrize(("watched_s", "blip_s"), [(2, 4), (0, 3), (100, 1), (100, 16)])
def test_a_blip_never_warns(watched_s, blip_s):
    scenario = node_with(watched_s=watched_s)
    spin(scenario, blip_s)
    scenario.tick(120)
    assert not was_alarmed(scenario)
    assert scenario.reasons() == []


def test_a_blip_that_fills_the_start_of_a_look_is_no_warning_at_its_end():
    scenario = node_with()
    spin(scenario, 7)
    assert [finding.severity for finding in scenario.tick(3).findings] == ["info"]


def test_an_exporter_throttled_in_half_its_periods_is_one_minor_finding():
    scenario = node_with(pod("web", container(cpu=(70, 80))), watched_s=60)
    for _ in range(10):
        times = dict.fromkeys(("throttled_us", "throttled_local_us", "cpu_pressure_full_us"), 0.45)
        run(scenario, 1, cpu_usage_us=0.05, nr_periods=10, nr_throttled=5, **times)
        scenario.tick(59)
    assert history(scenario) == [("opened", "info", "spikes")]
    assert scenario.report.findings[0].evidence["throttled_periods_ratio"] == 0.5


def test_being_throttled_in_every_period_is_nothing_if_no_time_is_lost():
    scenario = node_with(pod("web", container(cpu=(100, 1000))))
    run(scenario, 40, cpu_usage_us=1, nr_periods=10, nr_throttled=10, throttled_us=0.005, throttled_local_us=0.005)
    assert history(scenario) == []
    assert "throttled in 100% of its periods, too briefly to matter" in diagnosis(scenario).message


def test_a_stall_that_hovers_at_the_threshold_does_not_flap():
    scenario = node_with()
    for share in (0.12, 0.08, 0.12, 0.07):
        stall(scenario, 40, share)
    assert history(scenario) == [("opened", "warning", "spikes")]
    stall(scenario, 40, 0.04)
    assert history(scenario)[1:] == [("changed", "info", "spikes")]


def test_thresholds_are_settings():
    scenario = node_with(settings=AllSettings(cpu=CpuSettings(warning_percent=30, critical_percent=90)))
    stall(scenario, 40, 0.2)
    assert not was_alarmed(scenario)
    spin(scenario, 40)
    assert scenario.report.findings[0].severity == "warning"


@pytest.mark.parametrize("values", [{"window_s": 5}, {"warning_percent": 0}, {"warning_percent": 60}])
def test_senseless_thresholds_are_refused(values):
    with pytest.raises(ValueError, match="must"):
        CpuSettings(**values)


def _init_container():
    result = pod("web", APP)
    result["spec"] |= {"initContainers": result["spec"]["containers"], "containers": [{"name": "main"}]}
    result["status"]["initContainerStatuses"] = result["status"].pop("containerStatuses")
    return result


def _workflow_step():
    result = pod("web", APP, ownerReferences=[{"kind": "Workflow", "name": "build", "controller": True}])
    result["spec"]["restartPolicy"] = "Never"
    return result


@pytest.mark.parametrize(
    ("make", "excuse"),
    [
        (lambda: pod("web", APP, deletionTimestamp="2026-01-01T00:00:00Z"), "the pod is terminating"),
        (lambda: pod("web", APP, ownerReferences=[{"kind": "Job", "name": "j", "controller": True}]), "it runs to"),
        (_workflow_step, "it runs to completion"),
        (_init_container, "it is an init container"),
        (lambda: pod("web", container(cpu=(100, 200), started=False)), "it is starting"),
        (lambda: pod("web", container(cpu=(100, 200), ready=False), started_wall_s=time.time()), "it is starting"),
    ],
)
def test_a_container_that_serves_nobody_is_only_info(make, excuse):
    scenario = node_with(make())
    spin(scenario, 120)
    assert history(scenario) == [("opened", "info", "limit-too-low")]
    assert f"Only info, since {excuse}" in scenario.report.findings[0].message


@pytest.mark.parametrize(("busy_s", "alarms"), [(60, False), (100, True)])
def test_a_stall_counts_only_if_it_outlasts_start_up(busy_s, alarms):
    scenario = node_with(pod("web", APP, started_wall_s=time.time()))
    spin(scenario, busy_s)
    scenario.tick(40)
    assert was_alarmed(scenario) == alarms


@pytest.mark.parametrize(("watched_s", "alarms"), [(0, True), (100, False)])
def test_a_cgroup_without_a_pod_is_starting_if_we_saw_it_appear(watched_s, alarms):
    scenario = Scenario(CHECKS)
    scenario.frame.pod_feed = None
    if watched_s:
        scenario.tick(watched_s)
    scenario.add(pod("web", APP))
    scenario.frame.pods.clear()
    scenario.tick()
    spin(scenario, 40)
    assert was_alarmed(scenario) == alarms
    assert scenario.report.findings[0].subject.cgroup.startswith("/kubepods/burstable/pod")


def test_raising_the_limit_closes_it():
    scenario = node_with()
    spin(scenario, 30)
    scenario.add(pod("web", container(cpu=(100, 2000))))
    run(scenario, 20, cpu_usage_us=0.5, nr_periods=10)
    assert [kind for kind, *_ in history(scenario)] == ["opened", "closed"]


def test_a_plain_copy_is_undecided_whatever_its_totals():
    scenario = Scenario(CHECKS)
    scenario.add(pod("web", APP))
    saturate(scenario, seconds=1000)
    scenario.frame.still = True
    report = scenario.tick()
    assert (report.findings, report.containers[0].stalled_s, diagnosis(scenario).stall_share) == ((), {}, None)
    assert "needs two samples" in report.skipped[0].why


@pytest.mark.parametrize(("cpus", "asks_again"), [(1, False), (4, True)])
def test_an_inspection_lasts_until_the_container_outgrows_it(cpus, asks_again):
    scenario, wants = node_with(), []
    inspected(scenario, {"cpu_cores": 0.2})
    for _ in range(120):
        spin(scenario, 1, cpus=cpus)
        wants += scenario.wants
    assert (Inspect(scenario.cgroup_id("web")) in wants) == asks_again


@pytest.mark.parametrize(("pod_count", "every_s"), [(1, 60), (100, 100)])
def test_on_a_node_full_of_stalls_inspections_take_turns(pod_count, every_s):
    names = [f"web-{number}" for number in range(pod_count)]
    scenario, asked_s = node_with(*(pod(name, APP) for name in names)), []
    for second in range(230):
        for name in names:
            saturate(scenario, name, cpus=4)
        scenario.tick()
        if Inspect(scenario.cgroup_id(names[0])) in scenario.wants:
            asked_s.append(second)
            inspected(scenario, {"cpu_cores": 0.2}, name=names[0])
    assert every_s <= asked_s[-1] - asked_s[-2] <= every_s + 11  # a settled finding is judged every 10 s


def test_only_suspects_are_inspected():
    scenario = node_with()
    for _ in range(10):
        run(scenario, 1, cpu_usage_us=0.1, nr_periods=10, cpu_pressure_full_us=0.01)
        assert scenario.wants == []
    wants = []
    for _ in range(3):
        spin(scenario, 1)
        wants += scenario.wants
    assert Inspect(scenario.cgroup_id("web")) in wants
