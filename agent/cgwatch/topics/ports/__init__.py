"""Is a client running out of ports for one destination? That moves no counter, so this goes by the socket table."""

from ipaddress import ip_address

from cgwatch.model.curve import Curve
from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.finding import Fix
from cgwatch.model.text import format_share
from cgwatch.topics.shared.sockets.judging import socket_topic, subject_of
from cgwatch.topics.shared.sockets.namespace import RECENT_S, Namespace
from cgwatch.topics.shared.sockets.peer import named

_WARNING_SHARE = 0.8
_CRITICAL_SHARE = 0.95
_CURES = {
    "time-wait": (
        "reuse connections",
        "Keep connections to it open and reuse them, with keep-alive or a pool. Until then, set the pod's sysctl "
        "net.ipv4.tcp_tw_reuse to 1 where the kubelet allows that, or widen net.ipv4.ip_local_port_range.",
    ),
    "not-closed": (
        "close its connections",
        "The peer has closed these connections and the program has not. Fix that leak: a restart only buys time.",
    ),
    "open-connections": (
        "fewer connections, or more ports",
        "Cap its pool of connections, or widen the pod's sysctl net.ipv4.ip_local_port_range.",
    ),
}


def _judge(namespace: Namespace) -> Diagnosis | None:
    looks, trail = namespace.looks(2 * RECENT_S), namespace.trail
    if not looks or (crowd := looks[-1].tables.crowd) is None or trail.reading is None:
        return None
    lowest, highest = namespace.port_range  # an init container may have widened it
    size = max(highest, crowd.highest_port) - min(lowest, crowd.lowest_port) + 1
    is_reusing = trail.reused_s is not None and trail.reused_s > namespace.node.now_s - 2 * RECENT_S
    time_wait = 0 if is_reusing or ip_address(crowd.peer.address).is_loopback else crowd.time_wait
    counts = {
        "time-wait": time_wait,
        "not-closed": crowd.close_wait,
        "open-connections": crowd.count - crowd.time_wait - crowd.close_wait,
    }
    used = min(size, sum(counts.values()))
    if min(used, trail.reading.socket_count * 1.1) < _WARNING_SHARE * size:  # the count is fresher than the table
        return None
    cause, (peer, evidence) = max(counts, key=counts.__getitem__), named(crowd.peer, namespace.node)
    state = {"time-wait": "in TIME_WAIT", "not-closed": "in CLOSE_WAIT", "open-connections": "open"}[cause]
    return Diagnosis(
        resource="ports",
        subject=subject_of(namespace),
        message=f"{namespace.who} uses {'about ' * looks[-1].tables.is_sample}{used} of its {size} ports for {peer}; "
        f"{format_share(counts[cause] / sum(counts.values()))} of those connections are {state}. "
        "With no port left, connect() fails with EADDRNOTAVAIL.",
        limit_text=f"{size} ports",
        reason="PortsExhausted",
        cause=cause,
        label=f"ports-{cause}",
        severity="critical" if used >= _CRITICAL_SHARE * size else "warning",
        evidence=evidence | {"used_ports": used, "limit_ports": size},
        advice=Advice("ports", _CURES[cause][0], Fix(_CURES[cause][1])),
    )


TOPIC = socket_topic(
    "ports",
    "PortsExhausted",
    _judge,
    {
        "time-wait": "it runs out of ports, since each closed connection keeps one for a minute",
        "not-closed": "it runs out of ports, since it does not close its connections",
        "open-connections": "it runs out of ports, since it holds too many connections to one peer",
    },
    Curve("tcp_sockets", "The pod's TCP sockets", "count", is_rare=True),
)
