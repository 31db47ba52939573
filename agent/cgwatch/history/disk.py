"""The store's files: opening today's, taking over those of older releases, and setting a damaged one aside."""

import os
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from cgwatch.history.schema import FILE_NAME, FORMAT_VERSION, connect, left_alone
from cgwatch.history.transfer import Transfer
from cgwatch.model.errors import UserError

_SUFFIXES = ("", "-wal", "-shm", "-journal")
_NOT_DAMAGE = (
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_NOMEM),
    *(sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM),
)


def error_code(error: Exception) -> int | None:
    """Return SQLite's primary result code, or None for any other error."""
    code = getattr(error, "sqlite_errorcode", None)
    return None if code is None else code & 0xFF


def is_damage(error: Exception) -> bool:
    """Whether the fault may lie in the file's contents, and not in the disk or in another process's lock."""
    return not isinstance(error, OSError | MemoryError | UserError) and error_code(error) not in _NOT_DAMAGE


class StoreFile:
    """The history's directory. A kill at any point loses nothing. Methods raise OSError, sqlite3.Error or UserError."""

    def __init__(self, directory: str) -> None:
        self.path = Path(directory, FILE_NAME)
        self.damaged = Path(directory, "history-damaged.sqlite")  # the latest file that was set aside
        self._salvaged = Path(directory, "history-salvaged.sqlite")  # while it is being written
        self._descriptor: int | None = None

    def open(self) -> sqlite3.Connection:
        """Return a connection to the file of today's format, which then holds the history of all older ones."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.release()
        if self._salvaged.exists() and not self.path.exists():  # a salvage was killed between its two renames
            _move(self._salvaged, self.path)
        _remove(self._salvaged)
        for version, older in self._files():
            if version < FORMAT_VERSION:
                self._take_over(older)
        self._descriptor = _open_privately(self.path)
        return connect(str(self.path))

    def newer_files(self) -> list[str]:
        """Return a message for each file that a newer release has left here."""
        return [left_alone(str(path), version) for version, path in self._files() if version > FORMAT_VERSION]

    def _files(self) -> list[tuple[int, Path]]:
        matches = (re.fullmatch(r"history-v([0-9]+)\.sqlite", name) for name in os.listdir(self.path.parent))
        return sorted((int(match[1]), self.path.with_name(match[0])) for match in matches if match)

    def _take_over(self, older: Path) -> None:
        """Give an older file today's name or, if an older release wrote it after a rollback, append it to today's."""
        with closing(_read_leniently(older)) as source:
            try:
                source.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # so that one rename moves all of it
            except (sqlite3.Error, ValueError) as error:
                if not is_damage(error):
                    raise
            if self.path.exists():
                with closing(connect(str(self.path))) as target:
                    transfer = Transfer(source, target)
                    if not transfer.was_done():
                        transfer.run()
        if not self.path.exists():
            _move(older, self.path)
        elif transfer.incomplete:
            _move(older, self.damaged)
        else:
            _remove(older)

    def release(self) -> None:
        """Close our own descriptor. Close the connection first, since this drops the process's locks on the file."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def is_replaced(self) -> bool:
        """Whether somebody has removed the file or put another in its place, so that writes go nowhere."""
        return self._descriptor is not None and os.fstat(self._descriptor).st_nlink == 0

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path.parent).free

    def drop_cache(self) -> None:
        """Drop the file's pages from the cache, where they would count as the agent's memory."""
        if self._descriptor is not None:
            os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def salvage(self) -> sqlite3.Connection:
        """Set the file aside, and open a new one with the rows that can be read. Close the old connection first."""
        _remove(self._salvaged)
        os.close(_open_privately(self._salvaged))
        try:
            with closing(_read_leniently(self.path)) as source, closing(connect(str(self._salvaged))) as target:
                target.execute("PRAGMA journal_mode = MEMORY").fetchall()  # a log would take as much room again
                Transfer(source, target).run()
        except BaseException:
            _remove(self._salvaged)
            raise
        _move(self.path, self.damaged)
        return self.open()


def _open_privately(path: Path) -> int:
    """Open or create a file that only our user can read. SQLite gives its log the same mode."""
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)


def _read_leniently(path: Path) -> sqlite3.Connection:
    """Open a file that may be damaged. With writable_schema, SQLite also reads one that was cut short."""
    db = sqlite3.connect(path, timeout=0, isolation_level=None)
    with suppress(sqlite3.Error, ValueError):
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA writable_schema = ON")
        db.executescript("PRAGMA cache_size = -256; PRAGMA cell_size_check = ON")
    return db


def _move(old: Path, new: Path) -> None:
    _remove(new)
    for suffix in _SUFFIXES:
        with suppress(FileNotFoundError):
            os.replace(f"{old}{suffix}", f"{new}{suffix}")


def _remove(path: Path) -> None:
    for suffix in _SUFFIXES:
        Path(f"{path}{suffix}").unlink(missing_ok=True)
