"""Tells a loop that hangs from one that is short of CPU, which a restart would only make worse."""

import threading
import time

_BLOCKED_AFTER_S = 5.0
_SPINNING_AFTER_CPU_S = 30.0
_MAX_SILENCE_S = 600.0


class Liveness:
    """The heartbeat of a loop. It is made on the loop's thread, which calls `beat`; one other may ask `is_hung`."""

    def __init__(self, silence_s: float) -> None:
        self._silence_s = silence_s
        self._cpu_clock = time.pthread_getcpuclockid(threading.get_ident())
        self.beat()
        self._moved_s, self._seen_cpu_s = self._beat

    def beat(self) -> None:
        self._beat = time.monotonic(), time.clock_gettime(self._cpu_clock)

    def overdue_s(self) -> float | None:
        """Return how long the loop has been silent, hung or not, if that is more than `silence_s`."""
        silent_s = time.monotonic() - self._beat[0]
        return silent_s if silent_s > self._silence_s else None

    def is_hung(self) -> bool:
        """Whether the loop has been silent for `silence_s`, and uses either no CPU or far more than a tick needs."""
        now_s, cpu_s = time.monotonic(), time.clock_gettime(self._cpu_clock)
        beat_s, beat_cpu_s = self._beat
        if cpu_s != self._seen_cpu_s:
            self._moved_s, self._seen_cpu_s = now_s, cpu_s
        is_stuck = now_s - self._moved_s > _BLOCKED_AFTER_S or cpu_s - beat_cpu_s > _SPINNING_AFTER_CPU_S
        return now_s - beat_s > (self._silence_s if is_stuck else _MAX_SILENCE_S)
