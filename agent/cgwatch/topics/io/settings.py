"""Settings of the disk checks."""

from typing import Annotated

from cgwatch.model.settings.base import TopicSection, doc


class IoSettings(TopicSection, frozen=True):
    key = "io"

    warning_percent: Annotated[float, doc("the stall by io.max or dirty pages that is a warning")] = 10
    busy_percent: Annotated[float, doc("the wait for a busy disk that is a warning")] = 20
    critical_percent: Annotated[float, doc("the stall by io.max that is critical")] = 50

    def __post_init__(self) -> None:
        if not all(1 <= each <= 100 for each in (self.warning_percent, self.busy_percent, self.critical_percent)):
            raise ValueError("a stall in percent must be from 1 to 100")
        if self.critical_percent < self.warning_percent:
            raise ValueError("critical-percent must not be below warning-percent")
