"""The words of the HTML report. tests/browser looks at the page itself."""

import pytest

from cgwatch.history.timeline import Episode
from cgwatch.model.finding import Finding, Subject
from cgwatch.model.past import Mark
from cgwatch.model.pod import Workload
from cgwatch.output.html.axis import Axis
from cgwatch.output.html.events import events_of
from cgwatch.output.html.evidence import labelled
from cgwatch.output.html.summary import verdict

HOUR = Axis(0, 3600)


def web(pod, container=None):
    return Subject("shop", pod, container, workload=Workload("Deployment", "web"))


@pytest.mark.parametrize(
    ("evidence", "shown"),
    [
        ({"limit_bytes": 67108864}, [("Limit", "64Mi")]),
        ({"lacking_millicores": 100, "use_cores": 2.0}, [("Lacking", "100m CPU"), ("Use", "2 CPU")]),
        ({"kills": 0, "runtime": None, "volumes": [], "unconfirmed": True}, [("Kills", "0")]),
        ({"neighbours": [{"name": "db", "use_cores": 0.5}]}, [("Neighbours", "db (use 500m CPU)")]),
        ({"file": "cpu.max", "actual": 20000}, [("File", "cpu.max"), ("Actual", "20ms")]),
        ({"file": "memory.max", "actual": "max"}, [("File", "memory.max"), ("Actual", "unlimited")]),
        ({"limit_key": "wbps", "limit_per_s": 1 << 20}, [("Limit key", "wbps"), ("Limit", "1Mi a second")]),
        ({"limit_key": "wiops", "limit_per_s": 100}, [("Limit key", "wiops"), ("Limit", "100 a second")]),
    ],
    ids=str,
)
def test_evidence_gets_labels_and_units(evidence, shown):
    assert labelled(evidence) == shown


def test_a_rollout_is_one_event_and_so_is_a_crash_loop():
    marks = [Mark(10 * index, kind, web(f"web-{index}"), kind) for index, kind in enumerate(["created", "deleted"] * 2)]
    marks += [Mark(wall_s, "oom-kill", web("web-0", "app"), "OOM-killed") for wall_s in (100, 400, 700, 3000)]
    assert [(event.name, event.text) for event in events_of(marks)] == [
        ("deployment/web in shop", "2 pods created, 2 pods deleted"),
        ("shop/web-0/app", "OOM-killed, 3 times"),
        ("shop/web-0/app", "OOM-killed"),
    ]


@pytest.mark.parametrize(
    ("severity", "muted", "end", "start"),
    [
        ("warning", False, {}, "1 problem still open"),
        ("warning", False, {"closed_wall_s": 600}, "1 problem, over by 00:10:00"),
        ("warning", False, {"closed_wall_s": 600, "is_cut_off": True}, "1 problem, not all seen to end"),
        ("warning", True, {}, "No warning"),
        ("info", False, {}, "No warning"),
    ],
)
def test_the_verdict_says_how_it_ended(severity, muted, end, start):
    finding = Finding(reason="CPUThrottled", subject=web("web-0", "app"), severity=severity, message="", muted=muted)
    assert verdict([Episode(finding, 60, severity, **end)], HOUR, is_doubtful=False)[0].startswith(start)
