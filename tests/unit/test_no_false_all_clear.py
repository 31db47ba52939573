"""What was not seen is never called well, and every command gives one answer."""

import json
import random

import pytest
from msgspec.structs import replace

from cgwatch.api.check import NodeEntry
from cgwatch.app.top_rows import Board
from cgwatch.engine.step import Engine
from cgwatch.kube.kubectl import Kubectl
from cgwatch.model.finding import Finding
from cgwatch.model.frame import PodFeed
from cgwatch.model.question import Question
from cgwatch.model.settings import Settings
from cgwatch.output.top import headline
from cgwatch.topics.resize import drift
from tests.support import bandwidth as kernel
from tests.support.fleet import run_plugin
from tests.unit.explain.test_command import sampled
from tools.support import fleet as made
from tools.support.documents import document_of
from tools.support.loads import count, node_with, run, saturate, spin
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

MI = 1 << 20
COMMANDS = (("check",), ("top",), ("advise",), ("explain", "web"), ("report", "-"))


def web(**options):
    return pod("web", container(cpu=(100, 200), memory=(32 * MI, 200 * MI)), **options)


def healthy(seconds, **options):
    node = Scenario(**options)
    node.add(web())
    run(node, seconds, cpu_usage_us=0.05, nr_periods=10)
    return node


def stale_pods(chance, _monkeypatch):
    node = healthy(chance.randint(12, 60))
    node.frame.pod_feed = PodFeed("stale", "connection refused")
    node.tick(chance.randint(1, 20))
    return node, "stale"


def no_cgroups(chance, _monkeypatch):
    node = Scenario()
    node.declare(web())
    node.tick(chance.randint(12, 60))
    return node, "cgroup"


def one_sample(_chance, _monkeypatch):
    return healthy(1), "one sample"


def throttled_for_a_moment(chance, _monkeypatch):
    node = Scenario()
    node.add(web())
    spin(node, chance.randint(2, 7))
    return node, "rule out CPUThrottled"


def failing_meter(chance, monkeypatch):
    node = healthy(chance.randint(12, 60))
    monkeypatch.setattr("cgwatch.topics.cpu.meter._measure", lambda *_: 1 / 0)
    return node, "ZeroDivisionError"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("doubt", [stale_pods, no_cgroups, one_sample, throttled_for_a_moment, failing_meter])
def test_for_each_kind_of_doubt_every_command_exits_2_and_says_why(cgwatch, tmp_path, monkeypatch, doubt, seed):
    node, why = doubt(random.Random(seed), monkeypatch)
    recording = node.save(tmp_path / "node.cgw")

    results = {command[0]: cgwatch(*command, "--from", recording) for command in COMMANDS}

    assert {name: each.status for name, each in results.items()} == dict.fromkeys(results, 2)
    assert [name for name, each in results.items() if why not in each.out + each.err] == []


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_an_all_clear_states_its_reach(cgwatch, tmp_path, command):
    result = cgwatch(*command, "--from", healthy(31).save(tmp_path / "node.cgw"))

    (reach,) = (line for line in (result.out + result.err).splitlines() if "Checked " in line)
    assert result.status == 0
    assert [words for words in ("CPU, memory", "1 container in 1 pod", "30s") if words not in reach] == []


@pytest.mark.parametrize("command", COMMANDS[:4], ids=lambda command: command[0])
def test_json_states_the_reach_and_the_doubts(cgwatch, tmp_path, command):
    node, _ = stale_pods(random.Random(0), None)

    document = json.loads(cgwatch(*command, "-o", "json", "--from", node.save(tmp_path / "node.cgw")).out)

    assert [each["kind"] for each in document["doubts"]] == ["stale-pods"]
    assert document["reach"]["span_s"] == len(node.frames) - 1


@pytest.mark.parametrize("command", COMMANDS[2:], ids=lambda command: command[0])
def test_a_history_shorter_than_was_asked_for_says_what_it_had(cgwatch, tmp_path, command):
    recording = healthy(11).save(tmp_path / "node.cgw")

    result = cgwatch(*command, "--since", "8h", "--from", recording)

    assert result.status == 2
    assert "10s of 8h" in result.err
    assert cgwatch(*command, "--since", "10s", "--from", recording).status == 0


def test_a_recording_that_is_cut_in_its_first_frames_is_no_all_clear(cgwatch, tmp_path):
    whole = healthy(4).save(tmp_path / "whole.cgw")
    (tmp_path / "cut.cgw").write_bytes(whole.read_bytes()[:-20])

    assert cgwatch("check", "-o", "line", "--from", whole).out == "OK\n"
    assert cgwatch("check", "-o", "line", "--from", tmp_path / "cut.cgw").out.startswith("Unknown: ")


@pytest.mark.parametrize("flags", [("--only", "VolumeResizeNotLanded"), ("--only", "OOMKilled", "--scope", "node")])
def test_asking_only_for_what_is_not_looked_for_is_no_all_clear(cgwatch, tmp_path, flags):
    result = cgwatch("check", "-o", "line", *flags, "--from", healthy(12).save(tmp_path / "node.cgw"))

    assert result.status == 2
    assert flags[1] in result.out


@pytest.mark.parametrize("step_s", [-7200, 7200])
def test_a_step_of_the_clock_changes_no_finding(step_s):
    node = Scenario()
    node.add(web())
    spin(node, 40)
    node.count("web", oom_kills=1)
    spin(node, 2)
    before = {each.reason: each.severity for each in node.report.findings}

    node.frame.wall_s += step_s
    spin(node, 120)

    assert before == {"CPUThrottled": "critical", "OOMKilled": "warning"}
    assert {each.reason: each.severity for each in node.report.findings} == before
    node.tick(100, step_s=10)
    assert node.reasons() == []


def test_a_container_that_started_before_the_clock_stepped_back_is_not_starting():
    node = Scenario()
    node.frame.wall_s -= 7200
    node.add(web())

    spin(node, 10)

    assert [each.severity for each in node.report.findings] == ["critical"]


def drifted():
    node = healthy(1)
    node.set("web", cpu_quota_us=5000)
    assert [each.reason for each in node.tick(10).findings] == ["LimitDrift"]
    return node


def test_a_finding_stays_unconfirmed_while_its_file_is_unreadable():
    node = drifted()

    node.set("web", cpu_quota_us=None)
    (finding,) = node.tick(60).findings
    assert "cannot be read" in finding.unconfirmed

    node.set("web", cpu_quota_us=5000)
    (finding,) = node.tick().findings
    assert (finding.unconfirmed, finding.evidence.get("unconfirmed")) == (None, None)

    node.set("web", cpu_quota_us=20_000)
    assert node.tick(2).findings == ()
    assert [each.kind for each in node.changes].count("closed") == 1


def test_an_unreadable_file_holds_no_finding_on_another_resource():
    node = drifted()

    node.set("web", cpu_quota_us=20_000, memory_max_bytes=None)

    assert node.tick(2).findings == ()


@pytest.mark.parametrize("broken", ["cgwatch.topics.resize.drift.compare", "cgwatch.topics.resize.meter.compare"])
def test_a_finding_stays_unconfirmed_while_its_check_or_meter_raises(monkeypatch, broken):
    node = drifted()
    monkeypatch.setattr(broken, lambda *_: 1 / 0)
    node.set("web", cpu_quota_us=6000)

    reports = [node.engine.step(replace(node.frame, monotonic_s=node.frame.monotonic_s + s))[0] for s in range(30)]

    (finding,) = reports[-1].findings
    assert finding.reason in drift.REASONS
    assert "ZeroDivisionError" in finding.unconfirmed


def test_a_stall_stays_unconfirmed_while_its_counters_are_unreadable():
    node = node_with()
    spin(node, 40)

    node.set("web", cpu_usage_us=None)

    assert [each.unconfirmed for each in node.tick(90).findings] == ["CPU counters cannot be read"]


def test_a_failure_to_tell_the_drivers_stops_nothing_else(monkeypatch):
    monkeypatch.setattr("cgwatch.topics.node.facts.drivers", lambda *_: 1 / 0)
    node = Scenario()
    node.add(web())

    report, _ = Engine(Settings(), ()).step(node.frame)

    assert len(report.containers) == 1
    assert [each.kind for each in report.doubts] == ["check-failed"]


def test_a_pod_that_could_not_be_decoded_is_named_as_not_checked(cgwatch, tmp_path):
    node = healthy(1)
    node.frame.pod_feed = PodFeed("live", "the pod shop/odd is not checked: no quantity")
    node.tick(12)

    assert "pod shop/odd is not checked" in cgwatch("check", "--from", node.save(tmp_path / "node.cgw")).out


@pytest.mark.parametrize(
    ("runtime_driver", "severity", "status"),
    [("systemd", None, 0), ("cgroupfs", "critical", 1), ("cgroupfs", None, 1), ("cgroupfs", "info", 0)],
)
def test_nodes_fails_on_drivers_that_differ_though_no_condition_says_so(
    capsys, monkeypatch, runtime_driver, severity, status
):
    findings = [Finding(reason="CgroupDriverMismatch", severity=severity, message="")] if severity else []
    document = document_of(NodeEntry("a", 2, "systemd", runtime_driver), findings)
    node = made.node("a", 0) | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    monkeypatch.setattr(Kubectl, "json", lambda *_: {"items": [node]})

    assert run_plugin(["nodes"], {"a": document}, agent_pods=[made.daemon_pod("cgwatch", "a")]) == status
    assert f"systemd/{runtime_driver}" in capsys.readouterr().out


@pytest.mark.parametrize("seed", range(6))
def test_a_steady_load_near_the_line_between_two_causes_has_one_in_every_command(cgwatch, tmp_path, seed):
    chance, node = random.Random(seed), node_with(pod("web", container(cpu=(10, 50))))
    for _ in range(chance.randint(40, 150)):
        held = chance.uniform(0.5, 0.65)
        rates = {"throttled_us": held, "throttled_local_us": held, "cpu_pressure_full_us": held}
        run(node, 1, cpu_usage_us=chance.uniform(0.03, 0.05), nr_periods=9, nr_throttled=7, **rates)
    flags = ("-o", "json", "--from", node.save(tmp_path / "node.cgw"))
    lists = {("check",): "findings", ("top",): "containers", ("advise",): "workloads", ("explain", "web"): "containers"}

    causes = {command[0]: json.loads(cgwatch(*command, *flags).out)[key][0]["cause"] for command, key in lists.items()}

    assert causes == dict.fromkeys(causes, causes["check"])
    assert len(node.changes) <= 3


def test_explain_says_that_its_limit_is_a_closer_figure_than_checks(cgwatch, tmp_path):
    node = node_with()
    spiky = {"cpu_usage_us": 0.1, "nr_periods": 8, "nr_throttled": 4, "throttled_us": 0.25, "throttled_local_us": 0.25}
    run(node, 9, **spiky)
    sampled(node, kernel.pulses(60, 600))
    run(node, 1, **spiky)
    flags = ("-o", "json", "--from", node.save(tmp_path / "node.cgw"))

    rough = json.loads(cgwatch("advise", *flags).out)["workloads"][0]["change"].removeprefix("limit ")
    explained = json.loads(cgwatch("explain", "web", *flags).out)["containers"][0]

    closer = explained["change"]["summary"].removeprefix("limit ")
    assert closer != rough
    assert any(note.startswith(f"{closer} is a closer figure") and rough in note for note in explained["notes"])


def test_top_counts_as_stalled_each_row_that_shows_a_stall():
    starting = pod("web", container(cpu=(100, 200), started=False))
    node, board = node_with(starting, pod("calm"), question=Question(diagnose="all")), Board()
    for _ in range(10):
        saturate(node)
        board.add(node.tick())

    assert headline(board.rows(node.report)) == "2 containers, 1 stalled, 0 with a warning"


def test_memory_pressure_appears_in_every_command(cgwatch, tmp_path):
    node = healthy(1)
    node.set("web", memory_anon_bytes=190 * MI, memory_current_bytes=199 * MI, memory_inactive_file_bytes=0)
    node.set("web", memory_pressure_some_us=0)
    for _ in range(40):
        count(node, cpu_usage_us=0.05, memory_pressure_some_us=0.4, memory_pressure_full_us=0.4)
        node.tick()
    recording = node.save(tmp_path / "node.cgw")

    outputs = {command[0]: cgwatch(*command, "--from", recording).out for command in COMMANDS[1:]}

    assert [
        name for name, out in outputs.items() if not any("40%" in x and "memory" in x for x in out.splitlines())
    ] == []
