"""Slow work beside the loop."""

import queue
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cgwatch.model.errors import OnError

JobT = TypeVar("JobT", bound=Hashable)


class Worker(Generic[JobT]):
    """One thread, started on first use, which takes all waiting jobs at once. A job that is under way is not queued
    again, and past `max_jobs` none is: whoever still wants it asks again."""

    def __init__(self, name: str, work: Callable[[list[JobT]], None], on_error: OnError, max_jobs: int = 256) -> None:
        self._name = name
        self._work = work
        self._on_error = on_error
        self._max_jobs = max_jobs
        self._queue: queue.SimpleQueue[JobT | None] = queue.SimpleQueue()
        self._unfinished: set[JobT] = set()
        self._started = False

    @property
    def job_count(self) -> int:
        return len(self._unfinished)

    def submit(self, *jobs: JobT) -> None:
        for job in jobs:
            if job not in self._unfinished and len(self._unfinished) < self._max_jobs:
                self._unfinished.add(job)
                self._queue.put(job)
        if self._unfinished and not self._started:
            # A daemon thread, so that a request to a frozen server cannot hold up our exit.
            threading.Thread(target=self._run, name=self._name, daemon=True).start()
            self._started = True

    def close(self) -> None:
        self._queue.put(None)

    def _run(self) -> None:
        while True:
            taken = [self._queue.get()]
            while not self._queue.empty():
                taken.append(self._queue.get())
            jobs = [job for job in taken if job is not None]
            if len(jobs) < len(taken):
                return
            try:
                self._work(jobs)
            except Exception as error:  # the thread must outlive any one job
                self._on_error(f"{self._name} failed", error)
            self._unfinished.difference_update(jobs)
