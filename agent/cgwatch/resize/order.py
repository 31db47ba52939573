"""What a run is asked to do, and within which bounds."""

from collections.abc import Callable

from msgspec import Struct

from cgwatch.model.action import Edit
from cgwatch.model.pod import Pod
from cgwatch.recommend.bounds import Bounds

Change = Callable[[Pod], tuple[Edit, ...]]
"""Returns the edits that a pod still needs. Raises `changes.UnfitError` if the pod cannot take them."""
_PATIENCE_S = 30.0


class Order(Struct, frozen=True, kw_only=True):
    """The request for one run. With neither `change` nor `undo`, it tries the recommended cure and adjusts it."""

    run_id: str  # no other run has it
    change: Change | None = None
    undo: bool = False
    dry_run: bool = False
    may_restart: bool = False
    is_for_template: bool = False  # what an earlier fix proved is to be kept, and not improved on
    target_share: float | None = None
    container: str | None = None  # cure only this one
    batch: int = 2
    duration_s: float = 20.0  # of each measurement
    timeout_s: float = 120.0  # for a resize to land, and for a node or the API server to answer
    bounds: Bounds = Bounds()
    hpa_resources: frozenset[str] | None = frozenset()  # those that an HPA scales the workload on; None if unknown
    vpa_sets: frozenset[tuple[str, str]] | None = None  # containers and resources; None to go by the pod's annotations
    silent_nodes: dict[str, str] = {}  # those whose agent is known not to answer, and why

    def patience_s(self, is_urgent: bool = False) -> float:
        """Return how long to bear a failing API server or a container that is down. A rollback is urgent."""
        return self.timeout_s if is_urgent else min(_PATIENCE_S, self.timeout_s)
