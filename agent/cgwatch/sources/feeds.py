"""Follows several nodes at once, over one stream each."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, suppress

from cgwatch.engine.step import Engine
from cgwatch.model.errors import UserError
from cgwatch.model.frame import Frame
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.model.settings import Settings
from cgwatch.sources.agent import AgentSource
from cgwatch.topics.catalog import CHECKS

_RECONNECT_AFTER_S = 1.0


class NodeFeeds:
    """A thread for each node only receives frames, and connects again if its stream breaks.

    The engines run on the caller's thread. `connect` takes a node's name, and gives its agent's URL and settings.
    """

    def __init__(self, connect: Callable[[str], AbstractContextManager[tuple[str, Settings]]], question: Question):
        self.errors: dict[str, str] = {}  # why each node's stream last broke
        self._connect, self._question = connect, question
        self._nodes: set[str] = set()
        self._engines: dict[str, Engine] = {}
        self._arrived: queue.SimpleQueue[tuple[str, Frame, Settings | None]] = queue.SimpleQueue()
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()

    def follow(self, nodes: Iterable[str]) -> None:
        for node in set(nodes) - self._nodes:
            self._nodes.add(node)
            threading.Thread(target=self._receive, args=(node,), name="feed", daemon=True).start()

    def reports(self, wait_s: float) -> Iterator[tuple[str, Report, bool]]:
        """Yield each new report after its node, and whether it begins a stream. Wait so long only for the first."""
        with suppress(queue.Empty):
            while True:
                node, frame, settings = self._arrived.get(timeout=wait_s)
                if settings:
                    self._engines[node] = Engine(settings, CHECKS, self._question)
                wait_s = 0.0
                yield node, self._engines[node].step(frame)[0], settings is not None

    def ask(self, node: str, question: Question) -> Report:
        """Return the answer to another question, on the node's latest frame. It must have sent one."""
        report = self._engines[node].ask(question)
        self._engines[node].ask(self._question)
        return report

    def _receive(self, node: str) -> None:
        while not self._closed.is_set():
            try:
                with self._connect(node) as (url, settings), closing(AgentSource(url, self._question.focus)) as source:
                    is_first = True
                    while not self._closed.is_set() and (frame := source.next_frame(())):
                        self._arrived.put((node, frame, settings if is_first else None))
                        is_first = False
            except UserError as error:
                self.errors[node] = str(error)
                self._closed.wait(_RECONNECT_AFTER_S)
