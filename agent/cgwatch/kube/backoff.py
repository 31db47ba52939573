"""How long to wait before asking the API server again."""

import random
import time
from collections.abc import Callable

from cgwatch.kube.client import ApiError
from cgwatch.model.errors import OnError, is_defect


class Backoff:
    """A wait that doubles up to `max_s` and honours Retry-After. Jitter keeps agents from retrying in step."""

    def __init__(self, first_s: float, max_s: float) -> None:
        self._first_s = first_s
        self._max_s = max_s
        self._delay_s = self._retry_at_s = 0.0

    def attempt(self, work: Callable[[], None], event: str, on_error: OnError) -> None:
        """Do the work unless it failed too recently. Reports the first failure of a series, and every defect."""
        if time.monotonic() < self._retry_at_s:
            return
        try:
            work()
        except Exception as error:  # a defect must not end the caller's thread
            if not self._delay_s or is_defect(error):
                on_error(event, error)
            self.failed(error)
        else:
            self.reset()

    def failed(self, error: Exception) -> float:
        """Count a failure, and return the seconds until the next attempt is due."""
        self._delay_s = min(2 * self._delay_s or self._first_s, self._max_s)
        asked_s = min(error.retry_after_s, self._max_s) if isinstance(error, ApiError) else 0.0
        wait_s = asked_s + self._delay_s * random.uniform(0.5, 1)
        self._retry_at_s = time.monotonic() + wait_s
        return wait_s

    def reset(self) -> None:
        self._delay_s = self._retry_at_s = 0.0
