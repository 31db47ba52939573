"""A source run through the engine."""

import threading
from collections.abc import Iterator, Sequence

from cgwatch.engine.step import Engine
from cgwatch.model.frame import Frame, Want
from cgwatch.model.report import Report
from cgwatch.model.view import NodeView
from cgwatch.sources.base import Source


class Session:
    def __init__(self, source: Source, engine: Engine) -> None:
        self.source = source
        self.engine = engine
        self.lock = threading.RLock()  # another thread may read the node's view while it holds this
        self._wants: Sequence[Want] = ()

    @property
    def node(self) -> NodeView:
        """As of the latest report."""
        return self.engine.node

    def want(self, *wants: Want) -> None:
        """Ask the source for these too, with the next frame."""
        self._wants = (*self._wants, *wants)

    def steps(self, duration_s: float | None = None) -> Iterator[tuple[Frame, Report]]:
        """Each frame with its report; there is at least one. The duration ends only an endless source."""
        end_s = None
        while (frame := self.source.next_frame(self._wants)) is not None:
            with self.lock:
                report, self._wants = self.engine.step(frame)
            yield frame, report
            if duration_s is not None and self.source.endless:
                # Ticks come a hair early or late; that must not add a whole interval.
                end_s = end_s or frame.monotonic_s + duration_s - 0.05
                if frame.monotonic_s >= end_s:
                    return

    def reports(self, duration_s: float | None = None) -> Iterator[Report]:
        return (report for _, report in self.steps(duration_s))

    def last_report(self, duration_s: float) -> Report:
        for report in self.reports(duration_s):
            last = report
        return last
