"""Writes batches into the store, each in one transaction."""

import sqlite3

import msgspec

from cgwatch.history.batch import Batch
from cgwatch.history.schema import USAGE_COLUMNS, USAGE_KEY, transaction
from cgwatch.model.finding import Subject
from cgwatch.model.past import STEPS_S, owner_of

UPDATE_POD = """ON CONFLICT (uid) DO UPDATE SET run = excluded.run, gone_wall_s = excluded.gone_wall_s,
    workload = excluded.workload, body = excluded.body"""

_encode = msgspec.json.encode
_MERGES = {
    "total": "coalesce({0} + excluded.{0}, {0}, excluded.{0})",
    "peak": "coalesce(max({0}, excluded.{0}), {0}, excluded.{0})",
    "peak_rate": "coalesce(max({0}, excluded.{0}), {0}, excluded.{0})",
    "floor": "coalesce(min({0}, excluded.{0}), {0}, excluded.{0})",
    "last": "CASE WHEN excluded.observed_us > 0 THEN excluded.{0} ELSE coalesce(excluded.{0}, {0}) END",
}
_NAMES, _KEY = ", ".join(each.name for each in USAGE_COLUMNS), ", ".join(USAGE_KEY)
_STAGE_USAGE = "INSERT INTO staged VALUES (?1, {})".format(
    ", ".join(
        # This rounds, since no counter is negative. A total is never unlimited.
        f"CAST(?{number} * {each.scale} + 0.5 AS INTEGER)"
        if each.kind == "total"
        else f"CASE ?{number} WHEN 'max' THEN 'max' ELSE CAST(?{number} * {each.scale} + 0.5 AS INTEGER) END"
        for number, each in enumerate(USAGE_COLUMNS, start=2)
    )
)
_MERGE_USAGE = (
    f"INSERT INTO usage ({_KEY}, {_NAMES}) SELECT :step_s, :run, :wall_s / :step_s * :step_s, container, {_NAMES}"
    f" FROM staged ORDER BY container, rowid ON CONFLICT ({_KEY}) DO UPDATE SET "
    + ", ".join(f"{each.name} = {_MERGES[each.kind].format(each.name)}" for each in USAGE_COLUMNS)
)


def container_id(db: sqlite3.Connection, subject: bytes, owner: str, cgroup: str) -> int:
    """Return the ID of the container with this encoded Subject, which is added if it is new."""
    db.execute(
        """INSERT INTO containers VALUES (NULL, ?, ?, ?)
        ON CONFLICT (subject) DO UPDATE SET cgroup = coalesce(nullif(excluded.cgroup, ''), cgroup)""",
        (subject, owner, cgroup),
    )
    return int(db.execute("SELECT id FROM containers WHERE subject = ?", (subject,)).fetchone()[0])


class Store:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self.run: int | None = None  # the one being written; None until a batch begins one
        self.chapter: int | None = None
        self._containers: dict[tuple[Subject, str], int] = {}  # those of the last batch
        db.execute(f"CREATE TEMP TABLE staged (container, {_NAMES})")

    def write(self, batch: Batch) -> None:
        """Write the batch whole. After an sqlite3.Error nothing has changed, so it can be given again."""
        db, run = self.db, self.run
        with transaction(db):
            if batch.new_run:
                times = batch.start_wall_s, batch.end_wall_s
                run = db.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?)", (*times, batch.new_run)).lastrowid
            assert run is not None
            db.execute("UPDATE runs SET end_wall_s = ? WHERE id = ?", (batch.end_wall_s, run))
            self._write_pods(run, batch)
            self._write_events(run, batch)
            containers = self._write_usage(run, batch)
            chapter = self._write_frames(run, batch)
        self.run, self.chapter, self._containers = run, chapter, containers

    def _write_pods(self, run: int, batch: Batch) -> None:
        rows = (
            (pod.uid, run, wall_s, pod.namespace, pod.name, pod.workload and pod.workload.name, _encode(pod))
            for pod, wall_s in batch.pods.values()
        )
        self.db.executemany(f"INSERT INTO pods VALUES (?, ?, ?, NULL, ?, ?, ?, ?) {UPDATE_POD}", rows)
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
        doubts = ((run, each.start_wall_s, each.end_wall_s, each.why, each.about) for each in batch.doubts)
        self.db.executemany("INSERT OR REPLACE INTO doubts VALUES (?, ?, ?, ?, ?)", doubts)

    def _write_usage(self, run: int, batch: Batch) -> dict[tuple[Subject, str], int]:
        """Add the usage to the rows of each step, and return the IDs of its containers."""
        known, ids, rows = {} if batch.new_run else self._containers, {}, []
        for subject, cgroup, usage in batch.used:
            key = known.get((subject, cgroup)) or container_id(self.db, _encode(subject), owner_of(subject), cgroup)
            ids[subject, cgroup] = key
            times = usage.start_wall_s, usage.end_wall_s, usage.observed_s
            rows.append((key, *times, usage.oom_kills, usage.stall_peak_share, *usage.values))
        self.db.executemany(_STAGE_USAGE, rows)
        for step_s in STEPS_S:
            self.db.execute(_MERGE_USAGE, {"step_s": step_s, "run": run, "wall_s": int(batch.start_wall_s)})
        self.db.execute("DELETE FROM staged")
        return ids

    def _write_frames(self, run: int, batch: Batch) -> int | None:
        """Add the frames to the open chapter or to a new one, and return its ID."""
        chapter = self.chapter
        if batch.opening:
            chapter = self.db.execute(
                "INSERT INTO chapters VALUES (NULL, ?1, ?2, ?2, 0, NULL, 0)", (run, batch.start_wall_s)
            ).lastrowid
        for body in batch.packed_frames():
            self.db.execute(
                "INSERT INTO chunks SELECT ?1, coalesce(max(number) + 1, 0), ?2 FROM chunks WHERE chapter = ?1",
                (chapter, body),
            )
            self.db.execute(
                "UPDATE chapters SET end_wall_s = ?, size_bytes = size_bytes + ? WHERE id = ?",
                (batch.end_wall_s, len(body), chapter),
            )
        return chapter
