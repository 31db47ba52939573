"""Does a client wait for a peer that does not answer? A peer that refuses has answered, and is no finding."""

from cgwatch.model.curve import Curve
from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.finding import Fix
from cgwatch.model.text import counted, format_duration
from cgwatch.topics.shared.sockets.judging import socket_topic, subject_of
from cgwatch.topics.shared.sockets.namespace import RECENT_S, Namespace, rise_over
from cgwatch.topics.shared.sockets.peer import named
from cgwatch.topics.shared.sockets.tables import Endpoint, SilentPeer

_LASTING_S = 28.0  # a peer that restarts is back sooner
_LEAST_SIGHTINGS = 3
_MOST_PEERS = 10  # more at once are taken for a scan
_SURE_RETRIES = 3  # loss alone seldom costs one connection this many
_ADVICE = Advice(
    "peer",
    "check the peer, and the path to it",
    Fix(
        "See that the peer is up and accepts connections; if it is a pod, run `kubectl cgwatch explain` on it. "
        "Then look for a NetworkPolicy, a firewall or a route that drops the packets."
    ),
)


def _sightings(namespace: Namespace) -> dict[Endpoint, list[tuple[float, SilentPeer]]]:
    """Return the looks at which each peer was silent, since it was last seen to answer."""
    steps = namespace.steps(RECENT_S)
    rise = rise_over(steps)[0] if steps else None
    mostly_fails = rise is not None and 2 * rise.resent_syns >= rise.dialled
    overflows = any(each.rise.overflows for each in namespace.steps())  # these explain the silence of its own ports
    found: dict[Endpoint, list[tuple[float, SilentPeer]]] = {}
    misses: dict[Endpoint, int] = {}
    for at_s, tables in namespace.looks():
        for each in (each for each in tables.silences if not (each.is_own and overflows)):
            if not each.working or each.retries >= (1 if mostly_fails else _SURE_RETRIES):
                found.setdefault(each.peer, []).append((at_s, each))
        for peer in list(found):  # a client may pause between two attempts
            misses[peer] = 0 if found[peer][-1][0] == at_s else misses.get(peer, 0) + 1
            if misses[peer] > 1:
                del found[peer]
    return {peer: seen for peer, seen in found.items() if any(each.retries for _, each in seen)}


def _judge(namespace: Namespace) -> Diagnosis | None:
    looks, subject = namespace.looks(2 * RECENT_S), subject_of(namespace)
    if not looks or not (sightings := _sightings(namespace)):
        return None
    if len(sightings) > _MOST_PEERS:
        count, example = looks[-1].tables.silent_count, min(sightings)
        note = f"{namespace.who} gets no answer from {count} peers, such as {example}. A scan looks the same."
        return Diagnosis(resource="peers", subject=subject, message=note, caveat=note)
    endpoint = max(sightings, key=lambda peer: (len(sightings[peer]), sightings[peer][-1][1].connecting, peer))
    seen, (peer, evidence) = sightings[endpoint], named(endpoint, namespace.node)
    span_s, latest = seen[-1][0] - seen[0][0], seen[-1][1]
    if len(seen) < _LEAST_SIGHTINGS or span_s < _LASTING_S:
        note = f"{namespace.who} waits for an answer from {peer}, but has not been seen to for long."
        return Diagnosis(
            resource="peers",
            subject=subject,
            message=note,
            caveat=note,
            reason="PeerNotAnswering",
            label="peer-silent",
            severity="info",
            rising=seen[-1][0] == looks[-1].at_s,
            evidence=evidence,
        )
    cause = "no-connection" if latest.connecting else "no-acknowledgement"
    waiting = "to be opened" if latest.connecting else "for data to be acknowledged"
    message = (
        f"{namespace.who} has waited for answers from {peer} for at least {format_duration(span_s)}, with "
        f"{counted(latest.connecting or latest.stuck, 'connection')} waiting {waiting}."
    )
    message += f" {latest.working} other connections to it work, or did lately." if latest.working else ""
    others = sorted(sightings.keys() - {endpoint})
    message += f" Also silent: {', '.join(map(str, others))}." if others else ""
    return Diagnosis(
        resource="peers",
        subject=subject,
        message=message,
        reason="PeerNotAnswering",
        cause=cause,
        label="peer-silent",
        severity="warning",
        evidence=evidence | {"waiting_sockets": latest.connecting + latest.stuck, "silent_s": round(span_s)},
        advice=_ADVICE,
    )


TOPIC = socket_topic(
    "peers",
    "PeerNotAnswering",
    _judge,
    {
        None: "a peer has not answered yet",
        "no-connection": "a peer does not answer its attempts to connect",
        "no-acknowledgement": "a peer has stopped answering on open connections",
    },
    Curve("resent_syns", "The pod's resent SYNs a second", "count", is_rare=True),
)
