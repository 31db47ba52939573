"""`cgwatch report`."""

import argparse
import os
import sys
from pathlib import Path

from cgwatch.cli.answer import Scope, exit_status, print_doubts
from cgwatch.cli.inputs import add_inputs, open_look
from cgwatch.cli.options import add_duration_or_since
from cgwatch.history.timeline import Timeline
from cgwatch.history.worst import WorstMoments
from cgwatch.model.errors import UserError
from cgwatch.model.question import Question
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


def run(args: argparse.Namespace) -> int:
    from cgwatch.output.html.page import render

    if args.file != "-":
        _check_destination(Path(args.file))
    timeline, worst = Timeline(), WorstMoments()
    with open_look(args, Question(diagnose="active"), args.since) as look:
        for report in look.reports(args.duration):
            timeline.add(report)
            worst.add(report)
        report = look.conclude()
    timeline.finish()
    document = Scope().of_report(report)
    warnings = [f"The recording is not whole. {look.damage}."] if look.damage else []
    warnings += [f"{each.why[:1].upper()}{each.why[1:]}." for each in document.doubts]
    page = render(report, timeline, worst.by_container(), reach_line([document]), warnings).encode()
    findings = [episode.finding for episode in timeline.episodes if not episode.finding.muted]
    if args.file == "-":
        sys.stdout.buffer.write(page)
    else:
        Path(args.file).write_bytes(page)
        contents = f"{counted(len(findings), 'finding')}, {counted(len(timeline.series), 'container')}"
        print(f"Wrote {printable(args.file)}: {contents}.")
    print_doubts([document])
    return exit_status(findings, document.doubts)


def _check_destination(path: Path) -> None:
    """Before the look at the node, which takes a while."""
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
