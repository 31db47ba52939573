"""The store's file: opening it, and saving what can be saved of a damaged one."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from cgwatch.history.batch import STARTED
from cgwatch.history.schema import FILE_NAME, TABLES, is_sound
from cgwatch.history.store import connect, transaction
from cgwatch.model.past import STEPS_S

_SUFFIXES = ("", "-wal", "-shm", "-journal")
_NOT_DAMAGE = (
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_NOMEM),
    *(sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM),
)
_KEYS = {"usage": ("step_s", "run", "bucket_wall_s", "container"), "pins": ("run", "wall_s", "owner")}
_ROWS_AT_ONCE = 500
_CHUNKS_AT_ONCE = 4


def error_code(error: Exception) -> int | None:
    """SQLite's primary result code."""
    code = getattr(error, "sqlite_errorcode", None)
    return None if code is None else code & 0xFF


def is_damage(error: Exception) -> bool:
    """Whether the fault may lie in the file's contents, and not in the disk or in another process's lock."""
    return not isinstance(error, OSError | MemoryError) and error_code(error) not in _NOT_DAMAGE


class StoreFile:
    """Its methods raise OSError or sqlite3.Error."""

    def __init__(self, directory: str) -> None:
        self.path = Path(directory, FILE_NAME)
        self._descriptor: int | None = None

    def open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.release()
        # SQLite gives its log the mode of this file.
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
        self._remove(self.path.with_suffix(".damaged"))  # left by a salvage that was killed
        return connect(str(self.path))

    def release(self) -> None:
        """Only once the connection is closed: closing any descriptor of a file drops the process's locks on it."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def is_replaced(self) -> bool:
        """Whether somebody has removed the file or put another in its place, so that writes go nowhere."""
        return self._descriptor is not None and os.fstat(self._descriptor).st_nlink == 0

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path.parent).free

    def drop_cache(self) -> None:
        """The file's pages would count as the agent's memory."""
        if self._descriptor is not None:
            os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def salvage(self) -> sqlite3.Connection:
        """Start a new file with the rows of the old one that can be read. The old connection must be closed."""
        damaged = self.path.with_suffix(".damaged")
        for suffix in _SUFFIXES:
            with suppress(FileNotFoundError):
                os.replace(f"{self.path}{suffix}", f"{damaged}{suffix}")
        with closing(sqlite3.connect(damaged, isolation_level=None)) as old:
            with suppress(sqlite3.Error, ValueError):  # with writable_schema, a file that was cut short opens
                old.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA writable_schema = ON")
                old.executescript("PRAGMA cache_size = -256; PRAGMA cell_size_check = ON")
            db = self.open()  # which unlinks the old file, so that the two never count against a volume's limit
            incomplete = {table for table in TABLES if not _copy(old, db, table)}
        _reconcile(db, incomplete)
        return db

    @staticmethod
    def _remove(path: Path) -> None:
        for suffix in _SUFFIXES:
            Path(f"{path}{suffix}").unlink(missing_ok=True)


def _copy(old: sqlite3.Connection, new: sqlite3.Connection, table: str) -> bool:
    """From each end of the table up to the damage. Returns whether it got every row."""
    for direction in ("DESC", "ASC"):
        order = ", ".join(f"{key} {direction}" for key in _KEYS.get(table, ("rowid",)))
        with suppress(sqlite3.Error, ValueError):
            rows, is_whole = old.execute(f"SELECT * FROM {table} ORDER BY {order}"), direction == "DESC"
            while (counts := _copy_some(rows, new, table))[0]:
                is_whole &= counts[0] == counts[1]
            return is_whole
    return False


def _copy_some(rows: sqlite3.Cursor, new: sqlite3.Connection, table: str) -> tuple[int, int]:
    """How many rows were read, and how many of those were sound."""
    read: list[tuple[object, ...]] = []
    try:
        while len(read) < (_CHUNKS_AT_ONCE if table == "chunks" else _ROWS_AT_ONCE) and (row := rows.fetchone()):
            read.append(row)
    finally:
        if sound := [row for row in read if is_sound(table, row)]:
            with transaction(new):
                new.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(sound[0]))})", sound)
    return len(read), len(sound)


def _reconcile(db: sqlite3.Connection, incomplete: set[str]) -> None:
    """Rows whose parent was lost must go, or they would pass for those of the next one to get its ID."""
    with transaction(db):
        db.execute(
            """INSERT OR IGNORE INTO runs SELECT run, min(start_wall_s), max(end_wall_s), ? FROM usage
            WHERE step_s = ? GROUP BY run""",
            (STARTED, STEPS_S[-1]),
        )
        for table in ("doubts", "pods", "findings", "marks", "pins", "usage", "chapters"):
            db.execute(f"DELETE FROM {table} WHERE run NOT IN (SELECT id FROM runs)")
        db.execute("DELETE FROM usage WHERE container NOT IN (SELECT id FROM containers)")
        db.execute("DELETE FROM chunks WHERE chapter NOT IN (SELECT id FROM chapters)")
        if incomplete & {"doubts", "pods", "findings"}:
            why = "the history's file was damaged, and findings may be missing"
            db.execute("INSERT OR REPLACE INTO doubts SELECT id, start_wall_s, end_wall_s, ? FROM runs", (why,))
