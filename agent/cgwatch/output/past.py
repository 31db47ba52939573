"""A span of history for a person or a script: what opened, closed and happened, in the order of time."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from cgwatch.api.check import CheckDocument
from cgwatch.history.past import is_open_at_end, worst_finding
from cgwatch.model.finding import Subject
from cgwatch.model.past import DEATHS, Past, PastFinding, PastPod
from cgwatch.model.text import counted, format_bytes, format_cores, format_duration, format_share
from cgwatch.output.findings import tally
from cgwatch.output.reach import reach_line
from cgwatch.output.terminal import SEVERITY_STYLES, TextTable, open_console, text
from cgwatch.output.times import format_local, format_span

if TYPE_CHECKING:
    from rich.console import Console

GONE_NODES = (
    "A node that has left the cluster took its history with it; for its pods, query cgwatch_finding_info in Prometheus."
)
_MOST_PODS = 20


class Line(NamedTuple):
    wall_s: float
    label: str  # a severity, or the kind of event
    what: str
    detail: str
    node: str | None
    likeness: object = None  # lines that share one may be folded into the first


def span_line(pasts: Sequence[Past]) -> str:
    return f"From {format_span(min(each.since_wall_s for each in pasts), max(each.until_wall_s for each in pasts))}."


def _finding_lines(past: Past) -> Iterator[Line]:
    """Yield a line for each finding, at the time when it opened. The line also says how it ended."""
    for episode in past.findings:
        finding, subject = episode.finding, episode.finding.subject
        if is_open_at_end(episode, past):
            end = "still open" if episode.ended_wall_s is None else "open at the end"
        else:
            ended_wall_s = episode.ended_wall_s or 0.0
            lasted = format_duration(ended_wall_s - episode.opened_wall_s)
            when = f"{format_local(ended_wall_s, '%H:%M:%S')}, after {lasted}"
            end = f"still open when the history broke off at {when}" if episode.is_cut_off else f"closed at {when}"
        details = ", ".join(filter(None, (finding.resource, finding.cause, "muted" if finding.muted else None)))
        what = f"{finding.reason} {subject}{f' ({details})' if details else ''}: {end}"
        likeness = *_owner(subject, past), finding.reason, finding.resource, finding.cause, finding.severity
        yield Line(episode.opened_wall_s, finding.severity, what, finding.message, past.node, likeness)


def _mark_lines(past: Past, kinds: Sequence[str] | None = None) -> Iterator[Line]:
    for mark in past.marks:
        if kinds is None or mark.kind in kinds:
            likeness = (*_owner(mark.subject, past), mark.kind, mark.message) if mark.kind in DEATHS else None
            yield Line(mark.wall_s, mark.kind, f"{mark.subject}: {mark.message}", "", past.node, likeness)


def _gap_lines(past: Past) -> Iterator[Line]:
    for gap in past.gaps:
        if gap.start_wall_s > past.since_wall_s:
            what = f"for {format_duration(gap.end_wall_s - gap.start_wall_s)}: {gap.why}"
            yield Line(gap.start_wall_s, "doubt" if gap.was_watched else "gap", what, "", past.node)


def _owner(subject: Subject, past: Past) -> tuple[object, ...]:
    if subject.workload:
        return subject.namespace, subject.workload, subject.container
    return subject, past.node


def _print_lines(console: "Console", lines: Sequence[Line], name_nodes: bool, fold: bool) -> None:
    """Print the lines under a heading for each day. With `fold`, what repeats in a workload is printed once a day."""
    ordered = sorted(lines, key=lambda line: line.wall_s)
    for day, of_day in groupby(ordered, lambda line: format_local(line.wall_s, "%a %Y-%m-%d, %Z")):
        console.print(text(day, "bold"))
        groups: dict[object, list[Line]] = {}
        for index, line in enumerate(of_day):
            groups.setdefault(line.likeness if fold and line.likeness else index, []).append(line)
        for first, *more in groups.values():
            heading = text(f"  {format_local(first.wall_s, '%H:%M:%S')}  ")
            heading.append(text(f"{first.label:8}  ", SEVERITY_STYLES.get(first.label, "dim")))
            heading.append(text(first.what + (f", on {first.node}" if name_nodes and first.node else "")))
            console.print(heading, soft_wrap=True)
            again = more and f"And {len(more)} more like it, the last at {format_local(more[-1].wall_s, '%H:%M:%S')}."
            if detail := " ".join(filter(None, (first.detail, again or ""))):
                console.print(text(" " * 22 + detail, "dim"), soft_wrap=True)


def _print_notes(console: "Console", pasts: Sequence[Past]) -> None:
    for past in pasts:
        for note in past.notes:
            console.print(text(f"Note: {f'{past.node}: ' if past.node else ''}{note}.", "yellow"))


def print_timeline(pasts: Sequence[Past], documents: Sequence[CheckDocument], fold: bool) -> None:
    """What opened, closed and happened, as `check --since` tells it."""
    console, kinds = open_console(), (*DEATHS, "resize", "receipt")
    if lines := [
        line for past in pasts for line in (*_finding_lines(past), *_mark_lines(past, kinds), *_gap_lines(past))
    ]:
        _print_lines(console, lines, name_nodes=len(pasts) > 1, fold=fold)
        console.print()
    _print_notes(console, pasts)
    for why in dict.fromkeys(each.why for document in documents for each in document.skipped):
        console.print(text(f"Not checked: {why}.", "dim"))
    counts = tally(each.finding for past in pasts for each in past.findings)
    open_count = sum(is_open_at_end(each, past) for past in pasts for each in past.findings)
    summary = f"Findings: {counts}; {open_count} open at the end." if counts else "No findings."
    console.print(text(f"{summary} {span_line(pasts)}", "bold"))
    console.print(text(reach_line(documents), "dim"))


def print_story(pasts: Sequence[Past], title: str) -> None:
    """Print the pods that ran in a span, and what happened to them."""
    console = open_console()
    console.print()
    console.print(text(title, "bold"))
    _print_pods(console, pasts)
    lines = [line for past in pasts for line in (*_mark_lines(past), *_gap_lines(past))]
    if sum(len(past.pods) for past in pasts) > 1:
        lines += [line for past in pasts for line in _finding_lines(past) if line.label != "info"]
    if lines:
        console.print()
        _print_lines(console, lines, name_nodes=len(pasts) > 1, fold=True)
    _print_notes(console, pasts)
    console.print(text(span_line(pasts), "dim"))


def _print_pods(console: "Console", pasts: Sequence[Past]) -> None:
    """Print a row for each pod, oldest first. If there are too many, prefer those with findings, then the latest."""
    pods = [(each, past, worst_finding(each, past)) for past in pasts for each in past.pods]
    if not pods:
        return
    pods.sort(key=lambda entry: (entry[2] is not None, entry[0].last_wall_s), reverse=True)
    shown = sorted(pods[:_MOST_PODS], key=lambda entry: entry[0].first_wall_s)
    headings = ("POD", "NODE", "FROM", "TO", "PEAK-CPU", "PEAK-STALL", "PEAK-MEMORY", "WORST")
    console.print(TextTable(headings, (_pod_cells(*entry) for entry in shown), right=headings[4:7]))
    if len(pods) > len(shown):
        console.print(text(f"And {counted(len(pods) - len(shown), 'earlier pod')}: -o json lists all.", "dim"))


def _pod_cells(pod: PastPod, past: Past, worst: PastFinding | None) -> list[str]:
    """Return one pod's cells. Each peak is the highest of any one of its containers."""
    usage = [each for one in past.containers if one.subject.pod_uid == pod.pod.uid for each in one.usage]
    share = max((each.stall_peak_share for each in usage if each.stall_peak_share is not None), default=None)
    cores, size = (
        max((value for each in usage if (value := each.get(name)) is not None), default=None)
        for name in ("cpu_peak_cores", "memory_peak_bytes")
    )
    return [
        pod.pod.name,
        past.node or "?",
        format_local(pod.pod.created_wall_s or pod.first_wall_s, "%m-%d %H:%M"),
        format_local(pod.last_wall_s, "%m-%d %H:%M") if pod.is_gone else (pod.pod.phase or "now").lower(),
        format_cores(cores, "?"),
        format_share(share, "?"),
        format_bytes(size, "?"),
        f"{worst.finding.reason} ({worst.finding.severity})" if worst else "-",
    ]
