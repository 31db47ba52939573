"""Whatever the disk does, it costs history and nothing else. tests/cluster/test_history.py has real bad disks."""

import json
import lzma
import random
import sqlite3
import threading
from contextlib import closing

import pytest

from cgwatch.history import archive
from cgwatch.history.batch import NOT_WRITTEN
from cgwatch.history.disk import StoreFile
from cgwatch.history.schema import FILE_NAME
from cgwatch.model.errors import UserError
from tests.unit.history.night import FORMATS
from tools.support.agent import get
from tools.support.kept import NIGHT_WALL_S, KeptNode

NIGHT = lzma.decompress((FORMATS / "history-v1.sqlite.xz").read_bytes())


def throttle(node):
    node.deploy("new")
    node.tick()
    node.live(60, throttled=["new"])


def pods_with_findings(node):
    return {each.finding.subject.pod for each in node.past().findings}


def damaged(seed):
    rng, data = random.Random(seed), bytearray(NIGHT)
    if seed % 3 == 0:
        return data[: rng.randrange(len(data))]
    for _ in range(rng.randint(1, 20)):
        start, size = rng.randrange(len(data)), rng.choice((1, 16) if seed % 3 == 1 else (512, 4096))
        data[start : start + size] = rng.randbytes(size)
    return data


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 150))])
def test_a_truncated_or_garbled_file_opens_and_takes_new_history(tmp_path, cgwatch, seed):
    (tmp_path / FILE_NAME).write_bytes(damaged(seed))
    with KeptNode(tmp_path, wall_s=NIGHT_WALL_S + 7200) as node:
        throttle(node)
        for command in (["check"], ["top"], ["explain", "web-1"], ["advise"]):
            assert "internal error" not in cgwatch(*command, "--since", "3h", "--agent", node.url).err
        node.live(60, throttled=["new"])
        assert "new" in pods_with_findings(node)
        assert node.history.status(node.report).is_on_disk
    assert all(isinstance(error, UserError) for _, error in node.errors)


def test_what_can_be_read_of_a_truncated_file_is_kept_and_check_says_so(tmp_path, cgwatch):
    (tmp_path / FILE_NAME).write_bytes(NIGHT[:-8192])
    with KeptNode(tmp_path, wall_s=NIGHT_WALL_S + 7200) as node:
        throttle(node)
        assert pods_with_findings(node) == {"web-1", "cart-1", "new"}
        assert "found damaged" in cgwatch("check", "--agent", node.url).out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["history-damaged.sqlite", FILE_NAME]


@pytest.mark.parametrize(("table", "found", "status"), [("findings", 0, 2), ("runs", 2, 1), ("containers", 2, 1)])
def test_a_lost_table_gives_no_all_clear_and_mixes_nothing_up(tmp_path, cgwatch, table, found, status):
    (path := tmp_path / FILE_NAME).write_bytes(NIGHT)
    with closing(sqlite3.connect(path)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", (table,)).fetchone()
    path.write_bytes(NIGHT[: (page - 1) * 4096] + bytes(4096) + NIGHT[page * 4096 :])
    with KeptNode(tmp_path, wall_s=NIGHT_WALL_S + 7200) as node:
        throttle(node)
        node.on_store(lambda _: None)
        node.live(60)
        result = cgwatch("check", "--since", "03:05Z", "--until", "03:50Z", "--agent", node.url, "-o", "json")
        (new,) = node.past(kind="Pod", name="new", step_s=300).containers
    assert (len(json.loads(result.out)["findings"]), result.status) == (found, status)
    assert new.usage[0].start_wall_s >= NIGHT_WALL_S + 7200


def test_an_unusable_directory_leaves_the_hour_in_memory_and_is_tried_again(tmp_path, cgwatch, monkeypatch):
    monkeypatch.setattr(archive, "_RETRY_S", 0.0)
    (tmp_path / "history").touch()
    with KeptNode(tmp_path / "history") as node:
        node.deploy("calm")
        node.live(60)
        assert [each.pod.name for each in node.past().pods] == ["calm"]
        result = cgwatch("check", "--agent", node.url)
        assert "only an hour of history is kept" in result.out
        assert result.status == 0, "it hides no finding"
        assert b"cgwatch_history_ok 0.0" in get(f"{node.url}/metrics")[1]
        (tmp_path / "history").unlink()
        node.live(60)
        node.past()
        assert b"cgwatch_history_ok 1.0" in get(f"{node.url}/metrics")[1]


def test_a_full_disk_costs_the_oldest_frames_and_no_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(StoreFile, "free_bytes", lambda _: 0)
    (tmp_path / FILE_NAME).write_bytes(NIGHT)
    with KeptNode(tmp_path, wall_s=NIGHT_WALL_S + 7200) as node:
        node.on_store(lambda store: store.db.execute("PRAGMA max_page_count = 1").fetchall())
        throttle(node)
        for _ in range(30):
            node.live(20, throttled=["new"])
            node.on_store(lambda _: None)
        assert pods_with_findings(node) == {"web-1", "cart-1", "new"}
        status = node.history.status(node.report)
    assert "is full" in status.trouble
    assert status.lost_s < 120, "of 660"


def test_a_second_agent_leaves_the_file_of_the_first_alone(tmp_path):
    with KeptNode(tmp_path) as first:
        throttle(first)
        first.past()
        with KeptNode(tmp_path) as second:
            second.tick()
            second.past()
            assert "another agent has it open" in second.history.status(second.report).trouble
        assert pods_with_findings(first) == {"new"}


def test_a_file_that_was_removed_is_made_again(tmp_path):
    with KeptNode(tmp_path) as node:
        throttle(node)
        node.past()
        for path in tmp_path.iterdir():
            path.unlink()
        for _ in range(3):
            node.live(20, throttled=["new"])
            node.past()
    with KeptNode(tmp_path, wall_s=node.report.wall_s + 10) as later:
        later.tick()
        assert pods_with_findings(later) == {"new"}


def test_a_disk_that_hangs_holds_up_neither_the_loop_nor_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_MAX_WAITING_BYTES", 20_000)
    monkeypatch.setattr(archive, "_SLOW_AFTER_S", 0.0)
    hangs, answers = threading.Event(), threading.Event()
    with KeptNode(tmp_path, blocks=False) as node:
        node.history.archive.submit(lambda _: (hangs.set(), answers.wait(60)))
        hangs.wait(60)
        throttle(node)
        node.live(600, throttled=["new"])
        report = json.loads(get(f"{node.url}/api/v1/report")[1])
        assert [each["reason"] for each in report["findings"]] == ["CPUThrottled"]
        assert "has not answered" in report["notices"][0]
        assert get(f"{node.url}/api/v1/history/past")[0] == 503
        assert node.history.status(node.report).lost_s > 0
        monkeypatch.setattr(archive, "_SLOW_AFTER_S", 60.0)
        answers.set()
        for _ in range(3):  # played time would outrun the store's thread, and fill the small queue again
            node.on_store(lambda _: None)
            node.live(10, throttled=["new"])
        node.on_store(lambda _: None)
        past = node.past(since_wall_s=NIGHT_WALL_S)
    assert [each.why for each in past.gaps] == [NOT_WRITTEN]
    assert [each.ended_wall_s for each in past.findings] == [None], "one finding, and still open"
