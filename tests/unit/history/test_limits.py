"""Age, size, and clocks that step."""

import json
import random

import pytest

from cgwatch.history import archive
from cgwatch.history.batch import CLOCK_STEPPED, EXPIRED
from cgwatch.history.chapters import read_frames
from cgwatch.history.expiry import expire_by_size, used_bytes
from cgwatch.model.frame import PodFeed
from cgwatch.model.settings.base import Duration
from tests.unit.history.night import oom_kill
from tools.support.kept import NIGHT_WALL_S, KeptNode

DAY_S = 86400


def started(node, *names):
    pods = [node.deploy(name) for name in names or ["web"]]
    node.tick()
    return pods


def test_without_a_directory_an_hour_is_kept():
    with KeptNode() as node:
        started(node)
        node.live(5400, step_s=20)
        (gap,) = node.past(since_wall_s=NIGHT_WALL_S).gaps
    assert gap.why == EXPIRED
    assert 3600 <= node.report.wall_s - gap.end_wall_s <= 3750


def test_the_hour_keeps_less_rather_than_grow(monkeypatch):
    monkeypatch.setattr(archive, "MEMORY_BYTES", 160_000)
    with KeptNode() as node:
        started(node)
        node.live(3000)
        assert node.on_store(lambda store: used_bytes(store.db)) <= 160_000
        assert node.past().chapters[-1].end_wall_s == node.report.wall_s


def test_all_that_is_older_than_the_limit_goes(tmp_path):
    with KeptNode(tmp_path, max_age_s=Duration(3600)) as node:
        old, _ = started(node, "old", "calm")
        node.live(120, throttled=["old"])
        node.delete(old)
        node.live(3000, step_s=20)
        assert [each.finding.subject.pod for each in node.past().findings] == ["old"]
        node.live(4400, step_s=20)
        node.past()
        dump = node.on_store(lambda store: "\n".join(store.db.iterdump()))
    assert old["metadata"]["uid"] not in dump


def test_an_incident_keeps_its_seconds_when_other_frames_give_way(tmp_path, cgwatch):
    with KeptNode(tmp_path) as node:
        started(node, "web", *(f"calm-{number}" for number in range(8)))
        node.live(900)
        node.live(60, throttled=["web"], step_s=1)
        node.live(2400)
        node.past()
        node.on_store(lambda store: expire_by_size(store.db, int(used_bytes(store.db) * 0.68)))
        chapters = node.past().chapters
        incident = next(each for each in chapters if each.start_wall_s <= NIGHT_WALL_S + 930 <= each.end_wall_s)
        frames = node.on_store(lambda store: list(read_frames(store.db, [incident.id])))
        explained = cgwatch("explain", "web", "--since", "2h", "--agent", node.url, "-o", "json")
    assert chapters[0].start_wall_s > NIGHT_WALL_S, "the calm start has gone"
    assert len(incident.pods) < 9
    assert sum(node.cgroup_id("web") in each.samples and each.wall_s <= NIGHT_WALL_S + 960 for each in frames) >= 60
    assert json.loads(explained.out)["containers"][0]["cause"] == "limit-too-low"


def test_a_finding_outlives_its_frames(tmp_path, cgwatch):
    with KeptNode(tmp_path) as node:
        (web,) = started(node)
        node.live(120, throttled=["web"])
        node.delete(web)
        node.live(600)
        node.on_store(lambda store: store.db.executescript("DELETE FROM chapters WHERE id = 1"))
        explained, advised = (
            cgwatch(*each, "--since", "12m", "--agent", node.url) for each in (["explain", "web"], ["advise"])
        )
    assert "have expired" in explained.out
    assert "CPUThrottled" in explained.out
    assert explained.status == 1
    assert advised.status == 2, "no all-clear for a warning that it could not look at"


@pytest.mark.parametrize("step_s", [-400 * DAY_S, -200, 200, 400 * DAY_S])
def test_a_step_of_the_clock_loses_nothing_and_is_named(tmp_path, step_s):
    with KeptNode(tmp_path) as node:
        started(node)
        node.live(300, throttled=["web"])
        node.frame.wall_s += step_s
        node.live(900)
        past = node.past(step_s=20)
    assert sum(each.observed_s for each in past.containers[0].usage) == pytest.approx(1190, abs=1)
    (episode,) = past.findings
    assert not episode.is_cut_off, "it closed after the step"
    if step_s > 0:
        assert past.gaps[-1].why == CLOCK_STEPPED
    else:
        assert "clock went back" in past.notes[0]


def test_a_wrong_clock_at_boot_expires_nothing(tmp_path):
    for wall_s in (NIGHT_WALL_S, NIGHT_WALL_S + 400 * DAY_S, 1e6, NIGHT_WALL_S + 3600):
        with KeptNode(tmp_path, wall_s=wall_s) as node:
            started(node)
            node.live(60, throttled=["web"] if wall_s == NIGHT_WALL_S else [])
            findings = node.past().findings
    assert [each.is_cut_off for each in findings] == [True]


def test_each_step_keeps_the_sums_and_the_peaks(tmp_path):
    rng, used_us, peak_bytes = random.Random(1), 0, 0
    with KeptNode(tmp_path) as node:
        started(node)
        for _ in range(700):
            node.count("web", cpu_usage_us=(more_us := rng.randrange(200_000)))
            node.set("web", memory_current_bytes=(size := rng.randrange(20 << 20, 40 << 20)))
            used_us, peak_bytes = used_us + more_us, max(peak_bytes, size)
            node.tick()
        for step_s in (20, 300, 3600):
            past = node.past(step_s=step_s)
            usage = past.containers[0].usage
            assert (past.step_s, len(usage)) == (step_s, -(-700 // step_s))
            assert sum(each.get("cpu_used_s") for each in usage) == pytest.approx(used_us / 1e6)
            assert max(each.get("memory_peak_bytes") for each in usage) == peak_bytes
            assert max(each.get("cpu_peak_cores") for each in usage) > 0.195
            assert usage[0].get("io_stalled_s") is None, "unknown is never zero"


def test_a_time_of_stale_pod_data_is_no_all_clear(tmp_path, cgwatch):
    with KeptNode(tmp_path) as node:
        started(node)
        for feed in (PodFeed("live"), PodFeed("stale", "the API server is down"), PodFeed("live")):
            node.frame.pod_feed = feed
            node.live(120)
        during, after = (cgwatch("check", "--since", since, "--agent", node.url) for since in ("5m", "1m"))
    assert (during.status, after.status) == (2, 0)
    assert "the API server is down" in during.err


def test_a_doubt_about_one_pod_is_none_about_another(cgwatch):
    with KeptNode() as node:
        started(node, "hung", "stuck", "calm")
        for name in ("hung", "stuck", "calm"):
            node.set(name, io_pressure_some_us=0, io_pressure_full_us=0, io=(), memory_pressure_some_us=0)
        node.live(60)
        for _ in range(120):
            for name in ("hung", "stuck"):
                node.count(name, io_pressure_some_us=980_000, io_pressure_full_us=980_000)
            node.tick()
        assert {each.pod for each in node.report.doubts} == {"hung", "stuck"}
        hung, stuck, calm = (
            cgwatch("explain", name, "--since", "2m", "--agent", node.url) for name in ("hung", "stuck", "calm")
        )
        assert [each.about for each in node.past(kind="Pod", name="hung").gaps if each.was_watched] == ["default/hung"]
    assert hung.status == stuck.status == 2
    assert calm.status == 0


def test_top_of_many_past_pods_is_one_screen_with_the_worst_of_each_workload(cgwatch):
    with KeptNode() as node:
        for turn in range(9):
            pods = [node.deploy(f"job-{number}-{turn}", f"job-{number}") for number in range(30)]
            node.tick()
            node.live(60, throttled=[f"job-7-{turn}"] if turn in (3, 4) else [], step_s=20)
            if turn == 5:
                oom_kill(node, pods[29])
            for each in pods:
                node.delete(each)
        table, document = (cgwatch("top", "--since", "1h", "--agent", node.url, *more) for more in ([], ["-ojson"]))
    names = [line.split()[0].split("/")[1] for line in table.out.splitlines()[1:]]
    assert len({name.rpartition("-")[0] for name in names}) == len(names) == 20
    assert names[0] in ("job-7-3", "job-7-4")
    assert "job-29-5" in names, "its kill is in no mean"
    assert "270 containers" in table.err
    assert len(json.loads(document.out)["containers"]) == 270
