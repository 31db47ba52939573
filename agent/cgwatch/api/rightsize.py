"""What `rightsize -o json` prints."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from cgwatch.api.common import Versioned
from cgwatch.model.action import Action
from cgwatch.model.pod import Workload


class Values(Struct, frozen=True):
    """In `current`, None is a request that is not set. In `advised` it is no advice."""

    cpu_request_cores: float | None = None
    cpu_limit_cores: float | Literal["max"] | None = None
    memory_request_bytes: int | None = None
    memory_limit_bytes: int | Literal["max"] | None = None


class Use(Struct, frozen=True):
    """Stalls are those of the worst window. None is unknown."""

    history_s: float
    cpu_busy_cores: float | None
    cpu_stall_share: float | None
    cpu_stall_estimated: bool
    memory_peak_bytes: int | None
    memory_stall_share: float | None
    oom_kills: int | None


class Freed(Struct, frozen=True):
    """Requests, over all replicas. What is added is negative."""

    cpu_cores: float = 0.0
    memory_bytes: int = 0


class RightsizeRow(Struct, frozen=True):
    namespace: str
    workload: Workload
    container: str
    replicas: int
    current: Values
    use: Use
    advised: Values
    freed: Freed
    judged: bool  # False if there is too little history
    harmed: bool  # stalled, killed or leaking at its present values
    reason: str
    action: Action | None
    needed: Values  # where `advised` would be without a cap, or the bound on one cut

    @property
    def has_advice(self) -> bool:
        return self.advised != Values()


class Totals(Struct, frozen=True):
    """Requests, over all replicas."""

    cpu_freed_cores: float
    cpu_added_cores: float
    memory_freed_bytes: int
    memory_added_bytes: int


def totals_of(rows: Sequence[RightsizeRow]) -> Totals:
    cores, sizes = [row.freed.cpu_cores for row in rows], [row.freed.memory_bytes for row in rows]
    return Totals(
        round(sum(each for each in cores if each > 0), 3),
        round(sum(-each for each in cores if each < 0), 3),
        sum(each for each in sizes if each > 0),
        sum(-each for each in sizes if each < 0),
    )


class RightsizeDocument(Versioned):
    since: str
    until: str
    rows: Sequence[RightsizeRow]
    notes: Sequence[str]
    totals: Totals
