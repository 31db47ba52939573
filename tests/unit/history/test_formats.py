"""What one release stored opens in every later one, and what a later one stored is left alone.

directory-0.1.0.tar.xz is the history directory of an agent of 0.1.0 that lived through night.py and was then killed, so
part of it is still in SQLite's log. Beside it are the answers that this agent gave just before.
"""

import json
import lzma
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing

import msgspec
import pytest

from cgwatch.history.schema import FILE_NAME
from tests.unit.history.night import FORMATS
from tools.support.kept import NIGHT_WALL_S, KeptNode

ANSWERS = json.loads(lzma.decompress((FORMATS / "directory-0.1.0-answers.json.xz").read_bytes()))
END_WALL_S = ANSWERS["300"]["until_wall_s"]

KILLED_AT_A_STEP = """
import os, signal, sqlite3, sys
from cgwatch.history.disk import StoreFile

steps_left = int(sys.argv[2])

def step(*_):
    global steps_left
    if (steps_left := steps_left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)

def connect(*args, real=sqlite3.connect, **options):
    db = real(*args, **options)
    db.set_trace_callback(lambda sql: sql.startswith(("PRAGMA wal_c", "PRAGMA user", "ALTER", "COMMIT")) and step())
    return db

sqlite3.connect = connect
sys.addaudithook(lambda event, args: event in ("os.rename", "os.remove") and os.path.exists(args[0]) and step())
getattr(StoreFile(sys.argv[1]), sys.argv[3])().close()
"""


def unpack_released(directory):
    directory.mkdir(exist_ok=True)
    with tarfile.open(FORMATS / "directory-0.1.0.tar.xz") as archive:
        for member in archive:
            (directory / member.name).write_bytes(archive.extractfile(member).read())


def night_in(directory, step_s=300):
    with KeptNode(directory, wall_s=END_WALL_S + 60) as node:
        node.tick()
        return node.past(until_wall_s=END_WALL_S, step_s=step_s)


def outline(past):
    """The Past's builtins, cut down to what tells its rows apart."""
    return {
        "findings": [(each["finding"]["message"], each["opened_wall_s"]) for each in past["findings"]],
        "marks": [(each["wall_s"], each["message"]) for each in past["marks"]],
        "pods": [(each["pod"]["uid"], each["first_wall_s"]) for each in past["pods"]],
        "chapters": [(each["start_wall_s"], each["end_wall_s"]) for each in past["chapters"]],
        "gaps": [(each["start_wall_s"], each["end_wall_s"], each["why"]) for each in past["gaps"]],
        "steps": [(each["cgroup"], len(each["usage"])) for each in past["containers"]],
    }


@pytest.mark.parametrize("step_s", [20, 300, 3600])
def test_the_directory_of_the_release_opens_whole(tmp_path, step_s):
    unpack_released(tmp_path)
    past, released = night_in(tmp_path, step_s), ANSWERS[str(step_s)]
    assert outline(msgspec.to_builtins(past)) == outline(released)
    for container, then in zip(past.containers, released["containers"], strict=True):
        for usage, values in zip(container.usage, then["usage"], strict=True):
            found = [getattr(usage, name, usage.get(name)) for name in ANSWERS["usage_fields"]]
            assert found == [float("inf") if each == "max" else each for each in values]
    assert [path.name for path in tmp_path.iterdir()] == [FILE_NAME]


def test_a_counter_that_the_release_did_not_keep_is_unknown_for_its_time(tmp_path):
    unpack_released(tmp_path)
    past = night_in(tmp_path)
    assert "memory_anon_bytes" in past.counters
    assert {usage.get("memory_anon_bytes") for each in past.containers for usage in each.usage} == {None}


def after_a_rollback(directory):
    """Today's file holds a minute of the day before, and the release has written its own file since."""
    with KeptNode(directory, wall_s=NIGHT_WALL_S - 86400) as node:
        node.deploy("earlier")
        node.live(60)
    unpack_released(directory)


def in_todays_format(directory):
    unpack_released(directory)
    night_in(directory)


@pytest.mark.parametrize(
    ("prepare", "method"),
    [
        (unpack_released, "open"),
        pytest.param(after_a_rollback, "open", marks=pytest.mark.slow),
        pytest.param(in_todays_format, "salvage", marks=pytest.mark.slow),
    ],
)
def test_a_kill_at_any_step_of_a_migration_loses_nothing(tmp_path, prepare, method):
    for step in range(100):
        prepare(directory := tmp_path / str(step))
        ended = subprocess.run([sys.executable, "-c", KILLED_AT_A_STEP, directory, str(step), method])
        found, released = outline(msgspec.to_builtins(night_in(directory))), outline(ANSWERS["300"])
        for part in ("findings", "marks"):
            assert found[part] == released[part], f"{part} after a kill at step {step}"
        assert found["chapters"][-len(released["chapters"]) :] == released["chapters"]
        if ended.returncode != -9:
            break
    assert ended.returncode == 0
    assert step >= 4, "it was killed on the way"


def test_what_the_release_wrote_after_a_rollback_is_added(tmp_path):
    after_a_rollback(tmp_path)
    assert [each.pod.name for each in night_in(tmp_path).pods] == ["earlier", "web-1", "cart-1", "calm", "web-2"]


@pytest.mark.parametrize("name", ["history-v99.sqlite", FILE_NAME])
def test_a_file_of_a_newer_release_is_left_alone(tmp_path, cgwatch, name):
    with closing(sqlite3.connect(tmp_path / name)) as db:
        db.executescript("CREATE TABLE runs (other); PRAGMA user_version = 99")
    before = (tmp_path / name).read_bytes()
    with KeptNode(tmp_path) as node:
        node.deploy("calm")
        node.live(60)
        assert [each.pod.name for each in node.past().pods] == ["calm"]
        assert "format 99, from a newer cgwatch" in " ".join(cgwatch("check", "--agent", node.url).out.split())
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("number", [-5, 2063288317])
def test_a_garbled_format_is_not_taken_for_a_newer_release(tmp_path, number):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        db.execute(f"PRAGMA user_version = {number}")
    with KeptNode(tmp_path) as node:
        node.deploy("calm")
        node.live(60)
        assert [each.pod.name for each in node.past().pods] == ["calm"]
        assert node.history.status(node.report).is_on_disk


def test_a_column_of_a_counter_that_this_release_lacks_does_no_harm(tmp_path):
    unpack_released(tmp_path)
    with closing(sqlite3.connect(tmp_path / "history-v1.sqlite")) as db:
        db.execute("ALTER TABLE usage ADD COLUMN gpu_used_us")
    assert outline(msgspec.to_builtins(night_in(tmp_path))) == outline(ANSWERS["300"])


def test_an_sqlite_that_is_too_old_gets_one_line(cgwatch, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.7.17")
    result = cgwatch("check", "--from", FORMATS / "version-1.cgw", "--since", "10m")
    assert result.err == "cgwatch: this Python has SQLite 3.7.17; run cgwatch on one with 3.24 or later\n"
    assert result.status == 2


def test_a_doubt_that_the_release_stored_is_about_every_pod(tmp_path):
    unpack_released(tmp_path)
    with closing(sqlite3.connect(tmp_path / "history-v1.sqlite", isolation_level=None)) as db:
        db.execute("INSERT INTO doubts VALUES (1, ?1, ?1 + 60, 'pod data is stale')", (NIGHT_WALL_S + 60,))
    with KeptNode(tmp_path, wall_s=END_WALL_S + 60) as node:
        node.tick()
        gaps = node.past(namespace="default").gaps
    assert [each.why for each in gaps if each.was_watched] == ["pod data is stale"]
