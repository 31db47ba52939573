"""`cgwatch report`."""

import argparse
import os
import sys
from pathlib import Path

from cgwatch.cli.main import EXIT_CLEAR, EXIT_FINDING, EXIT_UNKNOWN
from cgwatch.cli.options import add_duration_or_since
from cgwatch.cli.session import add_inputs, open_session
from cgwatch.history.recording import RecordingSource
from cgwatch.history.timeline import History
from cgwatch.model.errors import UserError
from cgwatch.model.text import counted, printable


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
    history = History()
    with open_session(args, since_s=args.since) as session:
        for report in session.reports(args.duration):
            history.add(report)
        damage = session.source.damage if isinstance(session.source, RecordingSource) else None
    history.finish()
    is_stale = report.pod_feed.state == "stale"
    warnings = [f"The recording is not whole. {damage}."] if damage else []
    warnings += [f"Pod data is stale: {report.pod_feed.error}."] if is_stale else []
    page = render(report, history, warnings).encode()
    findings = [episode.finding for episode in history.episodes if not episode.finding.muted]
    if args.file == "-":
        sys.stdout.buffer.write(page)
    else:
        Path(args.file).write_bytes(page)
        contents = f"{counted(len(findings), 'finding')}, {counted(len(history.series), 'container')}"
        print(f"Wrote {printable(args.file)}: {contents}.")
    if any(finding.severity != "info" for finding in findings):
        return EXIT_FINDING
    return EXIT_UNKNOWN if is_stale else EXIT_CLEAR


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
