"""Settings of the burst writer."""

from typing import Annotated

from cgwatch.model.settings.base import Duration, Section, doc


class BurstSettings(Section, frozen=True):
    allow_namespace: Annotated[tuple[str, ...], doc("a namespace whose pods may ask for burst; `*` for all")] = ()
    max_percent: Annotated[int, doc("the most burst that a container gets, as a percentage of its quota")] = 100
    allow_vpa: Annotated[bool, doc("also serve pods of the VPA, which evicts a pod if burst delays its resize")] = False
    koordinator_annotations: Annotated[bool, doc("also read Koordinator's and Alibaba's annotations")] = False
    busy_percent: Annotated[int, doc("withdraw burst while the node's CPUs are busier than this; 100 for never")] = 90
    restore_after_s: Annotated[Duration, doc("how long the node must be calm before burst returns")] = Duration(60)
    dry_run: Annotated[bool, doc("log what would be written, and write nothing")] = False

    def __post_init__(self) -> None:
        if not 0 <= self.max_percent <= 100:
            raise ValueError("max-percent must be from 0 to 100: the kernel refuses a burst above the quota")
        if not 10 <= self.busy_percent <= 100:
            raise ValueError("busy-percent must be from 10 to 100")
