"""What may be said of a resize while the pod data is stale."""

from collections.abc import Iterable, Iterator

from cgwatch.model.finding import Reason, Undecided
from cgwatch.model.view import NodeView, PodView
from cgwatch.topics.base import CheckOutcome, Claim

STALE = "the pod data is stale, so no resize is judged"


def unless_stale(
    claims: Iterable[Claim], reasons: tuple[Reason, ...], view: PodView, node: NodeView
) -> Iterator[CheckOutcome]:
    """Yield the claims. On stale pod data, keep their findings as they are instead: an outage is no recovery."""
    if node.pod_feed.state != "stale":
        yield from claims
        return
    # Without a cgroup the pod has gone, unknown to us.
    yield Undecided(reasons, STALE, only=frozenset(claim.finding.key for claim in claims if view.track))
