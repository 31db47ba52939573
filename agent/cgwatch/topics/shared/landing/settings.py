"""Settings of the checks that compare pods with the kernel."""

from typing import Annotated

from cgwatch.model.selector import parse_selector
from cgwatch.model.settings.base import Duration, TopicSection, doc

ALL_NODES = "*"


class ResizeSettings(TopicSection, frozen=True):
    key = "resize"

    stuck_after_s: Annotated[Duration, doc("how long a resize may wait or run before it is a warning")] = Duration(300)
    quota_tuner_nodes: Annotated[
        str | None, doc("a label selector for the nodes where another agent sets CPU quotas; `*` for all")
    ] = None

    def __post_init__(self) -> None:
        if self.quota_tuner_nodes != ALL_NODES:
            parse_selector(self.quota_tuner_nodes or "")
