"""`cgwatch report`."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cgwatch.cli.answer import Scope, exit_status, print_doubts
from cgwatch.cli.files import replaced
from cgwatch.cli.inputs import FOR_PLOTS, add_inputs, open_look
from cgwatch.cli.options import add_duration_or_since
from cgwatch.history.past import merged_timelines
from cgwatch.history.timeline import Timeline
from cgwatch.history.worst import WorstMoments
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.errors import UserError
from cgwatch.model.finding import Subject
from cgwatch.model.past import PastQuery
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.model.text import counted, printable
from cgwatch.output.reach import reach_line


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        nargs="?",
        default="cgwatch-report.html",
        help="the page to write, or - for standard output (default: cgwatch-report.html)",
    )
    add_duration_or_since(parser)
    add_inputs(parser)


class NodePage(NamedTuple):
    """What a page shows of one node."""

    report: Report
    timeline: Timeline
    worst: dict[Subject, tuple[Diagnosis, ...]]
    warnings: list[str]


def run(args: argparse.Namespace) -> int:
    check_destination(args.file)
    return write_page([look_at_node(args, PastQuery(step_s=FOR_PLOTS))], args.file)


def look_at_node(args: argparse.Namespace, about: PastQuery) -> NodePage:
    worst = WorstMoments()
    with open_look(args, Question(diagnose="active"), about) as look:
        timeline = Timeline(look.is_about)
        for report in look.reports(args.duration):
            timeline.add(report)
            worst.add(report)
        report = look.conclude()
    timeline.finish()
    warnings = [f"the recording is not whole. {look.damage}"] if look.damage else []
    warnings += look.past.notes if look.past else []
    moments = {subject: each for subject, each in worst.by_container().items() if look.is_about(subject)}
    return NodePage(report, look.whole_timeline(timeline), moments, warnings)


def write_page(nodes: Sequence[NodePage], path: str, title: str | None = None, warnings: Sequence[str] = ()) -> int:
    """One node's page or, with a title, that of some pods on any nodes. Returns the exit status."""
    from cgwatch.output.html.page import render

    documents = [Scope().of_report(node.report) for node in nodes]
    timeline = merged_timelines([node.timeline for node in nodes])
    worst = {subject: each for node in nodes for subject, each in node.worst.items()}
    told = [why for node in nodes for why in node.warnings]
    told += [each.why for document in documents for each in document.doubts]
    notices = [f"{why[:1].upper()}{why[1:].rstrip('.')}." for why in dict.fromkeys((*told, *warnings))]
    page = render(None if title else nodes[0].report, timeline, worst, reach_line(documents), notices, title).encode()
    findings = [episode.finding for episode in timeline.episodes if not episode.finding.muted]
    if path == "-":
        sys.stdout.buffer.write(page)
    else:
        with replaced(path) as file:
            file.write(page)
        contents = f"{counted(len(findings), 'finding')}, {counted(len(timeline.series), 'container')}"
        print(f"Wrote {printable(path)}: {contents}.")
    print_doubts(documents)
    return exit_status(findings, [doubt for document in documents for doubt in document.doubts])


def check_destination(name: str) -> None:
    """Before the look at the node, which takes a while."""
    if name == "-":
        return
    path = Path(name)
    if path.is_dir():
        raise UserError(f"{path} is a directory")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UserError(
            f"cannot write {path}: " + ("permission denied" if path.parent.is_dir() else "no such directory")
        )
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(64)
        # `cgwatch report node.cgw` is an easy slip, and would destroy the recording.
        if start and not start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise UserError(f"{path} is not a page, so it is left alone; to read a recording, use --from")
