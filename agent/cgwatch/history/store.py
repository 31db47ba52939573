"""Writes batches into the store, each in one transaction."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import astuple

from cgwatch.history.batch import Batch
from cgwatch.history.chunks import pack
from cgwatch.history.schema import TABLES, USAGE_COLUMNS, USAGE_NAMES
from cgwatch.history.usage import Used
from cgwatch.model.finding import Subject
from cgwatch.model.past import STEPS_S, owner_of

_encode = msgspec.json.encode
_STAGE_USAGE = "INSERT INTO staged VALUES (?, {})".format(
    ", ".join(f"CAST(round(? * {scale}) AS INTEGER)" if scale else "?" for _, scale, _ in USAGE_COLUMNS)
)
_MERGE_USAGE = (
    f"INSERT INTO usage SELECT :step_s, :run, :wall_s / :step_s * :step_s, container, {USAGE_NAMES} FROM staged"
    f" ORDER BY container, rowid ON CONFLICT DO UPDATE SET "
    + ", ".join(f"{name} = {merge.format(name)}" for name, _, merge in USAGE_COLUMNS)
)


def connect(path: str) -> sqlite3.Connection:
    """Open a store for one process, and make its tables. `:memory:` is one in memory. Raises sqlite3.Error."""
    db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False, cached_statements=48)
    try:
        # Exclusive locking keeps the log's index in our heap. A mapped one raises SIGBUS on a full disk.
        db.executescript("""
            PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 4194304;
            PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY; PRAGMA secure_delete = FAST;
            PRAGMA cell_size_check = ON;
        """)
        with transaction(db):
            for name, columns in TABLES.items():
                db.execute(f"CREATE TABLE IF NOT EXISTS {name} {columns}")
            db.execute(f"CREATE TEMP TABLE staged (container, {USAGE_NAMES})")
    except BaseException:
        db.close()
        raise
    return db


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


class Store:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self.run: int | None = None  # the one being written; None until a batch begins one, and after a failure
        self._chapter: int | None = None
        self._containers: dict[tuple[Subject, str], int] = {}  # those of the last batch

    def write(self, batch: Batch) -> None:
        """Raises sqlite3.Error, and then takes only the first batch of a new run."""
        db, run, self.run = self.db, self.run, None
        with transaction(db):
            if batch.new_run:
                times, self._containers = (batch.start_wall_s, batch.end_wall_s), {}
                run = db.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?)", (*times, batch.new_run)).lastrowid
            assert run is not None
            db.execute("UPDATE runs SET end_wall_s = ? WHERE id = ?", (batch.end_wall_s, run))
            self._write_pods(run, batch)
            self._write_events(run, batch)
            self._write_usage(run, batch)
            self._write_frames(run, batch)
        self.run = run

    def _write_pods(self, run: int, batch: Batch) -> None:
        rows = (
            (pod.uid, run, wall_s, pod.namespace, pod.name, pod.workload and pod.workload.name, _encode(pod))
            for pod, wall_s in batch.pods.values()
        )
        self.db.executemany(
            """INSERT INTO pods VALUES (?, ?, ?, NULL, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET run = excluded.run,
            gone_wall_s = NULL, workload = excluded.workload, body = excluded.body""",
            rows,
        )
        self.db.executemany("UPDATE pods SET gone_wall_s = ?2 WHERE uid = ?1", batch.gone_pods.items())

    def _write_events(self, run: int, batch: Batch) -> None:
        findings = (
            (run, serial, owner_of(each.finding.subject), each.opened_wall_s, each.ended_wall_s, _encode(each))
            for serial, each in batch.findings.items()
        )
        self.db.executemany("INSERT OR REPLACE INTO findings VALUES (?, ?, ?, ?, ?, ?)", findings)
        marks = ((run, each.wall_s, owner_of(each.subject), _encode(each)) for each in batch.marks)
        self.db.executemany("INSERT INTO marks VALUES (?, ?, ?, ?)", marks)
        self.db.executemany("INSERT OR IGNORE INTO pins VALUES (?, ?, ?, ?)", ((run, *each) for each in batch.pins))
        doubts = ((run, each.start_wall_s, each.end_wall_s, each.why) for each in batch.doubts)
        self.db.executemany("INSERT OR REPLACE INTO doubts VALUES (?, ?, ?, ?)", doubts)

    def _write_usage(self, run: int, batch: Batch) -> None:
        known = self._containers
        self._containers = ids = {each[:2]: known.get(each[:2]) or self._container_id(each) for each in batch.used}
        self.db.executemany(_STAGE_USAGE, ((ids[each[:2]], *astuple(each.usage)) for each in batch.used))
        for step_s in STEPS_S:
            self.db.execute(_MERGE_USAGE, {"step_s": step_s, "run": run, "wall_s": int(batch.start_wall_s)})
        self.db.execute("DELETE FROM staged")

    def _container_id(self, used: Used) -> int:
        ((container_id,),) = self.db.execute(
            """INSERT INTO containers VALUES (NULL, ?, ?, ?)
            ON CONFLICT DO UPDATE SET cgroup = coalesce(nullif(excluded.cgroup, ''), cgroup) RETURNING id""",
            (_encode(used.subject), owner_of(used.subject), used.cgroup),
        )
        return int(container_id)

    def _write_frames(self, run: int, batch: Batch) -> None:
        if batch.opening:
            self._chapter = self.db.execute(
                "INSERT INTO chapters VALUES (NULL, ?1, ?2, ?2, 0, NULL, 0)", (run, batch.start_wall_s)
            ).lastrowid
        for builder in filter(None, (batch.opening, batch.frames)):
            body = pack(builder.take())
            self.db.execute(
                "INSERT INTO chunks SELECT ?1, coalesce(max(number) + 1, 0), ?2 FROM chunks WHERE chapter = ?1",
                (self._chapter, body),
            )
            self.db.execute(
                "UPDATE chapters SET end_wall_s = ?, size_bytes = size_bytes + ? WHERE id = ?",
                (batch.end_wall_s, len(body), self._chapter),
            )
