"""`cgwatch explain`."""

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from cgwatch.cli.answer import Scope, exit_status, is_alarm, print_doubts, reasons_of, unmeasured
from cgwatch.cli.inputs import FOR_PLOTS, add_inputs, add_pod, find_pod, focus_of, open_look
from cgwatch.cli.options import add_output, duration
from cgwatch.cli.span import add_span
from cgwatch.history.timeline import Timeline
from cgwatch.model.doubt import COVERAGE
from cgwatch.model.errors import UserError
from cgwatch.model.frame import Focus
from cgwatch.model.past import Past, PastQuery
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.output.document import Document
from cgwatch.output.past import past_events_json, print_story
from cgwatch.output.terminal import print_json
from cgwatch.sources.look import Look

_DURATION_RANGE_S = (1.0, 60.0)
_PATIENCE_S = 10.0  # for a capture that waits behind someone else's


def configure(parser: argparse.ArgumentParser) -> None:
    add_pod(parser)
    when = parser.add_mutually_exclusive_group()
    when.add_argument("--duration", type=_duration, default=8.0, help="how long to sample, from 1s to 1m (default: 8s)")
    add_span(parser, instead_of=when)
    parser.add_argument(
        "--target",
        type=_share,
        metavar="PERCENT",
        help="the stall to size the limit for, also downward (default: about an eighth of the present one)",
    )
    add_output(parser)
    add_inputs(parser)


def _duration(text: str) -> float:
    least_s, most_s = _DURATION_RANGE_S
    if not least_s <= (duration_s := duration(text)) <= most_s:
        raise argparse.ArgumentTypeError("give from 1s to 1m; for a longer time, use --since")
    return duration_s


def _share(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]+)?|\.[0-9]+)%?", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage below 100, such as 2%")
    return float(match[1]) / 100


class Explained(NamedTuple):
    report: Report
    timeline: Timeline
    document: Document
    past: Past | None  # from an agent's history
    is_of_past: bool

    @property
    def status(self) -> int:
        explanations = (each for container in self.report.explanations for each in container.resources)
        findings = (episode.finding for episode in self.timeline.episodes)
        return exit_status([*explanations, *findings], self.document.doubts)


def run(args: argparse.Namespace) -> int:
    explained = look_at_pod(args)
    if args.output == "json":
        print_json(as_json(explained) | past_events_json([explained.past] if explained.past else []))
    else:
        print_explained(explained, args)
        if explained.past:
            print_story([explained.past], "Its history")
    print_doubts([explained.document])
    return explained.status


def look_at_pod(args: argparse.Namespace) -> Explained:
    focus = focus_of(args, capture_s=args.duration)
    about = PastQuery(namespace=focus.namespace, kind="Pod", name=focus.pod or "", step_s=FOR_PLOTS)
    timeline = Timeline(focus.holds)
    with open_look(args, Question(focus=focus, explain=True, target_share=args.target), about) as look:
        if look.endless:
            _watch(look, focus, timeline)
        else:
            for report in look.reports():
                timeline.add(report)
        report = look.conclude()
    timeline.finish()
    timeline = look.whole_timeline(timeline)
    if look.past and not timeline.series and not look.past.pods:
        raise UserError(f"no pod {focus.pod} in this node's history{''.join(f'; {d.why}' for d in report.doubts[:1])}")
    if look.past and look.past.pods:
        find_pod(report, focus)
    elif not look.past:
        _insist_on_one_pod(report, timeline, focus, past=not look.endless)
    document = _of_pod(report, focus, len(timeline.series) if look.past else len(report.explanations))
    return Explained(
        report, timeline, _measured(document, report, timeline), look.past, not (look.endless or report.is_copy)
    )


def _measured(document: Document, report: Report, timeline: Timeline) -> Document:
    """Without an explanation there is only a finding that closed or is mere info, or usage without its frames."""
    explanations = [each for container in report.explanations for each in container.resources]
    if any(map(is_alarm, explanations)):  # a death has no stall to measure
        return document
    stalls = [point.stall for series in timeline.series.values() for point in series.points]
    shares = [each.stall_share for each in explanations] or stalls or [None]
    why = next((each.message for each in explanations if each.resource != "exits"), "none of its containers is running")
    return unmeasured(document, shares, why)


def _watch(look: Look, focus: Focus, timeline: Timeline) -> None:
    with _progress(f"Sampling {focus.pod}", focus.capture_s) as show:
        for report in look.reports():
            timeline.add(report)
            show(report.age_s)
            if not timeline.series:
                find_pod(report, focus)  # one that is only crash-looping is worth the wait
            if report.age_s >= focus.capture_s + (_PATIENCE_S if report.is_waiting else 0.0):
                break


def _of_pod(report: Report, focus: Focus, container_count: int) -> Document:
    rows = tuple(row for row in report.containers if focus.holds(row.subject))
    # Another pod's missing cgroup is no doubt about one that has been explained and has gone.
    skipped = tuple(each for each in report.skipped if each.check != COVERAGE or not report.explanations)
    document = Scope(reasons_of("workload")).of_report(replace(report, containers=rows, skipped=skipped))
    reach = document.reach and replace(document.reach, containers=container_count, pods=1)
    return replace(document, reach=reach)


@contextmanager
def _progress(description: str, total_s: float) -> Iterator[Callable[[float], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    from cgwatch.model.text import printable
    from cgwatch.output.terminal import open_console

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    with Progress(*columns, console=open_console(stderr=True), transient=True) as progress:
        task = progress.add_task(printable(description), total=total_s)
        yield lambda done_s: progress.update(task, completed=done_s)


def _insist_on_one_pod(report: Report, timeline: Timeline, focus: Focus, past: bool) -> None:
    namespaces = sorted({str(each.subject.namespace) for each in report.explanations})
    if len(namespaces) > 1:
        raise UserError(f"there is a pod {focus.pod} in each of {', '.join(namespaces)}: choose one with -n")
    if not namespaces and not timeline.episodes:
        asked = find_pod(report, focus)
        states = (f"{c.name} is {c.waiting_reason or c.state}" for c in (asked.pod.containers if asked.pod else ()))
        hint = "" if past else "; --since looks at the past"
        raise UserError(f"no running container of {asked.subject} has a cgroup here ({', '.join(states)}){hint}")


def as_json(explained: Explained) -> dict[str, object]:
    from cgwatch.output.explain_json import explanations_json

    return explanations_json(explained.report.explanations, explained.timeline, explained.document)


def print_explained(explained: Explained, args: argparse.Namespace) -> None:
    from cgwatch.output.explain import print_explanations

    report, timeline, document, past, is_of_past = explained
    if past and not report.explanations:
        print("The frames of that time have expired, so only its findings, peaks and events are left.")
    print_explanations(report.explanations, timeline, document, is_of_past, is_sizing=args.target is not None)
