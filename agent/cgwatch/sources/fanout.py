"""Asks many agents the same thing at once. One that fails costs only its own answer."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from msgspec import Struct

from cgwatch.api.common import Silence
from cgwatch.kube.agents import Agent
from cgwatch.kube.tunnel import Tunnels
from cgwatch.model.errors import UserError

T = TypeVar("T")


class Answers(Struct, Generic[T]):
    by_node: dict[str, T]  # in the order of the nodes' names
    silences: list[Silence]

    def failure(self, why: str) -> UserError:
        """An error that also names the first silent nodes, since they may hold what was not found."""
        return UserError("; ".join([why.removesuffix(".") if self.silences else why, *map(str, self.silences[:3])]))


def fan_out(
    tunnels: Tunnels, agents: Sequence[Agent], ask: Callable[[str], Iterable[T]], parallel: int
) -> Iterator[Answers[T]]:
    """Call `ask` with the URL of each agent, and yield the latest answer of every node whenever there is news."""
    waiting = deque(agents)
    news: queue.SimpleQueue[tuple[str, T | Exception | None]] = queue.SimpleQueue()  # None is a node's good end

    def visit(agent: Agent) -> Exception | None:
        try:
            with tunnels.to(agent) as url:
                for answer in ask(url):
                    news.put((agent.node, answer))
        except Exception as error:
            return error
        return None

    def work() -> None:
        with suppress(IndexError):
            while agent := waiting.popleft():
                news.put((agent.node, visit(agent)))

    # Not a pool, whose threads an interrupted command would have to wait for.
    for _ in range(min(parallel, len(agents))):
        threading.Thread(target=work, name="ask", daemon=True).start()
    found: dict[str, T] = {}
    silent: dict[str, str] = {}
    busy_count = len(agents)
    while busy_count:
        node, outcome = news.get()
        busy_count -= outcome is None or isinstance(outcome, Exception)
        if isinstance(outcome, UserError | OSError):
            found.pop(node, None)  # an old answer would pass for a live one
            silent[node] = str(outcome)
        elif isinstance(outcome, Exception):
            raise outcome
        elif outcome is not None:
            found[node] = outcome
        if not busy_count or news.empty():
            yield Answers(dict(sorted(found.items())), [Silence(*each) for each in sorted(silent.items())])
