"""A client that joins an agent late starts from its checkpoint, and from then on agrees with it."""

import io
import json
import random

import msgspec
import pytest
from msgspec import Raw

from cgwatch.config.schema import AllSettings
from cgwatch.engine.step import Engine
from cgwatch.history.recording import frame_line, header_line, read_frames
from cgwatch.model.checkpoint import SavedJob
from cgwatch.model.frame import PodFeed
from cgwatch.model.settings import Settings
from cgwatch.topics.catalog import CHECKS
from cgwatch.topics.cpu.settings import CpuSettings
from tests.support.resizes import done, patched, seen
from tools.generate import golden
from tools.support.loads import count, inspected, saturate, spin
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

MI = 1 << 20
NAMES = ("a", "b", "c")


def sent(*frames):
    """As they come out of a stream."""
    return list(read_frames(io.BufferedReader(io.BytesIO(header_line() + b"".join(map(frame_line, frames)))), "stream"))


def web(name="web"):
    return pod(name, container(cpu=(100, 200), memory=(32 * MI, 200 * MI)))


class BadDay:
    """Three pods that are throttled, killed, resized, overwritten and replaced at random."""

    def __init__(self, seed, node=None):
        self.random, self.node = random.Random(seed), node or Scenario()
        self.pods = {name: self.node.add(web(name)) for name in NAMES}
        self.loads = dict.fromkeys(NAMES, "idle")
        self.held_mib = dict.fromkeys(NAMES, 20)

    def tick(self):
        if self.random.random() < 0.25:
            self.happen(self.random.choice(NAMES))
        for name, load in self.loads.items():
            if load == "throttled" or (load == "spiky" and self.random.random() < 0.3):
                saturate(self.node, name)
            elif load == "waiting":
                count(self.node, name, cpu_usage_us=0.1, cpu_pressure_full_us=0.6)
            elif load == "leaking":
                self.held_mib[name] = min(199, max(165, self.held_mib[name] + 0.3))
                self.node.set(name, memory_anon_bytes=int(self.held_mib[name] * MI))
                count(self.node, name, cpu_usage_us=0.05, memory_pressure_full_us=0.15)
        return self.node.tick()

    def happen(self, name):
        node, choice = self.node, self.random.choice
        match choice(
            ("load", "load", "load", "kill", "drift", "mend", "resize", "blind", "feed", "inspect", "replace")
        ):
            case "load":
                self.loads[name] = choice(("idle", "throttled", "spiky", "waiting", "leaking"))
            case "kill":
                node.count(name, oom_kills=1)
            case "drift":
                node.set(name, cpu_quota_us=5000)
            case "mend":
                node.add(self.pods[name])
            case "resize":
                wanted = patched(self.pods[name], cpu=(100, choice((300, 400))))
                self.pods[name] = choice((done(wanted), seen(wanted, "Pending", "Deferred"), wanted))
                choice((node.add, node.declare))(self.pods[name])
            case "blind":
                node.set(name, cpu_quota_us=None)
            case "feed":
                node.frame.pod_feed = choice((PodFeed("live"), PodFeed("live"), PodFeed("stale", "refused")))
            case "inspect":
                inspected(node, {"cpu_cores": 0.2}, name=name)
            case "replace":
                node.delete(self.pods[name])
                node.tick()
                self.pods[name] = node.add(web(name))


def answer(report):
    return {name: getattr(report, name) for name in ("findings", "pending", "closed", "doubts")} | {
        "totals": {row.subject: row.totals for row in report.containers},
        "skipped": set(report.skipped),
    }


@pytest.mark.parametrize("seed", range(8))
def test_whenever_a_client_joins_its_findings_equal_the_agents(seed):
    day, clients, reasons = BadDay(seed), [], set()
    for second in range(200):
        sent_before = len(day.node.frames)
        report = day.tick()
        reasons |= {finding.reason for finding in report.findings}
        for joined, client in clients:
            *_, theirs = [client.step(frame)[0] for frame in day.node.frames[sent_before:]]
            assert answer(theirs) == answer(report), f"joined at {joined} s, differs at {second} s"
        if day.random.random() < 0.1:
            client = Engine(Settings(), CHECKS)
            assert answer(client.step(sent(day.node.engine.snapshot())[0])[0]) == answer(report)
            clients = [*clients[-3:], (second, client)]
    assert len(reasons) >= 3


@pytest.mark.parametrize(
    "name",
    [name for name, path in golden.FILES.items() if path.parent.name == "recordings" and path.stat().st_size > 15_000],
)
def test_a_client_that_joins_a_real_node_halfway_ends_as_the_agent_does(name):
    with golden.FILES[name].open("rb") as file:
        frames = list(read_frames(file, name))
    agent, client = Engine(Settings(), CHECKS), Engine(Settings(), CHECKS)
    half = len(frames) // 2
    for frame in frames[:half]:
        agent.step(frame)
    client.step(sent(agent.snapshot())[0])
    for frame in frames[half:]:
        assert answer(client.step(frame)[0]) == answer(agent.step(frame)[0])


def killed_long_after_its_start():
    node = Scenario()
    node.add(web())
    node.tick(30)
    node.count("web", oom_kills=1)
    node.count("web", None, oom_kills=1, oom_events=1)
    node.tick(30)
    return node


@pytest.mark.parametrize("command", [("check",), ("explain", "web"), ("advise",), ("report", "-")], ids=lambda c: c[0])
def test_a_kill_that_the_container_survived_reaches_every_command(cgwatch, tmp_path, command):
    node = killed_long_after_its_start()
    node.frames = [node.engine.snapshot()]
    node.tick(3)

    result = cgwatch(*command, "--from", node.save(tmp_path / "stream.cgw"))

    assert result.status == 1
    assert "oomkilled" in result.out.lower().replace("-", "")


def test_a_client_with_other_thresholds_judges_the_agents_window_by_its_own():
    node = Scenario()
    node.add(web())
    spin(node, 40)
    client = Engine(AllSettings(cpu=CpuSettings(critical_percent=95)), CHECKS)

    report, _ = client.step(sent(node.engine.snapshot())[0])

    assert [each.severity for each in node.report.findings] == ["critical"]
    assert [each.severity for each in report.findings] == ["warning"]


def test_a_finding_of_a_check_that_the_client_lacks_is_a_doubt():
    snapshot = killed_long_after_its_start().engine.snapshot()
    snapshot.checkpoint.jobs.append(SavedJob("from-the-future", entries=[Raw(b"{}")]))

    report, _ = Engine(Settings(), CHECKS).step(sent(snapshot)[0])

    assert ["from-the-future" in each.why for each in report.doubts] == [True]
    assert [each.reason for each in report.findings] == ["OOMKilled"]


def test_a_checkpoint_that_cannot_be_read_is_a_doubt():
    snapshot = killed_long_after_its_start().engine.snapshot()
    next(iter(snapshot.checkpoint.pods.values())).states["OomLog"] = Raw(b"[1]")

    report, _ = Engine(Settings(), CHECKS).step(sent(snapshot)[0])

    assert any("cannot be read" in each.why for each in report.doubts)


def test_a_recording_made_from_a_node_holds_no_checkpoint():
    assert all(
        "checkpoint" not in json.loads(msgspec.json.encode(each)) for each in killed_long_after_its_start().frames
    )
