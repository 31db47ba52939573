"""When the next sample is due. Reads no clock."""

from collections import deque

_SLOW_TICKS = 3  # in a row: a single pause is no starvation
_SLOW_TICK_S = 0.5
_MAX_PERIOD_S = 10.0  # the meters take a longer gap for a break in the data


class Pace:
    """Keeps the interval's beat. While ticks are slow, it rests as long as it works, so that probes are answered."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._due_s: float | None = None
        self._started_s = 0.0
        self._costs_s = deque([0.0], maxlen=_SLOW_TICKS)

    @property
    def is_starved(self) -> bool:
        return min(self._costs_s) > max(self._interval_s / 2, _SLOW_TICK_S)

    def rest_s(self, now_s: float) -> float:
        """A tick has ended: how long to wait for the next."""
        if self._due_s is None:
            self._due_s = now_s
            return 0.0
        self._costs_s.append(cost_s := now_s - self._started_s)
        if self.is_starved:
            self._due_s = max(self._due_s, now_s + min(cost_s, _MAX_PERIOD_S - cost_s))
        self._due_s = max(self._due_s, now_s)
        return self._due_s - now_s

    def start(self, now_s: float) -> None:
        """A tick starts: early if something woke us, late if we had to wait for a CPU, which counts as its cost."""
        assert self._due_s is not None
        self._started_s = min(now_s, self._due_s)
        if now_s >= self._due_s:
            # After a pause, do not hurry through the ticks that were missed.
            self._due_s = max(self._due_s + self._interval_s, now_s + self._interval_s / 2)
