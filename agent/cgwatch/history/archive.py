"""The agent's store, on a thread of its own. Whatever the disk does, the loop only ever puts a batch in a queue."""

import math
import queue
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from typing import TypeVar

from cgwatch.history.batch import EXPIRED, NOT_WRITTEN, Batch
from cgwatch.history.disk import StoreFile, error_code, is_damage
from cgwatch.history.expiry import expire_by_age, expire_by_size, file_bytes, shrink
from cgwatch.history.schema import check_sqlite, connect
from cgwatch.history.store import Store
from cgwatch.history.transfer import Transfer
from cgwatch.model.errors import OnError, UserError
from cgwatch.model.past import HistoryStatus
from cgwatch.model.settings.history import HistorySettings
from cgwatch.model.text import format_duration, format_time

T = TypeVar("T")

MEMORY_SPAN_S = 3600.0
MEMORY_BYTES = 11 << 20
_MAX_WAITING_BYTES = 8 << 20
_SLOW_AFTER_S = 20.0
_RETRY_S = 60.0
_AGE_EVERY_S = 600.0
_NOTICE_SHOWN_S = 3600.0
_ROOM_BYTES = 4 << 20  # with this much free, a disk that was full is no longer
_CLOSE_WAIT_S = 3.0


class Archive:
    """Writes batches and runs queries, in the order in which they come.

    Without a directory, or while it cannot be opened, an hour is kept in memory. Batches that an open file does not
    take wait in a queue. Both are written when the disk returns.
    With `blocks`, `offer` waits for room: for a source that can wait, such as a recording.
    """

    def __init__(self, settings: HistorySettings, on_error: OnError, blocks: bool = False) -> None:
        check_sqlite()
        self._settings = settings
        self._on_error = on_error
        self._blocks = blocks
        self._file = StoreFile(settings.dir) if settings.dir else None
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._waiting: deque[Batch] = deque()
        self._refused_s = self._failed_s = 0.0  # two sums, so that each is written by one thread
        self._is_broken = False  # a batch of the latest run was lost
        self._busy_since_s: float | None = None
        self._store: Store
        self._is_on_disk = False
        self._size_bytes = 0
        self._fault: str | None = None
        self._notice = -math.inf, ""  # when it was given, and its text
        self._first_in_memory: tuple[float, str] | None = None  # when the store in memory began, and why
        self._full_bytes: int | None = None  # while the disk is full, the size that the store keeps to
        self._retry_due_s = self._salvage_due_s = self._aged_wall_s = 0.0
        self._thread = threading.Thread(target=self._work, name="history", daemon=True)
        self._thread.start()

    def offer(self, batch: Batch) -> bool:
        """Queue the batch. Returns False if it is lost, and then only a batch that begins a new run is taken."""
        if batch.new_run:
            self._is_broken = False
        if self._blocks and not self._has_room(batch):
            self.submit(lambda _: None).result()
        if self._is_broken or not self._has_room(batch):
            self._is_broken = True
            self._refused_s += batch.end_wall_s - batch.start_wall_s
        else:
            self._waiting.append(batch)
        is_taken = not self._is_broken
        if is_taken or self._jobs.empty():
            self._jobs.put(self._write_waiting)
        return is_taken

    def _has_room(self, batch: Batch) -> bool:
        waiting_bytes = sum(each.size_bytes for each in self._waiting.copy())
        return not waiting_bytes or waiting_bytes + batch.size_bytes <= _MAX_WAITING_BYTES

    def submit(self, read: Callable[[Store], T]) -> "Future[T]":
        """Run this on the store's thread, after the batches that have been offered."""
        future: Future[T] = Future()
        self._jobs.put(partial(self._read, read, future))
        return future

    def status(self, now_wall_s: float) -> HistoryStatus:
        trouble = self.stall or self._fault
        if trouble is None and self._full_bytes is not None:
            trouble = f"the disk of {self._settings.dir} is full, so less history is kept"
        if trouble is None and time.monotonic() - self._notice[0] < _NOTICE_SHOWN_S:
            trouble = self._notice[1]
        return HistoryStatus(now_wall_s, self._is_on_disk, self._size_bytes, self._refused_s + self._failed_s, trouble)

    @property
    def stall(self) -> str | None:
        busy_since_s = self._busy_since_s
        if busy_since_s is None or (busy_s := time.monotonic() - busy_since_s) < _SLOW_AFTER_S:
            return None
        return f"history is not being kept: its disk has not answered for {format_duration(busy_s)}"

    def close(self) -> None:
        """Write what is waiting, unless the disk is too slow."""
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
        self._retry_due_s = 0.0
        if not self._is_on_disk:
            self._try_disk()
        self._write_waiting()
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

    def _write_waiting(self) -> None:
        """Write the queue's batches. One that the disk refuses stays first in it, until the next call."""
        while self._waiting:
            batch, self._busy_since_s = self._waiting[0], time.monotonic()
            try:
                self._write(batch)
            except Exception as error:
                self._recover(error)
                if self._is_on_disk and not is_damage(error):
                    for each in self._waiting.copy():
                        each.packed_frames()  # so that more of them fit
                    return
                self._store.run = None
            self._waiting.popleft()
            if self._store.run is None:
                self._failed_s += batch.end_wall_s - batch.start_wall_s
                self._is_broken = True
                continue
            try:
                self._expire(batch.end_wall_s)
            except Exception as error:
                self._recover(error)

    def _write(self, batch: Batch) -> None:
        if self._file and (self._file.is_replaced() or not self._is_on_disk):
            self._try_disk()
        if batch.new_run or self._store.run is not None:
            self._store.write(batch)
        if self._is_on_disk or not self._file:
            self._fault = None
        elif batch.new_run and not self._first_in_memory:
            self._first_in_memory = batch.start_wall_s, batch.new_run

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
        """Open the file, and move what is in memory into it. If that fails, note why and stay in memory."""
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
            with ExitStack() as on_failure:
                on_failure.callback(db.close)
                for message in self._file.newer_files():
                    self._give_notice("history is newer", message)
                store = self._moved_into(db)
                on_failure.pop_all()
        except Exception as error:
            self._note_fault(f"only an hour of history is kept, in memory: cannot use {self._settings.dir}", error)
            return
        self._store.db.close()
        self._store, self._is_on_disk, self._fault, self._first_in_memory = store, True, None, None

    def _moved_into(self, db: sqlite3.Connection) -> Store:
        """Append the store in memory to the file, and return a store on the file that goes on with the same run."""
        memory, store = self._store, Store(db)
        if self._first_in_memory is None:
            return store
        if memory.db.execute("UPDATE runs SET why = ? WHERE why = ?", (NOT_WRITTEN, EXPIRED)).rowcount:
            # An empty run marks where the lost time began, since the gap before it has another cause.
            memory.db.execute("INSERT OR IGNORE INTO runs VALUES (0, ?1, ?1, ?2)", self._first_in_memory)
        transfer = Transfer(memory.db, db)
        transfer.run()
        store.run = memory.run and memory.run + transfer.run_shift
        store.chapter = memory.chapter and memory.chapter + transfer.chapter_shift
        return store

    def _recover(self, error: Exception) -> None:
        if self._is_on_disk and is_damage(error) and time.monotonic() >= self._salvage_due_s:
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
        assert self._file
        self._salvage_due_s = time.monotonic() + 10 * _RETRY_S
        found = f"the history's file was found damaged at {format_time(time.time())} ({error})"
        self._give_notice("history damaged", f"{found}; some of it may be lost, and it is kept as {self._file.damaged}")

    def _give_notice(self, event: str, message: str) -> None:
        self._notice = time.monotonic(), message
        self._on_error(event, UserError(message))

    def _note_fault(self, what: str, error: Exception) -> None:
        cause = "another agent has it open" if error_code(error) == sqlite3.SQLITE_BUSY else None
        self._fault = f"{what}: {cause or getattr(error, 'strerror', None) or error}"
        is_expected = isinstance(error, OSError | sqlite3.Error | UserError)
        self._on_error("history failed", UserError(self._fault) if is_expected else error)

    def _close_store(self) -> None:
        with suppress(sqlite3.Error, OSError):
            self._store.db.close()
            if self._file:
                self._file.release()
