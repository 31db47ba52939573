import pytest

from cgwatch.model.frame import PodFeed
from cgwatch.model.text import format_time
from tools.support.pods import container, container_id, pod, resources
from tools.support.scenario import Scenario

MI = 1 << 20
LIMITED = {"memory": (None, 100 * MI)}


def web(*containers, **options):
    return pod("web", *(containers or [container(**LIMITED)]), **options)


def started(pod_json):
    scenario = Scenario()
    scenario.add(pod_json)
    scenario.tick(60)
    return scenario


def kill(scenario, at_pod=0, at_container=0):
    scenario.count("web", oom_kills=1, oom_events=at_container, oom_local_events=at_container)
    scenario.count("web", None, oom_kills=1, oom_events=at_pod + at_container, oom_local_events=at_pod)


def after_kill(scenario, **status):
    run_id = container_id(web()["metadata"]["uid"], "app")
    finished = format_time(scenario.frame.wall_s)
    ended = {"reason": "OOMKilled", "exitCode": 137, "containerID": f"containerd://{run_id}", "finishedAt": finished}
    return web(container(**LIMITED, lastState={"terminated": ended}, **status))


SHARED = {"pod_resources": resources(memory=(None, 150 * MI))}
TWO = container(**LIMITED), container("side", **LIMITED)


@pytest.mark.parametrize(
    ("pod_json", "events", "level", "limit_bytes"),
    [
        (web(), {"at_container": 1}, "container", 100 * MI),
        (web(), {"at_pod": 1}, "container", 100 * MI),
        (web(*TWO, **SHARED), {"at_container": 1}, "container", 100 * MI),
        (web(*TWO, **SHARED), {"at_pod": 1}, "pod", 150 * MI),
        (web(), {}, "node", None),
    ],
)
def test_a_kill_names_the_limit_that_was_hit(pod_json, events, level, limit_bytes):
    scenario = started(pod_json)
    kill(scenario, **events)
    (finding,) = scenario.tick().findings
    assert (finding.reason, finding.subject.container) == ("OOMKilled", "app")
    assert (finding.evidence["level"], finding.evidence["limit_bytes"]) == (level, limit_bytes)


@pytest.mark.parametrize("kernel_was_seen", [True, False])
def test_a_kill_outlives_the_container_counts_once_and_expires(kernel_was_seen):
    scenario = started(web())
    kill(scenario, at_container=1)
    if kernel_was_seen:
        scenario.tick()
    scenario.add(after_kill(scenario, state={"waiting": {"reason": "CrashLoopBackOff"}}))
    assert [each.evidence["kills"] for each in scenario.tick(5).findings] == [1]
    scenario.add(after_kill(scenario, restartCount=1))
    assert [row.oom_kills for row in scenario.tick(880).containers] == [1]
    assert scenario.reasons() == ["OOMKilled"]
    assert scenario.tick(20).findings == ()


def test_kills_in_a_row_are_critical():
    scenario, severities = started(web()), []
    for _ in range(3):
        kill(scenario, at_container=1)
        severities += [each.severity for each in scenario.tick(10).findings]
    assert severities == ["warning", "warning", "critical"]


def test_a_kill_from_before_the_agent_started_has_its_count_and_no_time():
    scenario = Scenario()
    scenario.add(web())
    for _ in range(5):
        kill(scenario, at_pod=1)
    report = scenario.tick(5)
    (finding,) = report.findings
    assert finding.severity == "info"
    counts = {"kills": 5, "kills_in_a_row": 5}
    assert finding.evidence == {"level": "container", "limit_bytes": 100 * MI, "last_kill": None, **counts}
    assert report.containers[0].oom_kills == 5


def test_an_old_kill_is_no_warning_when_the_pods_come_late():
    scenario = Scenario()
    scenario.add(web())
    kill(scenario, at_container=1)
    scenario.frame.pods, scenario.frame.pod_feed = [], PodFeed("stale")
    scenario.tick(5)
    scenario.declare(web())
    scenario.frame.pod_feed = PodFeed("live")
    assert scenario.tick(5).containers[0].oom_kills == 1
    assert {each.finding.severity for each in scenario.changes} == {"info"}


def test_without_pod_data_a_pods_own_limit_is_not_called_a_fault():
    scenario = Scenario()
    scenario.add(web(*TWO, **SHARED))
    scenario.frame.pods, scenario.frame.pod_feed = [], PodFeed("none")
    scenario.tick()
    kill(scenario, at_pod=1)
    assert [each.fix.text for each in scenario.tick().findings] == ["Set its memory limit to 232Mi."]


@pytest.mark.parametrize(
    ("held_mi", "pressure", "causes"),
    [
        pytest.param(lambda s: 92, 0, [], id="level at 92%"),
        pytest.param(lambda s: min(92, 50 + s * 2), 0, [], id="fills, then level"),
        pytest.param(lambda s: 10, 0.3, [], id="full of page cache, and reclaiming it"),
        pytest.param(lambda s: 85 + s % 20 / 2, 0, [], id="garbage collection"),
        pytest.param(lambda s: 90 + s / 1000, 0, [], id="too slow to matter"),
        pytest.param(lambda s: 60 + s / 10, 0, ["growth"], id="a leak"),
        pytest.param(lambda s: 95, 0.3, ["pressure"], id="thrashing"),
    ],
)
def test_near_the_limit(held_mi, pressure, causes):
    scenario = started(web())
    for second in range(0, 300, 5):
        scenario.set("web", memory_anon_bytes=int(held_mi(second) * MI), memory_current_bytes=100 * MI)
        scenario.count("web", memory_pressure_full_us=int(pressure * 5e6))
        scenario.tick(5)
    assert [each.finding.cause for each in scenario.changes] == causes
    assert scenario.tick(300).findings == ()


def test_a_pod_level_limit_is_watched_too():
    scenario = started(web(*TWO, **SHARED))
    for _ in range(10):
        scenario.set("web", None, memory_anon_bytes=145 * MI)
        scenario.count("web", None, memory_pressure_full_us=2_000_000)
        scenario.tick(5)
    (finding,) = scenario.report.findings
    assert (finding.reason, finding.subject.container, finding.evidence["level"]) == ("MemoryNearLimit", None, "pod")
