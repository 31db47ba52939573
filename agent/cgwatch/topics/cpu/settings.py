"""Settings of stalls and their causes."""

from typing import Annotated

from cgwatch.model.settings.base import doc
from cgwatch.topics.shared.settings import StallSettings


class CpuSettings(StallSettings, frozen=True):
    warning_percent: Annotated[float, doc("the stall by a quota that is a warning")] = 10
    critical_percent: Annotated[float, doc("the stall by a quota that is critical")] = 50
    contended_percent: Annotated[float, doc("the wait for a CPU that is a warning")] = 25

    def __post_init__(self) -> None:
        if not 10 <= self.window_s <= 300:
            raise ValueError("window must be from 10s to 5m")
        if not all(1 <= each <= 100 for each in (self.warning_percent, self.critical_percent, self.contended_percent)):
            raise ValueError("a stall in percent must be from 1 to 100")
        if self.critical_percent < self.warning_percent:
            raise ValueError("critical-percent must not be below warning-percent")
