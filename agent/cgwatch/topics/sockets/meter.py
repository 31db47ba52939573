"""Keeps the trail of each network namespace, and asks for its socket tables when the counters give a reason to."""

from collections.abc import Iterator

from cgwatch.model.finding import Undecided
from cgwatch.model.frame import Collect
from cgwatch.model.view import NodeView, PodView, once_a_frame
from cgwatch.topics.base import CheckOutcome, Revisit
from cgwatch.topics.shared.processes import unless_visible
from cgwatch.topics.shared.sockets.counters import SocketReading
from cgwatch.topics.shared.sockets.judging import REASONS
from cgwatch.topics.shared.sockets.namespace import KEPT_S, RECENT_S, CounterStep, Namespace, SocketTrail, TableLook
from cgwatch.topics.shared.sockets.queues import hindrances

_CROWDED_SHARE = 0.7  # of the port range, in sockets of any kind
_REUSING_SHARE = 0.1  # of new connections
_MOST_LOOKS = 12
_FIRST_LOOKS = 3
_QUICK_GAP_S, _GAP_S, _SLOW_GAP_S = 4.0, 10.0, 30.0
_GOLDEN_RATIO = 0.618034  # its multiples fall evenly between two whole numbers
_TURN_S = 1.0  # trouble all over a node must not multiply our cost, so each pod waits this long for each other one


def advance(pod: PodView | None, node: NodeView) -> None:
    namespace = Namespace(node, pod)
    if (where := namespace.where) is None:
        return
    trail, (counters, tables) = namespace.trail, namespace.collectors
    if (found := where.collected.get(counters.name)) and found.at_s != trail.read_s:
        last, trail.reading, trail.read_s = trail.reading, counters.latest(where), found.at_s
        if last and trail.reading and trail.reading.counts != last.counts:
            _note_step(namespace, trail.reading, found.previous_s or found.at_s, found.at_s)
    found = where.collected.get(tables.name)
    is_new = found and found.at_s > (trail.looks[-1].at_s if trail.looks else node.now_s - KEPT_S)
    if found and is_new and (seen := tables.latest(where)):
        trail.looks = [*trail.looks, TableLook(found.at_s, seen)][-_MOST_LOOKS:]
    if trail.steps or trail.looks:
        trail.steps, trail.looks = namespace.steps(), namespace.looks()


def _note_step(namespace: Namespace, reading: SocketReading, start_s: float, end_s: float) -> None:
    trail, pod = namespace.trail, namespace.pod
    if reading.before is None:  # the pod's sandbox was made anew
        trail.steps, trail.looks = [], []
        return
    rise = reading.counts.since(reading.before)
    if rise.reused_ports > _REUSING_SHARE * rise.dialled:
        trail.reused_s = end_s
    if rise.is_notable:
        has_dropped = rise.overflows or rise.dropped_datagrams
        held = tuple(hindrances(pod, namespace.node, start_s)) if pod and has_dropped else ()
        trail.steps.append(CounterStep(start_s, end_s, reading.before, reading.counts, held))


def check(pod: PodView | None, node: NodeView) -> Iterator[CheckOutcome]:
    """Say what could not be read, and ask for the tables at a bounded pace."""
    namespace = Namespace(node, pod)
    if pod:
        yield from unless_visible(pod, REASONS, "sockets")
    if node.is_copy:
        yield Undecided(REASONS, "socket counters need two samples; a copied directory has one")
        return
    if why := namespace.why_unread:
        yield Undecided(REASONS, why)
    trail = namespace.trail
    if (gap_s := _gap_s(namespace)) is None:
        trail.asked_s = None
        return
    # The gaps are uneven, or each look could fall into the same pause of a client that retries at a steady pace.
    gap_s = max(gap_s, _TURN_S * _asking_count(node)) * (0.7 + 0.6 * ((trail.asked_s or 0.0) * _GOLDEN_RATIO % 1))
    if trail.asked_s is None or node.now_s - trail.asked_s >= gap_s - 0.5:
        trail.asked_s = node.now_s
        yield Collect(namespace.collectors[1].name, pod.track.cgroup.id if pod and pod.track else None)
    yield Revisit(trail.asked_s + gap_s - node.now_s)


def _gap_s(namespace: Namespace) -> float | None:
    """Return the time from one look at the tables to the next, or None if there is no reason for any."""
    if (reading := namespace.trail.reading) is None:
        return None
    lowest, highest = namespace.port_range
    is_crowded = reading.socket_count >= _CROWDED_SHARE * (highest - lowest + 1)
    if not (is_crowded or namespace.trail.steps or namespace.trail.looks):
        return None
    rises, looks = [each.rise for each in namespace.steps(RECENT_S)], namespace.looks(2 * RECENT_S)
    is_dropping = any(each.overflows or each.dropped_datagrams for each in rises)
    is_dialling = any(each.resent_syns for each in rises) and any(each.dialled for each in rises)
    is_waiting = bool(looks) and any(each.retries for each in looks[-1].tables.silences)
    if not (is_crowded or is_dropping or is_waiting or any(each.timeouts or each.resent_syns for each in rises)):
        return None
    if looks and looks[-1].tables.is_sample:
        return _SLOW_GAP_S
    if len(looks) < _FIRST_LOOKS and (is_dropping or is_waiting or is_dialling):
        return _QUICK_GAP_S
    return _GAP_S if is_dropping or is_waiting or is_dialling else _SLOW_GAP_S


@once_a_frame
def _asking_count(node: NodeView) -> int:
    return sum(SocketTrail.of(pod).asked_s is not None for pod in node.pods.values())
