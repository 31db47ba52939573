"""Holds the store to its age and its size. Each step is a small transaction, so that the log stays small too."""

import sqlite3

from cgwatch.history.batch import CLOCK_STEPPED, EXPIRED
from cgwatch.history.chapters import AFTER_PIN_S, cut_down, pins_of
from cgwatch.history.schema import transaction
from cgwatch.model.past import STEPS_S

Position = tuple[int, float]
"""A run, and a wall time in it."""

FINE_FOR_S = 3 * 3600.0
_LONGEST_GAP_S = 86400.0  # a longer one counts as this, so that a wrong clock at boot cannot expire everything
_WHOLE_SHARE = 0.25  # of the size, below which chapters of the whole node give way only to the newest
_INCIDENT_SHARE = 0.3  # the same for those that were cut down
_LEAST_KEPT_S = {STEPS_S[0]: 900.0, STEPS_S[1]: 86400.0}  # usage that gives way before findings do
_STRIDE_S = 6 * 3600.0


def used_bytes(db: sqlite3.Connection) -> int:
    pages = _pragma(db, "page_count") - _pragma(db, "freelist_count")
    return pages * _pragma(db, "page_size")


def file_bytes(db: sqlite3.Connection) -> int:
    return _pragma(db, "page_count") * _pragma(db, "page_size")


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def expire_by_age(db: sqlite3.Connection, max_age_s: float) -> None:
    if fine := _position(db, FINE_FOR_S):
        _drop_usage(db, STEPS_S[0], fine)
    if last := _position(db, max_age_s):
        while (oldest := _oldest(db)) and oldest < last:
            _drop_before(db, min(last, _after(db, oldest, _STRIDE_S)))


def expire_by_size(db: sqlite3.Connection, max_bytes: int) -> None:
    """Frees room in the order of least worth: plain frames, repeated incidents, fine usage, and then the oldest."""
    while used_bytes(db) > max_bytes and (
        _retire_chapter(db, max_bytes * _WHOLE_SHARE)
        or _drop_incident(db, max_bytes * _INCIDENT_SHARE)
        or _thin_usage(db)
        or _drop_oldest(db)
    ):
        pass


def shrink(db: sqlite3.Connection, max_bytes: int) -> None:
    """Give free pages back to the disk where the file is well over its limit, as it is after that was lowered."""
    while _pragma(db, "freelist_count") and file_bytes(db) > max_bytes * 1.03:
        before = file_bytes(db)
        db.executescript("PRAGMA incremental_vacuum(256)")
        if file_bytes(db) == before:
            break


def _position(db: sqlite3.Connection, age_s: float) -> Position | None:
    """Return the place in the history that is `age_s` old, or None if all is younger.

    Age adds up runs and gaps, so a step of the clock does not count.
    """
    later_wall_s = None
    for run, start_wall_s, end_wall_s, why in db.execute("SELECT * FROM runs ORDER BY id DESC").fetchall():
        age_s -= 0.0 if later_wall_s is None else min(max(0.0, later_wall_s - end_wall_s), _LONGEST_GAP_S)
        if age_s <= 0:
            return run + 1, 0.0
        if age_s < end_wall_s - start_wall_s:
            return run, end_wall_s - age_s
        age_s -= end_wall_s - start_wall_s
        later_wall_s = None if why == CLOCK_STEPPED else start_wall_s
    return None


def _oldest(db: sqlite3.Connection) -> Position | None:
    oldest: Position | None = db.execute("SELECT id, start_wall_s FROM runs ORDER BY id LIMIT 1").fetchone()
    return oldest


def _after(db: sqlite3.Connection, position: Position, span_s: float) -> Position:
    """So much later, or else the end of that run."""
    run, wall_s = position
    (end_wall_s,) = db.execute("SELECT end_wall_s FROM runs WHERE id = ?", (run,)).fetchone() or (wall_s,)
    return (run, wall_s + span_s) if wall_s + span_s < end_wall_s else (run + 1, 0.0)


def _retire_chapter(db: sqlite3.Connection, floor_bytes: float) -> bool:
    oldest, count, size_bytes = db.execute(
        "SELECT min(id), count(), total(size_bytes) FROM chapters WHERE pods IS NULL"
    ).fetchone()
    if count < 2 or size_bytes <= floor_bytes:
        return False
    with transaction(db):
        if pins := pins_of(db, oldest):
            cut_down(db, oldest, pins)
        else:
            _drop_chapters(db, "id = ?", oldest)
    return True


def _drop_incident(db: sqlite3.Connection, floor_bytes: float) -> bool:
    (size_bytes,) = db.execute("SELECT total(size_bytes) FROM chapters WHERE pods NOTNULL").fetchone()
    if size_bytes <= floor_bytes:
        return False
    (least,) = db.execute("SELECT id FROM chapters WHERE pods NOTNULL ORDER BY is_repeat DESC, id LIMIT 1").fetchone()
    with transaction(db):
        _drop_chapters(db, "id = ?", least)
    return True


def _thin_usage(db: sqlite3.Connection) -> bool:
    for step_s, least_s in _LEAST_KEPT_S.items():
        last = _position(db, least_s)
        oldest = db.execute(
            "SELECT run, bucket_wall_s FROM usage WHERE step_s = ? ORDER BY run, bucket_wall_s LIMIT 1", (step_s,)
        ).fetchone()
        if last and oldest and _drop_usage(db, step_s, min(last, (oldest[0], oldest[1] + 12 * step_s))):
            return True
    return False


def _drop_oldest(db: sqlite3.Connection) -> bool:
    """The last ten minutes stay, whatever their size."""
    oldest, last = _oldest(db), _position(db, 600.0)
    if oldest is None or last is None or oldest >= last:
        return False
    (span_s,) = db.execute("SELECT total(end_wall_s - start_wall_s) FROM runs").fetchone()
    _drop_before(db, min(last, _after(db, oldest, min(_STRIDE_S, max(60.0, span_s / 50)))))
    return True


def _drop_usage(db: sqlite3.Connection, step_s: int, before: Position) -> bool:
    query = "DELETE FROM usage WHERE step_s = ?1 AND (run, bucket_wall_s) <= (?2, ?3 - ?1)"
    return db.execute(query, (step_s, *before)).rowcount > 0


def _drop_chapters(db: sqlite3.Connection, condition: str, *values: float) -> None:
    db.execute(f"DELETE FROM chunks WHERE chapter IN (SELECT id FROM chapters WHERE {condition})", values)
    db.execute(f"DELETE FROM chapters WHERE {condition}", values)


def _drop_before(db: sqlite3.Connection, position: Position) -> None:
    with transaction(db):
        for step_s in STEPS_S:
            _drop_usage(db, step_s, position)
        _drop_chapters(db, "(run, end_wall_s) < (?, ?)", *position)
        for table, end in (
            ("doubts", "end_wall_s"),
            ("pods", "coalesce(gone_wall_s, 1e99)"),
            ("findings", "coalesce(ended_wall_s, 1e99)"),
            ("marks", "wall_s"),
            ("pins", f"wall_s + {AFTER_PIN_S}"),
        ):
            db.execute(f"DELETE FROM {table} WHERE (run, {end}) < (?, ?)", position)
        db.execute(
            "DELETE FROM containers WHERE id NOT IN (SELECT container FROM usage WHERE step_s = ?)", STEPS_S[-1:]
        )
        db.execute("DELETE FROM runs WHERE id < ?", position[:1])
        db.execute("UPDATE runs SET start_wall_s = max(start_wall_s, ?2), why = ?3 WHERE id = ?1", (*position, EXPIRED))
