"""Is there anything that we should see and do not?"""

from collections.abc import Iterator

from cgwatch.model.doubt import COVERAGE
from cgwatch.model.finding import Reason, Undecided, by_name
from cgwatch.model.text import counted
from cgwatch.model.view import NodeView
from cgwatch.topics.base import CheckOutcome, NodeCheck, Topic

_REASONS: tuple[Reason, ...] = ("CPUThrottled", "MemoryNearLimit", "LimitDrift", "ResizeNotLanded")


def unmatched(node: NodeView) -> Iterator[CheckOutcome]:
    """Silence about a container that was never read must not pass for health."""
    if node.pod_feed.is_current and node.pod_feed.error:  # it names the pods that could not be decoded
        yield Undecided(_REASONS, node.pod_feed.error)
    missing = [
        container.subject for pod in node.pods.values() for container in pod.containers if container.lacks_cgroup
    ]
    if missing:
        count, example = counted(len(missing), "running container"), min(missing, key=by_name)
        yield Undecided(_REASONS, f"no cgroup was found for {count}, such as {example}")


TOPIC = Topic(name=COVERAGE, checks=(NodeCheck(COVERAGE, _REASONS, unmatched, every_s=10),))
