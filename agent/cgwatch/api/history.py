"""A span of history, as `check --since` and `explain --since` print it."""

from collections.abc import Sequence

from msgspec import Struct

from cgwatch.api.check import CoveringDocument
from cgwatch.api.common import FindingEntry, Time, entry_of, finding_entry, time_of
from cgwatch.history.past import is_open_at_end
from cgwatch.model.finding import Subject
from cgwatch.model.past import Past, PastFinding, PastPod
from cgwatch.model.text import format_time


class PastFindingEntry(FindingEntry, frozen=True, kw_only=True):
    """A finding and its end. With `cut_off`, it was still open when the history broke off, at `closed`."""

    node: str | None
    closed: Time | None
    cut_off: bool


class EventEntry(Subject, frozen=True, kw_only=True):
    """Something that happened to a pod or a container at one moment."""

    time: Time
    kind: str
    node: str | None
    message: str


class GapEntry(Struct, frozen=True):
    """A time for which a node has no history, or a doubt."""

    node: str | None
    start: Time
    end: Time
    why: str


class NoteEntry(Struct, frozen=True):
    node: str | None
    note: str


class PastPodEntry(Struct, frozen=True):
    namespace: str
    pod: str
    pod_uid: str
    node: str | None
    first_seen: Time
    last_seen: Time
    gone: bool


class HistoryEntry(Struct, frozen=True, kw_only=True):
    """What opened, closed and happened in a span."""

    since: Time | None
    until: Time | None
    findings: list[PastFindingEntry]
    events: list[EventEntry]
    gaps: list[GapEntry]
    notes: list[NoteEntry]
    pods: list[PastPodEntry]


class PastCheckDocument(CoveringDocument, kw_only=True):
    """What opened, closed and happened in the span of `--since`."""

    since: Time | None
    until: Time | None
    findings: list[PastFindingEntry]
    events: list[EventEntry]
    gaps: list[GapEntry]
    notes: list[NoteEntry]


def history_entry(pasts: Sequence[Past]) -> HistoryEntry:
    return HistoryEntry(
        since=time_of(min((each.since_wall_s for each in pasts), default=None)),
        until=time_of(max((each.until_wall_s for each in pasts), default=None)),
        findings=[_finding(each, past) for past in pasts for each in past.findings],
        events=[
            entry_of(EventEntry, mark.subject, mark, time=format_time(mark.wall_s), node=past.node)
            for past in pasts
            for mark in past.marks
        ],
        gaps=[
            GapEntry(past.node, format_time(gap.start_wall_s), format_time(gap.end_wall_s), gap.why)
            for past in pasts
            for gap in past.gaps
        ],
        notes=[NoteEntry(past.node, note) for past in pasts for note in past.notes],
        pods=[_pod(each, past) for past in pasts for each in past.pods],
    )


def past_check_document(pasts: Sequence[Past], covered: CoveringDocument) -> PastCheckDocument:
    return entry_of(PastCheckDocument, covered, history_entry(pasts))


def _finding(episode: PastFinding, past: Past) -> PastFindingEntry:
    closed = None if is_open_at_end(episode, past) else time_of(episode.ended_wall_s)
    cut_off = episode.is_cut_off and closed is not None
    return entry_of(PastFindingEntry, finding_entry(episode.finding), node=past.node, closed=closed, cut_off=cut_off)


def _pod(seen: PastPod, past: Past) -> PastPodEntry:
    first, last = format_time(seen.first_wall_s), format_time(seen.last_wall_s)
    return PastPodEntry(seen.pod.namespace, seen.pod.name, seen.pod.uid, past.node, first, last, seen.is_gone)
