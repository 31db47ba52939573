"""Tables, CSV and JSON on standard output."""

import csv
import io
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

import msgspec

from cgwatch.api.error import ErrorDocument, ErrorEntry, ErrorKind
from cgwatch.model.text import printable
from cgwatch.stderr import print_error

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

SEVERITY_STYLES = {"info": "cyan", "warning": "yellow", "critical": "bold red"}
_FORMULA_STARTS = ("=", "+", "-", "@")
_PIPED_WIDTH = 10_000


def open_console(stderr: bool = False) -> "Console":
    """Return a console that reads no markup in strings, and does not wrap lines when it is piped."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    if stream.isatty():
        return Console(file=stream, markup=False, emoji=False, highlight=False)
    return Console(file=_Unpadded(stream), width=_PIPED_WIDTH, markup=False, emoji=False, highlight=False)


class _Unpadded(io.StringIO):
    """Passes text on without the spaces with which rich fills the last column."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._stream.encoding

    def write(self, chunk: str) -> int:
        return self._stream.write("\n".join(line.rstrip(" ") for line in chunk.split("\n")))

    def flush(self) -> None:
        self._stream.flush()


def text(value: str, style: str = "") -> "Text":
    """Return text that shows any string literally, with control characters spelled out."""
    from rich.text import Text

    return Text(printable(value), style=style)


def table(headings: Sequence[str], rows: Iterable[Sequence["str | Text"]], right: Iterable[str] = ()) -> "Table":
    """Return a table without borders, as kubectl prints one. The columns in `right` are aligned to the right."""
    from rich.table import Table

    result = Table(box=None, pad_edge=False, header_style="bold")
    numeric = set(right)
    for heading in headings:
        result.add_column(heading, justify="right" if heading in numeric else "left", overflow="fold")
    for row in rows:
        result.add_row(*(text(cell) if isinstance(cell, str) else cell for cell in row))
    return result


def print_csv(rows: Iterable[Iterable[object]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)


def _csv_cell(value: object) -> object:
    """Quote what a spreadsheet would run as a formula, also after a semicolon, at which some split a cell."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    parts = printable(value).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in parts)


def print_failure(kind: ErrorKind, message: str, as_json: bool) -> None:
    """Say on standard error why there is no answer. With `as_json`, a program reads the same on standard output."""
    print_error(message)
    if as_json:
        print_json(ErrorDocument(ErrorEntry(kind, message)))


def print_json(document: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(document), indent=2).decode())
