"""The options and the output of `report`."""

import os
import sys
from pathlib import Path

import click

from cgwatch.app.report import report
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.cli.definition import command
from cgwatch.cli.options import complete_file, duration_option
from cgwatch.cli.printing import finish
from cgwatch.cli.sites import FLEET, NODE, span_options
from cgwatch.model.errors import UserError
from cgwatch.model.text import counted, printable
from cgwatch.output.files import replaced
from cgwatch.output.html.page import render

_FILE = "cgwatch-report.html"


@command(
    click.Argument(
        ["file"], default=_FILE, shell_complete=complete_file, help=f"- is standard output (default: {_FILE})"
    ),
    duration_option("10s", "how long to look"),
    *span_options(),
    node=NODE,
    cluster=FLEET,
    examples=("cgwatch report node.html --since 1h", "kubectl cgwatch report web.html deployment/web --since 1h"),
)
def run(site: Site, when: When, file: str) -> int:
    """A page shows one node or, with --since, the pods that are named, on whichever nodes they ran."""
    _check_destination(file)
    result = report(site, when)
    html, page = render(result.page).encode(), result.page
    if file == "-":
        sys.stdout.buffer.write(html)
    else:
        with replaced(file) as stream:
            stream.write(html)
        finding_count = sum(not each.muted for each in page.problems)
        contents = f"{counted(finding_count, 'finding')}, {counted(len(page.containers), 'container')}"
        print(f"Wrote {printable(file)}: {contents}.")
    return finish(result)


def _check_destination(name: str) -> None:
    """Refuse a bad destination before the look at the node, which takes a while."""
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
