"""When findings open and close, whichever check claims them."""

import pytest

from cgwatch.engine.step import Engine
from cgwatch.model.finding import Finding
from cgwatch.model.frame import CaptureFast, FetchPod, Focus, Frame, Inspect, PodFeed, ReadClosely
from cgwatch.model.question import Question
from cgwatch.model.settings import MuteRule, Settings
from cgwatch.topics.base import Claim, PodCheck
from cgwatch.topics.catalog import CHECKS
from tools.support.pods import container, pod
from tools.support.scenario import Scenario


def web(limit=200, **metadata):
    return pod("web", container(cpu=(100, limit)), **metadata)


def drifted(**options):
    scenario = Scenario(**options)
    scenario.add(web())
    scenario.tick()
    scenario.set("web", cpu_quota_us=5000)
    return scenario


def test_a_difference_opens_after_five_seconds_and_a_fresh_get():
    scenario = drifted()
    assert (scenario.tick(5).findings, list(map(type, scenario.wants))) == ((), [ReadClosely])
    assert (scenario.tick().findings, scenario.wants[0]) == ((), FetchPod(web()["metadata"]["uid"]))
    assert scenario.report.pending == {"LimitDrift"}
    assert [each.reason for each in scenario.tick().findings] == ["LimitDrift"]
    scenario.set("web", cpu_quota_us=20000)
    scenario.tick(30)
    assert [(each.kind, each.finding.reason) for each in scenario.changes] == [
        ("opened", "LimitDrift"),
        ("closed", "LimitDrift"),
    ]


def test_a_difference_never_opens_without_an_answer():
    scenario = drifted()
    scenario.answers_fetches = False
    scenario.tick(120)
    assert scenario.changes == []


def test_a_get_that_overtakes_a_lagging_watch_prevents_the_finding():
    scenario = Scenario()
    scenario.add(web())
    scenario.tick()
    for level in ("app", None):
        scenario.set("web", level, cpu_quota_us=40000)
    scenario.tick(6)
    scenario.declare(web(400, generation=2))
    scenario.tick(60)
    assert scenario.changes == []


def test_a_changed_pod_starts_the_wait_again():
    scenario = drifted()
    scenario.tick(6)
    scenario.declare(web(400, generation=2))
    assert scenario.tick(5).findings == ()


def test_with_stale_pods_nothing_is_compared_and_new_pods_go_by_path():
    scenario = drifted()
    scenario.add(pod("new", container(cpu=(100, 300))))
    scenario.frame.pods.clear()
    scenario.frame.pod_feed = PodFeed("stale", "connection refused")
    report = scenario.tick(60)
    assert scenario.changes == []
    assert any("LimitDrift" in each.reasons for each in report.skipped)
    assert [(row.subject.pod, row.cpu_limit_cores) for row in report.containers] == [("web", 0.05), (None, 0.3)]


def test_a_deleted_pod_takes_its_findings_and_rows_with_it():
    scenario = drifted()
    scenario.tick(10)
    scenario.delete(web())
    report = scenario.tick()
    assert (report.findings, report.containers, report.pods, scenario.engine.node.tracks) == ((), (), (), {})
    assert [each.finding.reason for each in report.closed] == ["LimitDrift"]
    assert scenario.tick(2, step_s=3601).closed == ()


def busy_check(runs, **claim_options):
    def run(view, _node):
        runs.append(view.subject.pod)
        if view.containers[0].track.sample.pids_current:
            finding = Finding(reason="CPUThrottled", subject=view.subject, severity="warning", message="busy")
            yield Claim(finding, **claim_options)

    return PodCheck("busy", ("CPUThrottled",), run, wakes_on="activity")


def test_hysteresis_both_ways():
    scenario = Scenario([busy_check([], open_after_s=3, close_after_s=4)])
    scenario.add(web())
    seen = ""
    for busy in "110111100010000000":
        scenario.set("web", pids_current=int(busy))
        seen += str(len(scenario.tick().findings))
    assert seen == "000000111111111000"


def test_nothing_is_said_to_have_held_while_we_were_frozen():
    scenario = Scenario([busy_check([], open_after_s=30)])
    scenario.add(web())
    scenario.set("web", pids_current=1)
    scenario.tick(3)
    scenario.tick(step_s=60)
    assert scenario.tick(30).findings == ()
    assert len(scenario.tick().findings) == 1


def test_an_idle_pod_is_not_checked_and_keeps_its_row():
    runs = []
    scenario = Scenario([busy_check(runs)])
    scenario.add(web())
    scenario.add(pod("idle"))
    before = {row.subject.pod: row for row in scenario.tick().containers}
    runs.clear()
    scenario.count("web", cpu_usage_us=1000)
    after = {row.subject.pod: row for row in scenario.tick(10).containers}
    assert runs == ["web"]
    assert after["idle"] is before["idle"]
    assert after["web"].sample.cpu_usage_us == 1000


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("state", "change", "wakes"),
    [
        ({}, {"cpu_usage_us": 1000, "nr_periods": 10, "cpu_pressure_full_us": 5}, False),
        ({}, {"cpu_usage_us": 1000, "memory_current_bytes": 4096}, True),
        ({"pids_current": 1, "pids_max": 100}, {"cpu_usage_us": 1000}, False),
        ({"pids_current": 50, "pids_max": 100}, {"cpu_usage_us": 1000}, True),
        ({"memory_anon_bytes": 70 << 20, "memory_max_bytes": 100 << 20}, {"cpu_usage_us": 1000}, True),
        ({"io_pressure_full_us": 900_000}, {"cpu_usage_us": 1000}, True),
    ],
)
def test_the_use_of_cpu_alone_wakes_other_topics_only_for_a_pod_that_they_follow(state, change, wakes, restarts):
    runs = []
    checks = [PodCheck("noted", (), lambda view, _node: runs.append(view) or (), wakes_on="non_cpu")]
    scenario = Scenario(checks)
    scenario.add(web())
    scenario.set("web", io_pressure_full_us=0, memory_pressure_full_us=0)
    scenario.tick()
    scenario.set("web", **state)
    scenario.tick(5)
    if restarts:
        snapshot, scenario.engine = scenario.engine.snapshot(), Engine(Settings(), checks)
        scenario.engine.step(snapshot)
    runs.clear()
    scenario.set("web", **change)
    scenario.tick(5)
    assert len(runs) == wakes


def test_a_check_that_raises_stops_no_other():
    scenario = drifted()
    scenario.tick(10)
    engine = Engine(Settings(), [PodCheck("broken", ("GILBound",), lambda *_: 1 / 0, "limits"), *CHECKS])
    report = [engine.step(frame)[0] for frame in scenario.frames][-1]
    assert [each.reason for each in report.findings] == ["LimitDrift"]
    assert [(each.check, each.why) for each in report.skipped if each.failed] == [
        ("broken", "internal error: ZeroDivisionError: division by zero")
    ]


@pytest.mark.parametrize("step_s", [-86400, 86400])
def test_a_stepped_wall_clock_neither_hurries_nor_holds_up_a_finding(step_s):
    scenario = drifted()
    scenario.tick(2)
    scenario.frame = Frame(scenario.frame.monotonic_s, scenario.frame.wall_s + step_s)
    assert scenario.tick(4).findings == ()
    assert len(scenario.tick().findings) == 1


@pytest.mark.parametrize(
    ("annotation", "rule", "muted"),
    [
        ("*", None, True),
        ("CPUThrottled, limitdrift", None, True),
        ("CPUThrottled", None, False),
        ("", MuteRule(namespace="def*"), True),
        ("", MuteRule(namespace="batch"), False),
        ("", MuteRule(selector="app in (web,db),!canary", reasons=("LimitDrift",)), True),
        ("", MuteRule(selector="app=db", reasons=("LimitDrift",)), False),
        ("", MuteRule(namespace="default", reasons=("OOMKilled",)), False),
    ],
)
def test_muting_applies_to_a_finding_that_is_open_already(annotation, rule, muted):
    scenario = drifted()
    assert [each.muted for each in scenario.tick(10).findings] == [False]
    scenario.declare(web(annotations={"cgwatch/mute": annotation}))
    scenario.engine.reconfigure(Settings(mute=(rule,) if rule else ()))
    assert [each.muted for each in scenario.tick().findings] == [muted]


def test_a_focus_is_inspected_and_captured_once():
    scenario = Scenario(question=Question(focus=Focus(pod="web", capture_s=5)))
    scenario.add(web())
    scenario.add(pod("other"))
    ids = scenario.cgroup_id("web"), scenario.cgroup_id("web", None)
    asked = []
    for _ in range(10):
        scenario.tick()
        asked += [want for want in scenario.wants if isinstance(want, Inspect | CaptureFast)]
    assert asked == [Inspect(ids[0]), CaptureFast(ids, 5)]
