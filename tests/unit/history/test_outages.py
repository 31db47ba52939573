"""What happens while the store cannot be written is there afterwards, and each gap names its own cause."""

import json
import lzma
import sqlite3
from contextlib import closing

import pytest

from cgwatch.history import archive
from cgwatch.history.batch import CLOCK_STEPPED, EXPIRED, NOT_WRITTEN, PAUSED, STARTED
from cgwatch.history.schema import FILE_NAME
from tests.unit.history.night import FORMATS, oom_kill
from tools.support.kept import NIGHT_WALL_S, KeptNode

DAY_S = 86400


def checked(cgwatch, node, since):
    return json.loads(cgwatch("check", "--since", since, "--agent", node.url, "-o", "json").out)


def causes(document):
    return [each["why"] for each in document["gaps"]]


def an_earlier_minute(directory):
    with KeptNode(directory, wall_s=NIGHT_WALL_S - 660) as node:
        node.deploy("earlier")
        node.live(60)


def locked(directory):
    """As another agent holds the file, until the connection is closed."""
    db = sqlite3.connect(directory / FILE_NAME, isolation_level=None)
    db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
    return closing(db)


def set_writable(node, is_writable):
    node.on_store(lambda store: store.db.execute(f"PRAGMA query_only = {not is_writable}"))


def a_kill_and_calm(node, seconds=120):
    cart = node.deploy("cart-1", "cart")
    node.live(60)
    oom_kill(node, cart)
    node.live(seconds, step_s=20)
    node.on_store(lambda _: None)


def assert_the_kill_is_explained(cgwatch, directory, wall_s):
    with KeptNode(directory, wall_s=wall_s + 10) as later:
        later.tick()
        result = cgwatch("explain", "cart-1", "--since", "1h", "--agent", later.url, "-o", "json")
        (cart,) = later.past(kind="Pod", name="cart-1", step_s=300).containers
    assert json.loads(result.out)["containers"][0]["cause"] == "container-limit"
    assert sum(each.oom_kills or 0 for each in cart.usage) == 1


@pytest.mark.parametrize("goes_on_s", [0, 60], ids=["the agent stops", "the agent goes on"])
def test_a_kill_while_the_store_was_busy_is_written_when_it_is_free(tmp_path, cgwatch, monkeypatch, goes_on_s):
    monkeypatch.setattr(archive, "_RETRY_S", 0.0 if goes_on_s else 60.0)
    an_earlier_minute(tmp_path)
    with locked(tmp_path) as lock, KeptNode(tmp_path) as node:
        a_kill_and_calm(node)
        lock.close()
        if goes_on_s:
            node.live(goes_on_s)
            assert causes(checked(cgwatch, node, "1h")) == [EXPIRED, STARTED]
    assert_the_kill_is_explained(cgwatch, tmp_path, node.report.wall_s)


def test_a_kill_while_the_store_was_unwritable_is_written_when_it_is_back(tmp_path, cgwatch):
    with KeptNode(tmp_path) as node:
        node.live(60)
        set_writable(node, False)
        a_kill_and_calm(node)
        assert causes(checked(cgwatch, node, "2m")) == [NOT_WRITTEN], "no all-clear meanwhile"
        set_writable(node, True)
        node.live(60)
        assert causes(checked(cgwatch, node, "1h")) == [EXPIRED]
    assert_the_kill_is_explained(cgwatch, tmp_path, node.report.wall_s)


def test_what_does_not_fit_the_queue_is_a_gap(tmp_path, cgwatch, monkeypatch):
    monkeypatch.setattr(archive, "_MAX_WAITING_BYTES", 100_000)
    with KeptNode(tmp_path) as node:
        node.live(60)
        set_writable(node, False)
        a_kill_and_calm(node, seconds=1200)
        set_writable(node, True)
        node.live(60)
        document = checked(cgwatch, node, "1h")
    assert causes(document) == [EXPIRED, NOT_WRITTEN]
    assert "oom-kill" in [each["kind"] for each in document["events"]]


def test_what_left_the_hour_in_memory_is_a_gap_after_that_of_the_restart(tmp_path, cgwatch, monkeypatch):
    monkeypatch.setattr(archive, "_RETRY_S", 0.0)
    monkeypatch.setattr(archive, "MEMORY_SPAN_S", 300.0)
    an_earlier_minute(tmp_path)
    with locked(tmp_path) as lock, KeptNode(tmp_path) as node:
        a_kill_and_calm(node, seconds=600)
        lock.close()
        node.live(60)
        assert causes(checked(cgwatch, node, "1h")) == [EXPIRED, STARTED, NOT_WRITTEN]


@pytest.mark.parametrize("table", ["usage", "containers", "marks"])
def test_a_damaged_table_is_a_doubt_and_the_file_is_set_aside(tmp_path, cgwatch, table):
    night = lzma.decompress((FORMATS / "history-v1.sqlite.xz").read_bytes())
    (path := tmp_path / "history-v1.sqlite").write_bytes(night)
    with closing(sqlite3.connect(path)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchone()
    path.write_bytes(night[: (page - 1) * 4096] + bytes(4096) + night[page * 4096 :])
    with KeptNode(tmp_path, wall_s=NIGHT_WALL_S + 7200) as node:
        node.live(60)
        span = ("--since", "2026-12-27T03:35Z", "--until", "2026-12-27T03:50Z")
        first, second = (cgwatch("top", *span, "--agent", node.url) for _ in range(2))
    assert first.status == second.status == 2
    assert "may be missing" in second.err
    assert (tmp_path / "history-damaged.sqlite").stat().st_size >= len(night)


def test_the_days_before_the_history_are_no_gap_from_a_step_back(tmp_path, cgwatch):
    with KeptNode(tmp_path) as node:
        node.live(300)
        node.frame.wall_s -= DAY_S
        node.live(300)
        assert causes(checked(cgwatch, node, "7d")) == [EXPIRED]


def test_the_days_without_an_agent_are_no_gap_from_a_step_back(tmp_path, cgwatch):
    an_earlier_minute(tmp_path)
    with KeptNode(tmp_path, wall_s=NIGHT_WALL_S + 6 * DAY_S) as node:
        node.live(60)
        node.frame.wall_s -= 200
        node.live(300)
        assert causes(checked(cgwatch, node, "7d")) == [EXPIRED, STARTED]


@pytest.mark.parametrize(("pause_s", "step_s", "cause"), [(3600, 10, PAUSED), (60, 3600, CLOCK_STEPPED)])
def test_a_pause_with_a_step_is_named_for_the_longer(tmp_path, cgwatch, pause_s, step_s, cause):
    with KeptNode(tmp_path) as node:
        node.live(60)
        node.frame.monotonic_s += pause_s
        node.frame.wall_s += pause_s + step_s
        node.live(60)
        assert causes(checked(cgwatch, node, "7d")) == [EXPIRED, cause]
