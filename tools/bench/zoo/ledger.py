"""The workloads' own clocks: a shared file with one byte per slot of the monotonic clock.

Workers mark the slots in which they ran as part of their work, since a separate heartbeat would itself be throttled
and change the kernel's counters. Spinner.java writes the same layout.
"""

import mmap
import threading
import time
from pathlib import Path

SLOT_NS = 200_000
SLOTS = 1 << 22  # a ring of 14 minutes, longer than any run
RAN, WANTED, DONE = 0, SLOTS, 2 * SLOTS


def slot_at(monotonic_s):
    return int(monotonic_s * 1e9) // SLOT_NS


class Ledger:
    def __init__(self, path):
        self.path, self._thread = Path(path), threading.local()
        with self.path.open("a+b") as file:
            file.truncate(3 * SLOTS)
            self._map = mmap.mmap(file.fileno(), 0)

    def work(self, cpu_s):
        """Run Python code until this thread has had that much CPU, and count it as one unit of work."""
        self.mark_unseen()
        ring, end_s = self._map, time.thread_time() + cpu_s
        while time.thread_time() < end_s:
            for _ in range(200):
                ring[time.monotonic_ns() // SLOT_NS % SLOTS] = 1
        self._thread.used_s = time.thread_time()
        self.count()

    def mark_unseen(self):
        """Mark what this thread has run since its last mark, such as HTTP or native code, as if it had just ended."""
        now_s, used_s = time.monotonic(), time.thread_time()
        self.mark(RAN, now_s - (used_s - getattr(self._thread, "used_s", used_s)), now_s)
        self._thread.used_s = used_s

    def count(self):
        index = DONE + slot_at(time.monotonic()) % SLOTS
        self._map[index] = min(255, self._map[index] + 1)

    def mark(self, plane, start_s, end_s):
        for slot in range(slot_at(start_s), slot_at(end_s) + 1):
            self._map[plane + slot % SLOTS] = 1

    def has_worked(self):
        now_s = time.monotonic()
        return self.throughput(now_s - 5, now_s) > 0

    def stall_share(self, start_s, end_s, always_wanted):
        """The share of that time in which it had work and none of it ran."""
        ran = self._read(RAN, start_s, end_s)
        if always_wanted:
            return ran.count(0) / len(ran)
        wanted = self._read(WANTED, start_s, end_s)
        return (int.from_bytes(wanted) & ~int.from_bytes(ran)).bit_count() / len(ran)

    def throughput(self, start_s, end_s):
        """Units of work a second."""
        return sum(self._read(DONE, start_s, end_s)) / (end_s - start_s)

    def _read(self, plane, start_s, end_s):
        first, count = slot_at(start_s) % SLOTS, slot_at(end_s) - slot_at(start_s)
        head = self._map[plane + first : plane + min(SLOTS, first + count)]
        return head + self._map[plane : plane + count - len(head)]
