"""Why a server lets a queue in the kernel overflow, by the same rules for connections and for datagrams."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.finding import Fix, Reason, Severity
from cgwatch.model.text import counted, format_duration, format_share
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.recommend.merge import resize_in
from cgwatch.topics.shared.cpu_window import CpuMeter
from cgwatch.topics.shared.descriptors import DESCRIPTORS, more_descriptors
from cgwatch.topics.shared.sockets.counters import Counts
from cgwatch.topics.shared.sockets.judging import subject_of
from cgwatch.topics.shared.sockets.namespace import RECENT_S, CounterStep, Hindrance, Namespace, rise_over
from cgwatch.topics.shared.waits.judge import has_waited
from cgwatch.topics.shared.waits.split import waits_of

_LEAST_DROPS = 10
_WARNING_SHARE = 0.01
_CRITICAL_SHARE = 0.5
_LEAST_STALL_SHARE = 0.1
_LEAST_WAITING_SHARE = 0.3  # on a busy node everybody waits a little
_BRIEF_STALL_S = 0.5  # in one reading. It fills a queue, however calm the rest of that time was
_SHORTEST_WINDOW_S = 4.0
_NEARLY_FULL_SHARE = 0.95


class _Stall(NamedTuple):
    title: str
    words: str  # follow "it"
    reason: Reason  # the finding whose advice is the cure
    resource: str
    change: str  # for when there is no such finding


_STALLS = {
    "cpu-limit": _Stall("its CPU limit holds it back", "was throttled", "CPUThrottled", "cpu", "raise the CPU limit"),
    "cpu-contention": _Stall(
        "it waits for a CPU that others hold", "waited for a CPU", "CPUContended", "cpu", "raise the CPU request"
    ),
    "memory-stall": _Stall(
        "it waits for memory", "waited for memory", "MemoryStalled", "memory", "give it more memory"
    ),
    "disk-stall": _Stall("it waits for a disk", "waited for a disk", "IOStalled", "io", "end its wait for the disk"),
}
_DESCRIPTOR_LIMIT = "descriptor-limit"


class Queue(NamedTuple):
    """What differs between an accept queue and a receive buffer."""

    resource: str
    reason: Reason
    noun: str  # what is dropped
    name: str
    dropped: Callable[[Counts], int]
    served: Callable[[Counts], int]
    own_cause: str  # when nothing hindered the server


class Overflowing(NamedTuple):
    """What the socket tables say of the drops."""

    ports: list[int]  # those that may have dropped; none if the tables are not known
    remark: str
    advice: Advice  # for the queue's own cause
    evidence: dict[str, object]
    excuse: str | None = None  # why it is `info` at most


def cause_titles(queue: Queue, own_title: str) -> dict[str | None, str]:
    """Return each cause of an overflow in one line."""
    titles = {cause: each.title for cause, each in _STALLS.items()} | {_DESCRIPTOR_LIMIT: "it is out of descriptors"}
    full = {cause: f"its {queue.name} overflows, since {title}" for cause, title in titles.items()}
    return {None: f"its {queue.name} overflows", queue.own_cause: own_title} | full


def hindrances(pod: PodView, node: NodeView, start_s: float) -> Iterator[Hindrance]:
    """Yield the worst that held back each container since then. Call it at once, since a cure erases the evidence."""
    for container in pod.containers:
        if container.track and (shares := dict(_hindrance_shares(container, node, start_s))):
            # A server that cannot accept often spins, so then its throttling is an effect.
            cause = _DESCRIPTOR_LIMIT if _DESCRIPTOR_LIMIT in shares else max(shares, key=shares.__getitem__)
            yield Hindrance(str(container.subject), cause, round(shares[cause], 4))


def _hindrance_shares(container: ContainerView, node: NodeView, start_s: float) -> Iterator[tuple[str, float]]:
    if container.track and (found := DESCRIPTORS.latest(container.track)) and found.share >= _NEARLY_FULL_SHARE:
        yield _DESCRIPTOR_LIMIT, 1.0
    is_capped = False
    if window := CpuMeter.of(container).window(min(start_s, node.now_s - _SHORTEST_WINDOW_S), node.now_s):
        if is_capped := window.throttled_share >= min(_LEAST_STALL_SHARE, _BRIEF_STALL_S / window.span_s):
            yield "cpu-limit", window.throttled_share
        if not is_capped and (window.waiting_share or 0.0) >= _LEAST_WAITING_SHARE:
            yield "cpu-contention", window.waiting_share or 0.0
    if has_waited(container, node) and (waits := waits_of(container, node)):
        shares = ("memory-stall", waits.memory_share), ("disk-stall", waits.io_share)
        yield from ((cause, share) for cause, share in shares if share and share >= _LEAST_STALL_SHARE)


def judge_queue(
    queue: Queue, namespace: Namespace, locate: Callable[[Namespace, float], Overflowing]
) -> Diagnosis | None:
    """Return the diagnosis of a queue that has dropped something lately. `locate` takes the time when that began."""
    steps = [each for each in namespace.steps() if queue.dropped(each.after) > queue.dropped(each.before)]
    recent = [each for each in steps if each.end_s > namespace.node.now_s - RECENT_S]
    if not recent or queue.dropped(rise_over(steps)[0]) < _LEAST_DROPS:
        return None
    (rise, span_s), where = rise_over(recent), locate(namespace, recent[0].start_s)
    dropped, port = queue.dropped(rise), where.ports[0] if len(where.ports) == 1 else None
    share = dropped / (dropped + queue.served(rise))
    who = f"Port {' or '.join(map(str, where.ports))}" if where.ports else "A port"
    message = (
        f"{who}{'' if namespace.pod else ' of the node, or of a pod with hostNetwork,'} dropped "
        f"{counted(dropped, queue.noun)} in {format_duration(span_s)}, {format_share(share)} of all, "
        f"because its {queue.name} was full."
    )
    container, cause, why, advice = _attribute(queue, namespace, recent, where)
    has_lasted = namespace.has_lasted(steps)
    excuse = where.excuse or (None if has_lasted else "it has not lasted")
    severity: Severity = "critical" if share >= _CRITICAL_SHARE else "warning"
    severity = "info" if excuse or share < _WARNING_SHARE else severity
    return Diagnosis(
        resource=queue.resource,
        subject=container.subject if container else subject_of(namespace),
        message=" ".join(filter(None, (message, where.remark, why, excuse and f"Only info, since {excuse}."))),
        reason=queue.reason,
        cause=cause,
        label=f"{queue.resource}-{cause or 'overflow'}",
        severity=severity,
        excuse=excuse,
        rising=not (has_lasted or where.excuse) and share >= _WARNING_SHARE,
        evidence={"port": port, "dropped": dropped, "dropped_share": round(share, 4), "window_s": round(span_s, 1)}
        | where.evidence,
        advice=advice,
    )


def _attribute(
    queue: Queue, namespace: Namespace, steps: list[CounterStep], where: Overflowing
) -> tuple[ContainerView | None, str | None, str, Advice]:
    """Return the container, the cause, a sentence on it and the cure. The cause is that of most of the drops."""
    if (pod := namespace.pod) is None:
        text = "Find the program with `ss -lnptu` on the node. If it is a pod's, see whether that pod is stalled."
        return None, None, "", Advice("node", "find the program on the node", Fix(text))
    running = [each for each in pod.containers if each.track]
    owners = [each for each in running if each.spec and not set(each.spec.ports).isdisjoint(where.ports)]
    candidates = {str(each.subject): each for each in owners or running}
    drops, shares = Counter[tuple[str, str] | None](), {}
    for step in steps:
        usable = (each for each in step.hindrances if each.container in candidates)
        usable = (each for each in usable if each.cause != _DESCRIPTOR_LIMIT or queue.resource == "accept")
        worst = max(usable, key=lambda each: each.share, default=None)
        drops[worst and worst[:2]] += queue.dropped(step.rise)
        shares[worst and worst[:2]] = worst.share if worst else 0.0
    if (key := drops.most_common(1)[0][0]) is None:
        return next(iter(owners), None), queue.own_cause, "It was hardly stalled meanwhile.", where.advice
    container, cause = candidates[key[0]], key[1]
    why, advice = _cure(container, cause, shares[key], namespace.node)
    if len(candidates) > 1:
        why += " The pod's spec does not say which container has the port."
    return container, cause, why, advice


def _cure(container: ContainerView, cause: str, share: float, node: NodeView) -> tuple[str, Advice]:
    """A stall's cure is that of its own finding, so that the two never disagree."""
    name = f"container {container.subject.container}" if container.subject.container else "it"
    if cause == _DESCRIPTOR_LIMIT:
        found = DESCRIPTORS.latest(container.track) if container.track else None
        text = more_descriptors(found) if found else "Raise its limit on open files."
        advice = Advice("descriptors", "raise the limit on open files", Fix(text))
        return f"Meanwhile {name} was at its limit on open files, so it could not accept.", advice
    stall = _STALLS[cause]
    finding = node.open.get((stall.reason, stall.resource, container.subject))
    fix = (finding and finding.fix) or Fix(f"{stall.change[0].upper()}{stall.change[1:]}.")
    summary = f"cure its {stall.reason}" if finding and finding.fix else stall.change
    if (action := resize_in(fix)) and (edit := next((each for each in action.edits if not each.follows), None)):
        summary = f"{'CPU' if edit.name == 'cpu' else edit.name} {edit.section.removesuffix('s')} {edit.value}"
    return f"Meanwhile {name} {stall.words} {format_share(share)} of the time.", Advice("stall", summary, fix)
