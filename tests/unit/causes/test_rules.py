"""Kernels, settings and field reports that the lab's node does not have, as written frames."""

import pytest

from cgwatch.model.sample import UNLIMITED, DeviceIo
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

MI = 1 << 20
QUIET = {
    **dict.fromkeys(("io_pressure_full_us", "file_refaults", "anon_refaults", "pids_refusals"), 0),
    **dict.fromkeys(("memory_max_local_events", "memory_high_local_events"), 0),
    "io": (),
    "pids_current": 5,
    "pids_max": UNLIMITED,
}


def node(memory=(None, 20 * MI), **values):
    scenario = Scenario()
    scenario.add(pod("web", container(memory=memory)))
    scenario.set("web", **QUIET | values)
    scenario.set("web", None, **QUIET)
    scenario.tick()
    return scenario


def reads(total_bytes):
    return (DeviceIo("8:0", total_bytes, 0, total_bytes // 16384, 0),)


def run(scenario, seconds, step_s=1, read_bytes=0, **rates):
    for _ in range(seconds // step_s):
        scenario.count("web", **{name: round(rate * step_s) for name, rate in rates.items()})
        if read_bytes:
            scenario.set("web", io=reads(round(read_bytes * scenario.frame.monotonic_s)))
        scenario.tick(step_s=step_s)
    return {finding.reason: finding for finding in scenario.report.findings}


def thrashing(memory_share, io_share, step_s=1):
    scenario = node(memory_anon_bytes=14 * MI, memory_current_bytes=20 * MI, io=reads(835 * 4096 * 1000))
    pressure = {"memory_pressure_full_us": memory_share * 1e6, "io_pressure_full_us": io_share * 1e6}
    run(scenario, 90, step_s, 835 * 4096, file_refaults=835, memory_max_local_events=200, **pressure)
    return scenario


@pytest.mark.parametrize("step_s", [1, 10])
@pytest.mark.parametrize("memory_share", [0.6, 0], ids=["both pressures", "I/O pressure alone"])
def test_thrashing_is_one_memory_stall_whichever_file_shows_it(memory_share, step_s):
    report = thrashing(memory_share, 0.6, step_s).report
    (finding,) = report.findings
    assert (finding.reason, finding.cause, finding.severity) == ("MemoryStalled", "cache-thrash", "critical")
    assert finding.evidence["limit_bytes"] == 20 * MI
    assert finding.evidence["stall_share"] == pytest.approx(0.6, abs=0.03)
    stalled_s = report.containers[0].stalled_s
    assert stalled_s["memory"] + stalled_s["io"] == pytest.approx(0.6 * 90, rel=0.05)
    assert stalled_s["io"] <= 0.6 * step_s


@pytest.mark.parametrize(
    ("memory_share", "queued_share", "is_warning"), [(0.07, 0, False), (0.07, 0.6, True), (0.03, 0.9, False)]
)
def test_a_queue_for_the_cpu_lowers_the_threshold_by_half_at_most(memory_share, queued_share, is_warning):
    scenario = node(memory_anon_bytes=14 * MI, memory_current_bytes=20 * MI, io=reads(835 * 4096 * 1000))
    rates = {"io_pressure_full_us": memory_share * 1e6, "cpu_pressure_full_us": queued_share * 1e6, "cpu_usage_us": 5e4}
    findings = run(scenario, 90, 1, 835 * 4096, file_refaults=835, memory_max_local_events=200, **rates)
    assert ("MemoryStalled" in findings) == is_warning
    if is_warning:
        assert "queued for a CPU 60% of the time" in findings["MemoryStalled"].message


def test_a_stall_closes_once_it_has_ended():
    assert thrashing(0.6, 0.6).tick(70).findings == ()


def test_a_wait_of_a_few_seconds_is_no_finding():
    scenario = node(memory_current_bytes=20 * MI)
    scenario.tick(60)
    run(scenario, 6, file_refaults=835, memory_max_local_events=200, memory_pressure_full_us=9e5)
    scenario.tick(60)
    assert scenario.changes == []


def test_the_kubelets_memory_high_is_named_with_its_value():
    high_bytes = int(500 * MI + 0.9 * 524 * MI) // 4096 * 4096
    held = dict.fromkeys(("memory_anon_bytes", "memory_current_bytes"), high_bytes + 9 * MI)
    scenario = node((500 * MI, 1024 * MI), memory_high_bytes=high_bytes, **held)
    finding = run(scenario, 60, memory_high_local_events=90, memory_pressure_full_us=861_000)["MemoryStalled"]
    assert (finding.cause, finding.evidence["set_by"]) == ("memory-high", "kubelet")
    assert "86%" in finding.message
    assert "971.6Mi" in finding.message
    assert "--limits=memory=1536Mi" in finding.fix.command


def test_without_refault_counts_a_wait_is_not_checked_and_no_finding():
    scenario = node(file_refaults=None, anon_refaults=None, io=None)
    assert run(scenario, 60, memory_pressure_full_us=6e5) == {}
    assert [each.why for each in scenario.report.skipped if "refault counts" in each.why]


def test_explain_mentions_pressure_that_no_traffic_accounts_for(cgwatch, tmp_path):
    scenario = node()
    assert run(scenario, 60, io_pressure_full_us=1e6) == {}
    assert "network filesystem" in cgwatch("explain", "web", "--from", scenario.save(tmp_path / "node.cgw")).out


def test_explain_says_which_wait_the_kernel_does_not_show(cgwatch, tmp_path):
    scenario = node(io_pressure_full_us=None)
    scenario.tick(10)
    assert "wait for disk is unknown" in cgwatch("explain", "web", "--from", scenario.save(tmp_path / "node.cgw")).out


@pytest.mark.parametrize(
    ("own_max", "pod_max", "cause"), [(9830, 65535, "container-limit"), (UNLIMITED, 9830, "pod-limit")]
)
def test_a_refusal_that_an_older_kernel_counts_at_the_fork_names_the_limit(own_max, pod_max, cause):
    scenario = node(pids_current=9830, pids_max=own_max)
    scenario.set("web", None, pids_current=9831, pids_max=pod_max)
    finding = run(scenario, 20, pids_refusals=5)["PidsExhausted"]
    assert (finding.cause, finding.severity, finding.evidence["limit_tasks"]) == (cause, "critical", 9830)
    scenario.set("web", pids_current=10)
    scenario.set("web", None, pids_current=11)
    assert scenario.tick(100).findings == ()


def test_refusals_from_before_the_agent_looked_are_no_finding():
    assert run(node(pids_max=100, pids_refusals=40), 20, cpu_usage_us=1000) == {}
