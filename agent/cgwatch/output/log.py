"""The log: JSON lines on standard error, or plain lines on a terminal."""

import sys
import time
from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any

from cgwatch.footprint import without
from cgwatch.model.text import printable

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

    Logger = FilteringBoundLogger
else:
    Logger = Any

_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40}
_REPEAT_S = 600.0
_MAX_TROUBLES = 64


def open_log(level: str = "info") -> Logger:
    """Use as `log.info("finding opened", reason=...)`: a fixed event name, then facts."""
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


class Troubles:
    """Logs what may come up every tick, and then keeps quiet about it for a while. Any thread may call it."""

    def __init__(self, log: Logger) -> None:
        self._log = log
        self._told_s: dict[str, float] = {}

    def tell(self, message: str) -> None:
        now_s = time.monotonic()
        recent = {key: at_s for key, at_s in list(self._told_s.items()) if now_s - at_s < _REPEAT_S}
        if message not in recent and len(recent) < _MAX_TROUBLES:
            self._told_s = {**recent, message: now_s}
            self._log.error("trouble", error=message)


def _tidy(_logger: object, _method: str, facts: MutableMapping[str, Any]) -> dict[str, Any]:
    return {
        key: printable(value) if isinstance(value, str) else value for key, value in facts.items() if value is not None
    }
