"""Does a pod lose a good part of the TCP segments that it sends, or do most pods of the node?"""

from typing import NamedTuple

from cgwatch.model.curve import Curve
from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.finding import Fix
from cgwatch.model.text import format_duration, format_share
from cgwatch.model.view import NodeView, once_a_frame
from cgwatch.topics.shared.sockets.counters import Counts
from cgwatch.topics.shared.sockets.judging import socket_topic, subject_of
from cgwatch.topics.shared.sockets.namespace import RECENT_S, Namespace, SocketTrail, rise_over

_WARNING_SHARE = 0.05  # a server that faces the internet resends up to a few percent
_CRITICAL_SHARE = 0.25
_LEAST_LOST = 30
_LEAST_PODS = 3
_OF_POD = Fix(
    "Look for what only this pod has: a bandwidth limit, a qdisc or errors on its link, or a peer that is overloaded "
    "or behind a bad path."
)
_OF_NODE = Fix(
    "Check the node's link for errors and drops (`ip -s link`), its MTU, and its provider's limits on bandwidth and "
    "packets. If they are fine, look at a peer that these pods share."
)


class _Loss(NamedTuple):
    lost: int
    share: float
    span_s: float


def _lost(rise: Counts) -> int:
    """A resent SYN is a matter of the peer, and a segment that arrived twice was late and not lost."""
    return rise.resent - rise.resent_syns - rise.resent_needlessly


def _loss(namespace: Namespace) -> _Loss | None:
    """Return the loss if it is large and has lasted, and no fuller finding explains the resent segments."""
    steps = [each for each in namespace.steps(RECENT_S) if _lost(each.rise) > 0]
    if not namespace.has_lasted(steps):
        return None
    (rise, span_s), looks = rise_over(steps), namespace.looks(RECENT_S)
    lost = _lost(rise)
    is_of_dead_peer = bool(looks) and any(each.stuck > each.working for each in looks[-1].tables.silences)
    if lost < _LEAST_LOST or rise.overflows or (is_of_dead_peer and 2 * rise.timeouts >= lost):
        return None
    share = lost / (lost + rise.sent)
    return _Loss(lost, share, span_s) if share >= _WARNING_SHARE else None


@once_a_frame
def _losing_pods(node: NodeView) -> tuple[list[_Loss], int]:
    """Return the losses of the pods and how many pods send at all, or no losses unless most of those have one."""
    trails = [(pod, SocketTrail.of(pod)) for pod in node.pods.values()]
    losses = {pod: loss for pod, trail in trails if trail.steps and (loss := _loss(Namespace(node, pod)))}
    if len(losses) < _LEAST_PODS:
        return [], 0
    sending = sum(pod in losses or bool(trail.reading and trail.reading.is_sending) for pod, trail in trails)
    return (list(losses.values()) if 2 * len(losses) > sending else []), sending


def _judge(namespace: Namespace) -> Diagnosis | None:
    if namespace.pod and not _loss(namespace):
        return None
    (losses, sending), own, excuse = _losing_pods(namespace.node), _loss(namespace), None
    evidence: dict[str, object] = {"losing_pods": len(losses), "sending_pods": sending} if losses else {}
    if losses and namespace.pod is None:
        own = sorted(losses, key=lambda each: each.share)[len(losses) // 2]
        message = (
            f"Of the {sending} pods that send on this node, {len(losses)} lose segments: "
            f"{format_share(own.share)} at the median."
        )
    elif own:
        message = (
            f"{namespace.who} had to send {format_share(own.share)} of its TCP segments again: "
            f"{own.lost} in {format_duration(own.span_s)}."
        )
        if losses:
            excuse = "most pods of the node lose segments, which is the node's finding"
            message += f" Only info, since {excuse}."
    else:
        return None
    is_nodes = bool(losses) or namespace.pod is None
    return Diagnosis(
        resource="loss",
        subject=subject_of(namespace),
        message=message,
        reason="PacketLoss",
        cause="node" if is_nodes else "pod",
        label="packet-loss",
        severity="info" if excuse else "critical" if own.share >= _CRITICAL_SHARE else "warning",
        excuse=excuse,
        evidence=evidence | {"lost_share": round(own.share, 4), "window_s": round(own.span_s, 1)},
        advice=Advice("link", f"check the {'node' if is_nodes else 'pod'}'s path", _OF_NODE if is_nodes else _OF_POD),
    )


TOPIC = socket_topic(
    "loss",
    "PacketLoss",
    _judge,
    {"pod": "the network loses its packets", "node": "the network loses the packets of most pods on its node"},
    Curve("resent_segments", "The pod's resent TCP segments a second", "count", is_rare=True),
)
