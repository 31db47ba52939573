"""Settings of the rescue."""

from typing import Annotated

from cgwatch.model.settings.base import Duration, Section, doc

DEFAULT_LEAD_S = Duration(4)


class RescueSettings(Section, frozen=True):
    enabled: Annotated[bool, doc("raise the limits of pods that have opted in, before a kill")] = False
    dry_run: Annotated[bool, doc("report each rescue, and change no pod")] = False
    lead_s: Annotated[Duration, doc("raise a memory limit that would be reached within this time")] = DEFAULT_LEAD_S
    memory_budget_percent: Annotated[int, doc("the most that all rescues add, of the node's allocatable memory")] = 25
    cpu_budget_percent: Annotated[int, doc("the most that all rescues add, of the node's allocatable CPU")] = 50
    reserve_percent: Annotated[int, doc("how much of the node's memory a rescue must leave free")] = 10

    def __post_init__(self) -> None:
        if not 1 <= self.lead_s <= 60:
            raise ValueError("lead must be from 1s to 1m")
        if not (0 <= self.memory_budget_percent <= 100 and 0 <= self.cpu_budget_percent <= 100):
            raise ValueError("memory-budget-percent and cpu-budget-percent must be from 0 to 100")
        if not 1 <= self.reserve_percent <= 100:
            raise ValueError("reserve-percent must be from 1 to 100")
