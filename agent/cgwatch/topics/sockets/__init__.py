"""Reads each network namespace for the topics that judge it, and keeps its counters for metrics and history."""

from cgwatch.model.counter import Counter
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.series import Family
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.topics.base import NodeCheck, PodCheck, Topic
from cgwatch.topics.shared.sockets.counters import NODE_COUNTERS, POD_COUNTERS
from cgwatch.topics.shared.sockets.judging import REASONS, TITLE
from cgwatch.topics.shared.sockets.namespace import Namespace, SocketTrail
from cgwatch.topics.shared.sockets.tables import NODE_TABLES, POD_TABLES
from cgwatch.topics.sockets.meter import advance, check


def _totals(view: PodView | NodeView) -> dict[str, float]:
    """A pod that shares the node's network has none."""
    if (reading := SocketTrail.of(view).reading) is None:
        return {}
    return {
        "accept_overflows": reading.counts.overflows,
        "dropped_datagrams": reading.counts.dropped_datagrams,
        "resent_syns": reading.counts.resent_syns,
        "resent_segments": reading.counts.resent,
        "tcp_sockets": reading.socket_count,
    }


def _is_unread(pod: PodView, container: ContainerView, node: NodeView) -> bool:
    return not node.is_copy and container.track is not None and POD_COUNTERS.error(pod.track) is not None


def _diagnose(pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    why = Namespace(node, pod).why_unread
    caveat = why and f"Its {why}."
    return Diagnosis(resource="sockets", subject=container.subject, message=caveat or "They were read.", caveat=caveat)


def _family(name: str, total: str, help_text: str) -> Family:
    return Family(name, help_text, lambda row: row.totals.get(total))


_SERIES = (
    _family("accept_overflows_total", "accept_overflows", "Connection attempts that met a full accept queue."),
    _family("dropped_datagrams_total", "dropped_datagrams", "UDP datagrams that met a full receive buffer."),
    _family("tcp_resent_syns_total", "resent_syns", "SYN and SYN-ACK segments that were sent again."),
    _family("tcp_resent_segments_total", "resent_segments", "TCP segments that were sent again."),
    _family("tcp_sockets", "tcp_sockets", "TCP sockets, with those in TIME_WAIT, to within 5% or 10."),
)

TOPIC = Topic(
    name="sockets",
    title=TITLE,
    states=(SocketTrail,),
    collectors=(POD_COUNTERS, NODE_COUNTERS, POD_TABLES, NODE_TABLES),
    advance_node=lambda node, frame: advance(None, node) if frame.collected else None,
    advance_pod=advance,
    advances_on="non_cpu",
    totals=lambda pod, _container: _totals(pod),
    pod_totals=_totals,
    node_totals=_totals,
    counters=(
        *(
            Counter(name, "total")
            for name in ("accept_overflows", "dropped_datagrams", "resent_syns", "resent_segments")
        ),
        Counter("tcp_sockets", "peak"),
    ),
    checks=(
        PodCheck("sockets", REASONS, check, "non_cpu"),
        NodeCheck("node-sockets", REASONS, lambda node: check(None, node)),
    ),
    diagnose=_diagnose,
    is_active=_is_unread,
    is_rare=True,
    only_explains=True,
    pod_series=_SERIES,
    node_series=_SERIES,
)
