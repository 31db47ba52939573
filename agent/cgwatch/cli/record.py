"""The options and the output of `record`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import click

from cgwatch.app.record import RecordRequest, record
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.cli.definition import command
from cgwatch.cli.options import complete_file, duration_option, flag, option
from cgwatch.cli.printing import finish
from cgwatch.cli.sites import FLEET, NODE, span_options
from cgwatch.model.errors import UserError
from cgwatch.model.text import counted, printable, shell
from cgwatch.output.files import replaced
from cgwatch.stderr import print_error


@command(
    click.Argument(["file"], shell_complete=complete_file, help="where to write; - is standard output"),
    duration_option("30s", "how long; Ctrl-C ends it early"),
    *span_options(),
    flag("--force", help="replace FILE if it exists"),
    node=(option("--pod", "what", metavar="POD", help="the pod to sample fast"), *NODE),
    cluster=FLEET,
    examples=("cgwatch record node.cgw --duration 1m", "kubectl cgwatch record web.cgw deployment/web"),
)
def run(site: Site, when: When, file: str, force: bool) -> int:
    """It holds one whole node. A pod that is named is also sampled fast, for `explain`."""
    if site.reader.recording and os.path.exists(file) and os.path.samefile(site.reader.recording, file):
        raise UserError(f"{file}: cannot be both read and written")
    result = record(site, RecordRequest(when, lambda: _created(file, force)))
    replay = "" if file == "-" else f" to {printable(file)}. Replay: {shell('cgwatch', 'check', '--from', file)}"
    print(f"Wrote {counted(result.frame_count, 'frame')} {result.span}{replay}", file=sys.stderr)
    for why in result.missing:
        print_error(why)
    return finish(result)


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
