"""What `advise -o json` prints."""

from msgspec import Struct

from cgwatch.api.check import CoveringDocument
from cgwatch.api.common import LimitOrMax
from cgwatch.model.finding import Fix, Severity


class AdviceRow(Struct, frozen=True):
    """The figures are those of the worst replica, which `pod` names."""

    namespace: str | None
    workload_kind: str | None
    workload: str | None  # a bare pod's name, or the path of a cgroup that has no pod
    container: str | None
    replicas: int
    pod: str | None
    limit_cores: LimitOrMax | None
    use_cores: float | None
    stall_share: float | None
    severity: Severity | None
    muted: bool
    reason: str | None
    cause: str | None
    change: str | None
    suggested_limit_cores: float | None
    suggested_request_cores: float | None
    message: str
    fix: Fix | None
    resource: str
    limit: str  # of that resource, as people write it


class AdviseDocument(CoveringDocument, kw_only=True):
    """One row for each container of each workload, worst first."""

    workloads: list[AdviceRow]
