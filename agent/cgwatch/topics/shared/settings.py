"""The settings that several topics go by. Each stands in the section of one topic, whose settings extend it."""

from typing import Annotated

from cgwatch.model.settings.base import Duration, TopicSection, doc


class StallSettings(TopicSection, frozen=True):
    """Every resource is judged over the same time, so that their shares add up."""

    key = "cpu"

    window_s: Annotated[Duration, doc("how far back a stall is judged, from 10s to 5m")] = Duration(30)
    startup_s: Annotated[Duration, doc("how long a new container's stall is only `info`")] = Duration(60)


class KillSettings(TopicSection, frozen=True):
    key = "memory"

    oom_expiry_s: Annotated[Duration, doc("how long an OOM kill stays a finding")] = Duration(900)
