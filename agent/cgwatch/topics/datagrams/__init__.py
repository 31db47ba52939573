"""Does a server drop UDP datagrams because its receive buffer is full, and why?"""

from cgwatch.model.curve import Curve
from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.topics.shared.sockets.judging import socket_topic
from cgwatch.topics.shared.sockets.namespace import Namespace
from cgwatch.topics.shared.sockets.queues import Overflowing, Queue, cause_titles, judge_queue

_QUEUE = Queue(
    resource="datagrams",
    reason="DatagramsDropped",
    noun="datagram",
    name="receive buffer",
    dropped=lambda counts: counts.dropped_datagrams,
    served=lambda counts: counts.read_datagrams,
    own_cause="workers-or-buffer",
)
_ADVICE = Advice(
    "workers",
    "more readers, or a larger buffer",
    Fix(
        "Add readers or replicas, or find what its readers wait for. If datagrams come in bursts, raise its "
        "SO_RCVBUF, which the node's sysctl net.core.rmem_max caps."
    ),
)


def _locate(namespace: Namespace, since_s: float) -> Overflowing:
    """Each socket counts its own drops, so the port is the one whose count rose most, or at first is highest."""
    looks = [each.tables.udp for each in namespace.looks() if each.at_s >= since_s]
    if not looks or not looks[-1]:
        return Overflowing([], "", _ADVICE, {})
    first = {each.port: each.drops for each in looks[0]}
    worst = max(looks[-1], key=lambda each: (each.drops - first.get(each.port, 0), each.drops))
    containers = namespace.pod.containers if namespace.pod else ()
    is_declared = any(each.spec and worst.port in each.spec.ports for each in containers)
    lowest, highest = namespace.port_range
    is_client = not is_declared and (worst.is_connected or lowest <= worst.port <= highest)
    excuse = "that is a client's port, and a client need not read its replies" if is_client else None
    return Overflowing([worst.port], "", _ADVICE, {}, excuse)


TOPIC = socket_topic(
    _QUEUE.resource,
    _QUEUE.reason,
    lambda namespace: judge_queue(_QUEUE, namespace, _locate),
    cause_titles(_QUEUE, "its receive buffer overflows, since it reads too slowly or the buffer is small"),
    Curve("dropped_datagrams", "The pod's dropped datagrams a second", "count", is_rare=True),
)
