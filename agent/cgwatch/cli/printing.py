"""What every command writes to standard error: progress, doubts and silent nodes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cgwatch.app.observer import Observer
from cgwatch.app.status import CommandResult
from cgwatch.model.doubt import SHORT_HISTORY
from cgwatch.model.text import counted, printable
from cgwatch.output.terminal import open_console
from cgwatch.stderr import print_error

_NAMED_SHORT_HISTORIES = 5


class TerminalObserver(Observer):
    def note(self, line: str) -> None:
        print(printable(line), file=sys.stderr)

    @contextmanager
    def progress(self, title: str) -> Iterator[Callable[[float, float], None]]:
        if not sys.stderr.isatty():
            yield lambda done, total: None
            return
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
        )
        with Progress(*columns, console=open_console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(printable(title), total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)


def finish(result: CommandResult, shows_doubts: bool = False) -> int:
    """Name the silent nodes, and the doubts unless the output shows them already. Returns the exit status."""
    short: set[str | None] = set()
    for document in () if shows_doubts else result.documents:
        where = f"{document.node.name}: " if document.node.name else ""
        for doubt in document.doubts:
            if doubt.kind == SHORT_HISTORY:
                short.add(document.node.name)
            if doubt.kind != SHORT_HISTORY or len(short) <= _NAMED_SHORT_HISTORIES:
                print_error(f"no all-clear: {where}{doubt.why}")
    if (more := len(short) - _NAMED_SHORT_HISTORIES) > 0:
        print_error(f"no all-clear: the history of {counted(more, 'more node')} has gaps; -o json lists them")
    for silence in result.silences:
        print_error(str(silence))
    return result.status
