"""The kubelet and the runtime under a capped slice."""

import pytest

from cgwatch.model.conditions import CONDITION_TYPES
from cgwatch.model.host import HostLoad, NodeUsage
from cgwatch.model.sample import UNLIMITED, Sample
from tools.support.scenario import Scenario

CPU_CAP = {"cpu_quota_us": 50_000, "cpu_period_us": 100_000}
MEMORY_CAP = {"memory_max_bytes": 512 << 20}
THROTTLED = {"throttled_us": 400_000, "nr_throttled": 10}
WAITING = {"memory_pressure_full_us": 300_000}


def findings(limits, of_slice, of_daemon):
    """The last two are counters' rises a second."""
    scenario = Scenario()
    for second in range(0, 60, 5):
        units = {
            "/system.slice": Sample(**limits, **{name: rate * second for name, rate in of_slice.items()}),
            "/system.slice/containerd.service": Sample(**{name: rate * second for name, rate in of_daemon.items()}),
        }
        scenario.frame.load = HostLoad(second, second, usage=NodeUsage(scenario.frame.monotonic_s, units=units))
        scenario.tick(step_s=5)
    return scenario.report.findings


@pytest.mark.parametrize(
    ("limits", "of_slice", "of_daemon", "cause"),
    [
        (CPU_CAP, THROTTLED, {"throttled_local_us": 400_000}, "throttled"),
        (MEMORY_CAP, {"oom_kills": 1, "oom_local_events": 1}, {"oom_kills": 1}, "oom-killed"),
        (MEMORY_CAP, {"memory_max_local_events": 50}, WAITING, "memory-stalled"),
    ],
)
def test_a_capped_slice_is_a_warning_that_names_it(limits, of_slice, of_daemon, cause):
    (finding,) = findings(limits, of_slice, of_daemon)
    assert (finding.reason, finding.cause, finding.severity) == ("NodeDaemonStarved", cause, "warning")
    assert (finding.evidence["cgroup"], finding.evidence["unit"]) == ("/system.slice", "containerd.service")
    assert ("enforceNodeAllocatable" in finding.fix.text) == (cause != "throttled")


@pytest.mark.parametrize(
    ("limits", "of_slice", "of_daemon"),
    [
        pytest.param(CPU_CAP, THROTTLED, {"throttled_local_us": 1000}, id="another unit is throttled"),
        pytest.param(MEMORY_CAP, {"oom_kills": 1, "oom_local_events": 0}, {}, id="a unit hit a limit of its own"),
        pytest.param(MEMORY_CAP, {"memory_max_local_events": 50}, {}, id="full of cache"),
        pytest.param({"memory_max_bytes": UNLIMITED}, {}, WAITING, id="no cap"),
    ],
)
def test_look_alikes_stay_quiet(limits, of_slice, of_daemon):
    assert findings(limits, of_slice, of_daemon) == ()


def test_it_sets_no_condition_and_so_no_taint():
    assert "NodeDaemonStarved" not in CONDITION_TYPES
