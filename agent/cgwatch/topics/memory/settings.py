"""Settings of the memory checks."""

from typing import Annotated

from cgwatch.model.settings.base import doc
from cgwatch.topics.shared.settings import KillSettings


class MemorySettings(KillSettings, frozen=True):
    warning_percent: Annotated[float, doc("the wait for memory that is a warning")] = 10
    critical_percent: Annotated[float, doc("the wait for memory that is critical")] = 50

    def __post_init__(self) -> None:
        if not 1 <= self.warning_percent <= self.critical_percent <= 100:
            raise ValueError("warning-percent and critical-percent must be from 1 to 100, and in that order")
