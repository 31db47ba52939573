"""Asks many agents the same thing, a few at a time."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Generic, TypeVar

from msgspec import Struct

from cgwatch.cli.main import EXIT_CLEAR, EXIT_UNKNOWN
from cgwatch.model.errors import UserError
from cgwatch.model.text import printable
from cgwatch.output.terminal import open_console
from cgwatch.plugin.agents import Agent
from cgwatch.plugin.tunnel import Tunnels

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
            print(f"cgwatch: {silence}", file=sys.stderr)
        return EXIT_UNKNOWN if self.silences and status == EXIT_CLEAR else status


def fan_out(tunnels: Tunnels, agents: Sequence[Agent], ask: Callable[[str], T], parallel: int) -> Answers[T]:
    """Call `ask` with the URL of each agent. One that fails costs only its own answer."""

    def visit(agent: Agent) -> T:
        with tunnels.to(agent) as url:
            return ask(url)

    found: dict[str, T] = {}
    silences = []
    pool = ThreadPoolExecutor(parallel, thread_name_prefix="ask")
    try:
        with _progress(len(agents)) as advance:
            nodes = {pool.submit(visit, agent): agent.node for agent in agents}
            for future in as_completed(nodes):
                try:
                    found[nodes[future]] = future.result()
                except (UserError, OSError) as error:
                    silences.append(Silence(nodes[future], str(error)))
                advance()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # after an interrupt, closing the tunnels ends the rest
    return Answers(dict(sorted(found.items())), sorted(silences, key=lambda silence: silence.node))


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("Asking nodes", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=open_console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("", total=total)
        yield lambda: bar.advance(task)
