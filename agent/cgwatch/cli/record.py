"""cgwatch record"""

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import IO

from cgwatch.cli.files import replaced
from cgwatch.cli.inputs import add_inputs, focus_of, open_look
from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.options import duration
from cgwatch.cli.span import add_span
from cgwatch.history.past import covered_s
from cgwatch.history.recording import Recorder
from cgwatch.model.errors import UserError
from cgwatch.model.past import Past
from cgwatch.model.question import Question
from cgwatch.model.text import counted, format_duration, printable, shell
from cgwatch.output.times import format_span
from cgwatch.stderr import print_error

_CAPTURE_S = 5.0


def configure(parser: argparse.ArgumentParser) -> None:
    add_recording_options(parser)
    parser.add_argument("--pod", help="also inspect this pod and sample it fast, so that `explain` can replay it")
    parser.add_argument("-n", "--namespace", help="that pod's namespace")
    add_inputs(parser)


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="where to write; - for standard output")
    when = parser.add_mutually_exclusive_group()
    when.add_argument(
        "--duration", type=duration, default=30.0, metavar="TIME", help="how long; Ctrl-C ends it early (default: 30s)"
    )
    add_span(parser, instead_of=when)
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    parser.set_defaults(container=None)


def run(args: argparse.Namespace) -> int:
    if args.recording and os.path.exists(args.file) and os.path.samefile(args.recording, args.file):
        raise UserError(f"{args.file}: cannot be both read and written")
    focus = focus_of(args, min(_CAPTURE_S, args.duration / 2)) if args.pod else None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_look(args, Question(focus=focus)) as look:
        steps = look.steps(args.duration)
        first = next(steps, None)  # before the file is made, so that bad input leaves none
        if first is None:
            raise UserError("the history has no frames of that span any more; `check --since` has its findings")
        with _created(args.file, args.force) as file:
            recorder = Recorder(file, look.has_parts)
            with suppress(KeyboardInterrupt):
                for frame, _ in chain([first], steps):
                    recorder.write(frame)
            recorder.close()
        report = look.conclude()
    span = f"from {format_span(first[0].wall_s, frame.wall_s)}" if look.span else f"({format_duration(report.age_s)})"
    replay = (
        ""
        if args.file == "-"
        else f" to {printable(args.file)}. Replay: {shell('cgwatch', 'check', '--from', args.file)}"
    )
    print(f"Wrote {counted(recorder.frame_count, 'frame')} {span}{replay}", file=sys.stderr)
    if look.past:
        _tell_what_is_missing(look.past, [doubt.why for doubt in report.doubts])
    return EXIT_CLEAR


def _tell_what_is_missing(past: Past, gaps: list[str]) -> None:
    held_s = sum(each.end_wall_s - each.start_wall_s for each in past.chapters if each.pods is None)
    if any(each.pods for each in past.chapters) or held_s < 0.9 * covered_s(past):
        gaps = [*gaps, f"{format_duration(held_s)} of it holds the whole node; before that, only incidents are kept"]
    for why in gaps:
        print_error(why)


@contextmanager
def _created(path: str, force: bool) -> Iterator[IO[bytes]]:
    if path == "-":
        if sys.stdout.isatty():
            raise UserError("a recording is compressed; send it to a file or a pipe")
        yield sys.stdout.buffer
        return
    if not force and os.path.isfile(path) and os.path.getsize(path):
        raise UserError(f"{path}: exists already; --force replaces it")
    with replaced(path) as file:
        yield file
