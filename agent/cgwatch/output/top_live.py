"""`cgwatch top` on a terminal: the screen and its keys."""

import os
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console, Group
from rich.live import Live

from cgwatch.api.top import TopRow
from cgwatch.output.terminal import open_console, text
from cgwatch.output.top import SORTS, headline, sort_rows, top_table

_SORT_KEYS = {name[0]: name for name in SORTS}
_HELP = "sort: " + " ".join(f"[{key}]{name[1:]}" for key, name in _SORT_KEYS.items()) + "  [r]everse  [q]uit"
_FIXED_LINES = 3
_POLL_S = 0.1


class _Screen:
    def __init__(self, console: Console, sort: str) -> None:
        self._console = console
        self._sort = sort
        self._reverse = False
        self.rows: Sequence[TopRow] = ()
        self.notices: Sequence[str] = ()

    def press(self, key: str) -> None:
        if key == "r":
            self._reverse = not self._reverse
        elif key in _SORT_KEYS:
            self._sort, self._reverse = _SORT_KEYS[key], False

    def render(self) -> Group:
        console = self._console
        rows = sort_rows(self.rows, self._sort, self._reverse)
        shown = rows[: max(1, console.height - _FIXED_LINES)]
        status = f"{headline(rows)}, by {self._sort}"
        status += (" reversed" if self._reverse else "") + (f"; {len(shown)} shown" if len(shown) < len(rows) else "")
        status = "; ".join(filter(None, (status, *self.notices)))
        return Group(
            text(status, "bold"),
            text(_HELP, "dim"),
            top_table(shown, console.width, console.options.ascii_only, self._sort),
        )


def show_live(updates: Iterable[tuple[Sequence[TopRow], Sequence[str]]], sort: str) -> None:
    """Redraw for each update, of rows and notices for the status line, until there are no more or the user quits."""
    console = open_console()
    screen = _Screen(console, sort)
    quitting = threading.Event()
    live = Live(console=console, screen=True, auto_refresh=False, get_renderable=screen.render)

    def press(key: str) -> None:
        if key != "q":
            screen.press(key)
            live.refresh()
        elif not quitting.is_set():
            quitting.set()
            # The next frame may be a minute away.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    with suppress(KeyboardInterrupt), live, _keys(press):
        for screen.rows, screen.notices in updates:
            live.refresh()
            if quitting.is_set():
                break


@contextmanager
def _keys(press: Callable[[str], None]) -> Iterator[None]:
    """Hand each key to `press`, from a thread, and leave the terminal as it was."""
    if not sys.stdin or not sys.stdin.isatty():
        yield
        return
    descriptor, stop = sys.stdin.fileno(), threading.Event()

    def read() -> None:
        with suppress(OSError):  # the terminal hung up
            while not stop.is_set():
                if select.select([descriptor], [], [], _POLL_S)[0]:
                    if not (typed := os.read(descriptor, 64)):
                        return
                    for key in typed.partition(b"\x1b")[0].decode(errors="ignore"):  # arrows end in letters too
                        press(key)

    saved = termios.tcgetattr(descriptor)
    reader = threading.Thread(target=read, name="keys", daemon=True)
    try:
        tty.setcbreak(descriptor)
        reader.start()
        yield
    finally:
        stop.set()
        with suppress(termios.error):
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, saved)
        if reader.is_alive():
            reader.join()
