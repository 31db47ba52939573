"""The agent's loop. It alone owns the engine and the reader; other threads see only what it publishes."""

import gc
import time
from typing import TYPE_CHECKING, NoReturn

from cgwatch.config.load import Config
from cgwatch.daemon.history import AgentHistory
from cgwatch.daemon.journal import Journal
from cgwatch.daemon.streams import Streams
from cgwatch.footprint import give_back_free_heap
from cgwatch.model.doubt import AGENT_HUNG, CONFIG_REFUSED, Doubt
from cgwatch.model.frame import Frame
from cgwatch.model.report import Report
from cgwatch.model.settings import Settings
from cgwatch.model.text import format_duration
from cgwatch.output.log import Logger
from cgwatch.output.metrics import AgentHealth, Metrics
from cgwatch.server.liveness import Liveness
from cgwatch.sources.live import LiveSource
from cgwatch.sources.session import Session

if TYPE_CHECKING:
    from cgwatch.daemon.publisher import Publisher
    from cgwatch.daemon.rescuer import Rescuer

_TRIM_EVERY_S = 60.0
_SILENT_AFTER_S = 15.0  # beyond the interval


class Loop:
    def __init__(self, config: Config, log: Logger, journal: Journal, session: Session, history: AgentHistory) -> None:
        self._config = config
        self._log = log
        self._journal = journal
        self._session = session
        self._live = session.source if isinstance(session.source, LiveSource) else None
        self.history = history
        self.liveness = Liveness(_SILENT_AFTER_S + config.settings.interval_s)
        self._trim_due_s = 0.0
        self.metrics = Metrics(config.settings.metrics)
        self.streams = Streams(session.engine)
        if self._live:
            self._live.may_rest = lambda: not self.streams.has_clients
        self.report: Report | None = None
        self.health = AgentHealth()

    @property
    def settings(self) -> Settings:
        return self._config.settings

    def doubts(self) -> list[Doubt]:
        """Return the doubts about the agent itself, which its engine cannot know of."""
        doubts = []
        if silent_s := self.liveness.overdue_s():
            doubts.append(Doubt(AGENT_HUNG, f"the agent has taken no sample for {format_duration(silent_s)}"))
        if error := self._config.error:
            doubts.append(Doubt(CONFIG_REFUSED, f"the agent refused its configuration, and uses the last one: {error}"))
        return doubts

    def run(self, publisher: "Publisher | None", rescuer: "Rescuer | None") -> NoReturn:
        for frame, report in self._session.steps():
            if self.report is None:
                gc.freeze()  # what start-up made is here to stay, and need not be looked through again
            if rescuer:
                rescuer.observe(frame)
            self._tick(frame, report)
            if publisher:
                publisher.settings = self._config.settings
                publisher.offer(report)
        while True:  # a plain copy or a recording has ended: go on serving its last report
            self.liveness.beat()
            self.streams.feed(None)
            time.sleep(1)

    def _tick(self, frame: Frame, report: Report) -> None:
        self._reload()
        for receipt in report.receipts:
            self.metrics.count(receipt)
        if self._live:
            sampler, before = self._live.sampler, self.health
            totals = sampler.reader.totals
            sweeps = before.sweeps + 1, before.sweep_s + sampler.sweep_s
            self.health = AgentHealth(*sweeps, totals.reads, totals.errors, self._config.error is None)
        with self._session.lock:  # it may take a snapshot of the engine
            self.history.add(frame, report)
        self.report = report
        self.liveness.beat()
        self._journal.write(report)
        with self._session.lock:
            self.streams.feed(frame)
        if (now_s := time.monotonic()) >= self._trim_due_s:
            self._trim_due_s = now_s + _TRIM_EVERY_S
            give_back_free_heap()

    def _reload(self) -> None:
        if self._config.reload(self._log):
            self._session.engine.reconfigure(self._config.settings)
            if self._live:
                self._live.settings = self._config.settings
