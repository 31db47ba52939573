"""The log: JSON lines on standard error, or plain lines on a terminal."""

import sys
import threading
import time
import traceback
from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any

from cgwatch.footprint import without
from cgwatch.model.errors import error_text, is_defect
from cgwatch.model.text import printable

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

    Logger = FilteringBoundLogger
else:
    Logger = Any

_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40}
_REPEAT_S = 600.0
_MAX_ERRORS = 64
_MAX_TRACEBACKS = 256


def open_log(level: str = "info") -> Logger:
    """Return the logger. Call it as `log.info("finding opened", reason=...)`: a fixed event name, then facts."""
    with without("rich"):
        import structlog

    renderer = (
        structlog.dev.ConsoleRenderer(colors=False) if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    )
    logger: Logger = structlog.wrap_logger(
        structlog.WriteLogger(sys.stderr),
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), _tidy, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(_LEVELS[level]),
    ).bind()
    return logger


class ErrorLog:
    """An `OnError` for errors that may recur every tick: logs each once in ten minutes, and its traceback only once."""

    def __init__(self, log: Logger) -> None:
        self._log = log
        self._lock = threading.Lock()
        self._logged_s: dict[tuple[str, str], float] = {}
        self._traced: set[str] = set()

    def __call__(self, event: str, error: Exception) -> None:
        self.write(event, error_text(error), "".join(traceback.format_exception(error)) if is_defect(error) else None)

    def write(self, event: str, message: str, trace: str | None = None) -> None:
        now_s = time.monotonic()
        # Tracebacks that differ only in their message are of one defect.
        place = "".join(line for line in (trace or "").splitlines() if line.startswith("  File "))
        with self._lock:
            self._logged_s = {key: at_s for key, at_s in self._logged_s.items() if now_s - at_s < _REPEAT_S}
            if place and place not in self._traced and len(self._traced) < _MAX_TRACEBACKS:
                self._traced.add(place)
            elif (event, message) in self._logged_s or len(self._logged_s) >= _MAX_ERRORS:
                return
            else:
                trace = None
            self._logged_s[event, message] = now_s
        self._log.error(event, error=message, exception=trace)


def _tidy(_logger: object, _method: str, facts: MutableMapping[str, Any]) -> dict[str, Any]:
    """Drops facts that are None, and makes text printable. Only a traceback keeps its line breaks."""
    tidied = {key: printable(value) if isinstance(value, str) else value for key, value in facts.items()}
    if trace := facts.get("exception"):
        tidied["exception"] = "\n".join(map(printable, trace.splitlines()))
    return {key: value for key, value in tidied.items() if value is not None}
