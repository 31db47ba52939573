"""The agent's store, on a thread of its own. Whatever the disk does, the loop only ever puts a batch in a queue."""

import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeVar

from cgwatch.history.batch import Batch
from cgwatch.history.disk import StoreFile, error_code, is_damage
from cgwatch.history.expiry import expire_by_age, expire_by_size, file_bytes, shrink
from cgwatch.history.store import Store, connect
from cgwatch.model.errors import OnError, UserError
from cgwatch.model.past import HistoryStatus
from cgwatch.model.settings.history import HistorySettings
from cgwatch.model.text import format_duration, format_time

T = TypeVar("T")

MEMORY_SPAN_S = 3600.0
MEMORY_BYTES = 11 << 20
_MAX_WAITING_BYTES = 3 << 20
_SLOW_AFTER_S = 20.0
_RETRY_S = 60.0
_AGE_EVERY_S = 600.0
_DAMAGE_SHOWN_S = 3600.0
_ROOM_BYTES = 4 << 20  # with this much free, a disk that was full is no longer
_CLOSE_WAIT_S = 3.0


class Archive:
    """Without a directory, or while it cannot be used, an hour is kept in memory.

    With `blocks`, `offer` waits for room: for a source that can wait, such as a recording.
    """

    def __init__(self, settings: HistorySettings, on_error: OnError, blocks: bool = False) -> None:
        self._settings = settings
        self._on_error = on_error
        self._blocks = blocks
        self._file = StoreFile(settings.dir) if settings.dir else None
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._offered_bytes = self._taken_bytes = 0  # each is written by one thread at a time, and so are the next two
        self._refused_s = self._failed_s = 0.0
        self._is_broken = False  # a batch of the latest run was lost
        self._busy_since_s: float | None = None
        self._store: Store
        self._is_on_disk = False
        self._size_bytes = 0
        self._fault: str | None = None
        self._damaged: tuple[float, str] | None = None
        self._full_bytes: int | None = None  # while the disk is full, the size that the store keeps to
        self._retry_due_s = self._aged_wall_s = 0.0
        self._thread = threading.Thread(target=self._work, name="history", daemon=True)
        self._thread.start()

    def offer(self, batch: Batch) -> bool:
        if batch.new_run:
            self._is_broken = False
        waiting_bytes = self._offered_bytes - self._taken_bytes
        if waiting_bytes and waiting_bytes + batch.size_bytes > _MAX_WAITING_BYTES:
            if not self._blocks:
                self._is_broken = True
            else:
                self.submit(lambda _: None).result()
        if self._is_broken:
            self._refused_s += batch.end_wall_s - batch.start_wall_s
            return False
        self._offered_bytes += batch.size_bytes
        self._jobs.put(partial(self._take, batch, batch.size_bytes))
        return True

    def submit(self, read: Callable[[Store], T]) -> "Future[T]":
        """Run this on the store's thread, after the batches that have been offered."""
        future: Future[T] = Future()
        self._jobs.put(partial(self._read, read, future))
        return future

    def status(self, now_wall_s: float) -> HistoryStatus:
        trouble = self.stall or self._fault
        if trouble is None and self._full_bytes is not None:
            trouble = f"the disk of {self._settings.dir} is full, so less history is kept"
        if trouble is None and self._damaged and time.monotonic() - self._damaged[0] < _DAMAGE_SHOWN_S:
            trouble = self._damaged[1]
        return HistoryStatus(now_wall_s, self._is_on_disk, self._size_bytes, self._refused_s + self._failed_s, trouble)

    @property
    def stall(self) -> str | None:
        busy_since_s = self._busy_since_s
        if busy_since_s is None or (busy_s := time.monotonic() - busy_since_s) < _SLOW_AFTER_S:
            return None
        return f"history is not being kept: its disk has not answered for {format_duration(busy_s)}"

    def close(self) -> None:
        """Writes what is waiting, unless the disk is too slow."""
        self._jobs.put(None)
        self._thread.join(_CLOSE_WAIT_S)

    def _work(self) -> None:
        self._busy_since_s = time.monotonic()
        self._store = Store(connect(":memory:"))
        self._try_disk()
        self._busy_since_s = None
        while job := self._jobs.get():
            self._busy_since_s = time.monotonic()
            job()
            self._busy_since_s = job = None
        self._close_store()

    def _read(self, read: Callable[[Store], T], future: "Future[T]") -> None:
        if not future.set_running_or_notify_cancel():
            return
        store = self._store
        try:
            future.set_result(read(store))
        except Exception as error:
            future.set_exception(error)
            # A reader that outlived its connection says nothing about the file.
            if not isinstance(error, sqlite3.ProgrammingError):
                self._recover(error)

    def _take(self, batch: Batch, size_bytes: int) -> None:
        is_written = False
        try:
            if self._file and (self._file.is_replaced() or not self._is_on_disk):
                self._try_disk()
            if batch.new_run or self._store.run is not None:
                self._store.write(batch)
                is_written = True
                self._fault = self._fault if self._file and not self._is_on_disk else None
                self._expire(batch.end_wall_s)
        except Exception as error:
            self._recover(error)
        finally:
            self._taken_bytes += size_bytes
        if not is_written:
            self._failed_s += batch.end_wall_s - batch.start_wall_s
            self._is_broken = True

    def _expire(self, wall_s: float) -> None:
        db, max_age_s, max_bytes = self._store.db, MEMORY_SPAN_S, MEMORY_BYTES
        if self._file and self._is_on_disk:
            # The rest is for the log, and for the batch that comes before the next expiry.
            size_bytes = self._settings.max_size_bytes
            max_age_s, max_bytes = self._settings.max_age_s, int((size_bytes - (6 << 20)) / 1.03)
            if self._full_bytes is not None and self._file.free_bytes() > _ROOM_BYTES:
                self._full_bytes = None
            max_bytes = max_bytes if self._full_bytes is None else min(max_bytes, self._full_bytes)
            self._file.drop_cache()
        if abs(wall_s - self._aged_wall_s) >= min(_AGE_EVERY_S, max_age_s / 30):
            self._aged_wall_s = wall_s
            expire_by_age(db, max_age_s)
        expire_by_size(db, max_bytes)
        if self._full_bytes is None:  # or others would take the room, and the history would dwindle
            shrink(db, max_bytes)
        self._size_bytes = file_bytes(db)

    def _try_disk(self, salvage: bool = False) -> None:
        """Leaves a store in memory, and the fault, if the file cannot be opened."""
        if self._file is None or (not self._is_on_disk and time.monotonic() < self._retry_due_s):
            return
        if self._is_on_disk:
            self._close_store()
            self._store, self._is_on_disk = Store(connect(":memory:")), False
        self._retry_due_s = time.monotonic() + _RETRY_S
        try:
            try:
                db = self._file.salvage() if salvage else self._file.open()
            except (sqlite3.Error, ValueError) as error:
                if salvage or not is_damage(error):
                    raise
                self._note_damage(error)
                db = self._file.salvage()
        except Exception as error:
            self._note_fault(f"only an hour of history is kept, in memory: cannot use {self._settings.dir}", error)
            return
        self._store.db.close()
        self._store, self._is_on_disk, self._fault = Store(db), True, None

    def _recover(self, error: Exception) -> None:
        is_new_damage = self._damaged is None or time.monotonic() - self._damaged[0] > 10 * _RETRY_S
        if self._is_on_disk and is_damage(error) and is_new_damage:
            self._note_damage(error)
            self._try_disk(salvage=True)
            return
        self._note_fault(f"history is not being kept in {self._settings.dir or 'memory'}", error)
        if self._is_on_disk and error_code(error) == sqlite3.SQLITE_FULL:
            # Room that is freed inside the file can be used again.
            with suppress(sqlite3.Error):
                if self._full_bytes is None:
                    self._full_bytes = int(file_bytes(self._store.db) * 0.8)
                self._store.db.execute("PRAGMA wal_checkpoint")
                expire_by_size(self._store.db, self._full_bytes)

    def _note_damage(self, error: Exception) -> None:
        why = f"the history's file was found damaged at {format_time(time.time())} ({error}); some of it may be lost"
        self._damaged = time.monotonic(), why
        self._on_error("history damaged", UserError(why))

    def _note_fault(self, what: str, error: Exception) -> None:
        cause = "another agent has it open" if error_code(error) == sqlite3.SQLITE_BUSY else None
        self._fault = f"{what}: {cause or getattr(error, 'strerror', None) or error}"
        is_expected = isinstance(error, OSError | sqlite3.Error)
        self._on_error("history failed", UserError(self._fault) if is_expected else error)

    def _close_store(self) -> None:
        with suppress(sqlite3.Error, OSError):
            self._store.db.close()
            if self._file:
                self._file.release()
