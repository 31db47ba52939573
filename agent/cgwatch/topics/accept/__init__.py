"""Does a server drop connections because its accept queue is full, and why?"""

from collections import Counter

from cgwatch.model.curve import Curve
from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.model.text import counted
from cgwatch.topics.shared.sockets.judging import socket_topic
from cgwatch.topics.shared.sockets.namespace import Namespace
from cgwatch.topics.shared.sockets.queues import Overflowing, Queue, cause_titles, judge_queue

_QUEUE = Queue(
    resource="accept",
    reason="AcceptQueueOverflow",
    noun="connection attempt",
    name="accept queue",
    dropped=lambda counts: counts.overflows,
    served=lambda counts: counts.accepted,
    own_cause="workers-or-backlog",
)
_MOST_NAMED = 4
_BACKLOG = "the backlog that it gives to listen(), which the pod's sysctl net.core.somaxconn caps"


def _locate(namespace: Namespace, since_s: float) -> Overflowing:
    """The kernel counts overflows for the whole namespace, so the port is the one whose queue was seen longest."""
    looks = [each.tables.queues for each in namespace.looks() if each.at_s >= since_s]
    queued = sum(map(Counter, looks), Counter[int]())
    if not queued:
        ports = sorted(looks[-1]) if looks and len(looks[-1]) <= _MOST_NAMED else []
        remark = "The queue was empty at each look, so it fills in bursts." if looks else ""
        return Overflowing(ports, remark, _advice(drains=bool(looks)), {})
    port = queued.most_common(1)[0][0]
    lengths = [each.get(port, 0) for each in looks]
    longest, drains = max(lengths), 2 * sum(2 * each < max(lengths) for each in lengths) >= len(lengths)
    remark = f"It held up to {counted(longest, 'connection')}{', and drains between bursts' if drains else ''}."
    return Overflowing([port], remark, _advice(drains), {"longest_queue": longest})


def _advice(drains: bool) -> Advice:
    if drains:
        return Advice("backlog", "a larger backlog", Fix(f"Raise {_BACKLOG}. If that is not enough, add workers."))
    text = f"Add workers or replicas, or find what its workers wait for. If clients come in bursts, raise {_BACKLOG}."
    return Advice("workers", "more workers, or a larger backlog", Fix(text))


TOPIC = socket_topic(
    _QUEUE.resource,
    _QUEUE.reason,
    lambda namespace: judge_queue(_QUEUE, namespace, _locate),
    cause_titles(_QUEUE, "its accept queue overflows, since it has too few workers or a small backlog"),
    Curve("accept_overflows", "The pod's accept queue overflows a second", "count", is_rare=True),
)
