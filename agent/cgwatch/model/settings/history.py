"""Where the agent keeps its history, and how much of it."""

from typing import Annotated

from cgwatch.model.quantity import to_bytes
from cgwatch.model.settings.base import Duration, Section, doc


class HistorySettings(Section, frozen=True):
    dir: Annotated[str | None, doc("keep history in this directory; without one, an hour is kept in memory")] = None
    max_age_s: Annotated[Duration, doc("how long history on disk is kept, from 1h")] = Duration(7 * 86400)
    max_size: Annotated[str, doc("the most that it takes of the disk, from 16Mi")] = "256Mi"

    def __post_init__(self) -> None:
        if self.max_age_s < 3600:
            raise ValueError("history.max-age must be at least 1h")
        if not 16 << 20 <= self.max_size_bytes <= 1 << 40:
            raise ValueError("history.max-size must be from 16Mi to 1Ti")

    @property
    def max_size_bytes(self) -> int:
        return to_bytes(self.max_size)
