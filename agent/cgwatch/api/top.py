"""What `top -o json` prints."""

from cgwatch.api.check import CoveringDocument
from cgwatch.api.common import LimitOrMax
from cgwatch.model.diagnosis import MINOR_SHARE
from cgwatch.model.finding import Severity, Subject


class TopRow(Subject, frozen=True, kw_only=True):
    """One container. `resource` is its worst, and `stall_share`, `cause` and `severity` are about that one."""

    node: str | None
    stall_share: float | None = None
    throttled_periods_ratio: float | None = None
    use_cores: float | None = None
    limit_cores: LimitOrMax | None = None
    working_set_bytes: int | None = None
    memory_limit_bytes: LimitOrMax | None
    cause: str | None
    severity: Severity | None  # of the open finding
    muted: bool
    stall_history: tuple[float, ...] = ()  # one for each frame, oldest first
    resource: str
    stall_shares: dict[str, float | None] = {}  # by resource
    oom_kills: int | None
    restarts: int | None = None
    request_cores: float | None = None  # None where there is none
    memory_request_bytes: int | None = None
    is_stopped: bool = False  # it was killed, or is refused tasks: worse than any stall

    @property
    def is_measured(self) -> bool:
        """Whether any stall is known. The worst resource may have none, as when it is refused tasks or descriptors."""
        return any(share is not None for share in (self.stall_share, *self.stall_shares.values()))

    @property
    def lost_share(self) -> float:
        """The stall by its worst resource, and by each other that is more than noise."""
        others = (share or 0.0 for name, share in self.stall_shares.items() if name != self.resource)
        return min(1.0, (self.stall_share or 0.0) + sum(share for share in others if share >= MINOR_SHARE))


class TopDocument(CoveringDocument, kw_only=True):
    """A row for each container, in the order of `--sort`."""

    containers: list[TopRow]
