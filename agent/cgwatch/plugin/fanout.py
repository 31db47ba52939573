"""Asks many agents the same thing, a few at a time."""

import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from msgspec import Struct

from cgwatch.cli.main import EXIT_CLEAR, EXIT_UNKNOWN
from cgwatch.model.errors import UserError
from cgwatch.model.text import printable
from cgwatch.output.terminal import open_console
from cgwatch.plugin.agents import Agent
from cgwatch.plugin.tunnel import Tunnels
from cgwatch.stderr import print_error

T = TypeVar("T")


class Silence(Struct, frozen=True):
    """A node that did not answer."""

    node: str
    why: str

    def __str__(self) -> str:
        return printable(f"no answer from {self.node}: {self.why}")


class Answers(Struct, Generic[T]):
    by_node: dict[str, T]  # in the order of the nodes' names
    silences: list[Silence]

    def conclude(self, status: int) -> int:
        """Name the silent nodes. With any of them there is no all-clear."""
        for silence in self.silences:
            print_error(str(silence))
        return EXIT_UNKNOWN if self.silences and status == EXIT_CLEAR else status


def fan_out(tunnels: Tunnels, agents: Sequence[Agent], ask: Callable[[str], T], parallel: int) -> Answers[T]:
    """Call `ask` with the URL of each agent. One that fails costs only its own answer."""
    waiting = deque(agents)
    outcomes: queue.SimpleQueue[tuple[str, T | Exception]] = queue.SimpleQueue()

    def work() -> None:
        with suppress(IndexError):
            while agent := waiting.popleft():
                outcomes.put((agent.node, _visit(tunnels, agent, ask)))

    # Not a pool, whose threads an interrupted command would have to wait for.
    for _ in range(min(parallel, len(agents))):
        threading.Thread(target=work, name="ask", daemon=True).start()
    found: dict[str, T] = {}
    silences = []
    with _progress(len(agents)) as advance:
        for _ in agents:
            node, outcome = outcomes.get()
            if isinstance(outcome, UserError | OSError):
                silences.append(Silence(node, str(outcome)))
            elif isinstance(outcome, Exception):
                raise outcome
            else:
                found[node] = outcome
            advance()
    return Answers(dict(sorted(found.items())), sorted(silences, key=lambda silence: silence.node))


def _visit(tunnels: Tunnels, agent: Agent, ask: Callable[[str], T]) -> T | Exception:
    try:
        with tunnels.to(agent) as url:
            return ask(url)
    except Exception as error:
        return error


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("Asking nodes", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=open_console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("", total=total)
        yield lambda: bar.advance(task)
