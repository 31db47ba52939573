"""Tables, CSV and JSON on standard output."""

import csv
import io
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

import msgspec

from cgwatch.api.error import ErrorDocument, ErrorEntry, ErrorKind
from cgwatch.model.text import printable
from cgwatch.stderr import print_error

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
    from rich.text import Text

SEVERITY_STYLES = {"info": "cyan", "warning": "yellow", "critical": "bold red"}
_FORMULA_STARTS = ("=", "+", "-", "@")
_PIPED_WIDTH = 10_000
_GAP = 2  # between two columns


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


class TextTable:
    """A table without borders, as kubectl prints one. The columns in `right` are aligned to the right.

    rich lays it out only if cells have to wrap, since that takes seconds for a thousand rows.
    """

    def __init__(
        self, headings: Sequence[str], rows: Iterable[Sequence["str | Text"]], right: Collection[str] = ()
    ) -> None:
        self._is_right = [heading in right for heading in headings]
        self._rows = [[text(heading, "bold") for heading in headings]] if any(headings) else []
        self._rows += [[text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]

    def __rich_console__(self, console: "Console", options: "ConsoleOptions") -> "RenderResult":
        from rich.segment import Segment

        widths = [max(cell.cell_len for cell in column) for column in zip(*self._rows, strict=True)]
        if sum(widths) + _GAP * (len(widths) - 1) > options.max_width:
            yield self._wrapping()
            return
        for row in self._rows:
            owed = 0  # blanks, which are written only before a later cell
            for cell, width, is_right in zip(row, widths, self._is_right, strict=True):
                spare = width - cell.cell_len
                style = console.get_style(cell.style) if cell.style else None
                yield Segment(" " * (owed + spare * is_right) + cell.plain, style)
                owed = _GAP + spare * (not is_right)
            yield Segment.line()

    def _wrapping(self) -> "RenderableType":
        import rich.table

        grid = rich.table.Table(box=None, pad_edge=False, show_header=False)
        for is_right in self._is_right:
            grid.add_column(justify="right" if is_right else "left", overflow="fold")
        for row in self._rows:
            grid.add_row(*row)
        return grid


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
