"""The log: JSON lines on standard error, or plain lines on a terminal."""

import sys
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


def _tidy(_logger: object, _method: str, facts: MutableMapping[str, Any]) -> dict[str, Any]:
    return {
        key: printable(value) if isinstance(value, str) else value for key, value in facts.items() if value is not None
    }
