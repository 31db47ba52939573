"""Settings of the memory checks."""

from typing import Annotated

from cgwatch.model.settings.base import Duration, TopicSection, doc


class MemorySettings(TopicSection, frozen=True):
    key = "memory"

    oom_expiry_s: Annotated[Duration, doc("how long an OOM kill stays a finding")] = Duration(900)
