"""The burst writer's loop: look, plan, apply, and say what changed."""

import signal
import time
from contextlib import closing

from cgwatch.burst.apply import Applier
from cgwatch.burst.files import BurstFiles
from cgwatch.burst.journal import Journal
from cgwatch.burst.narrator import Narrator
from cgwatch.burst.pause import Pause
from cgwatch.burst.plan import Grant, Refusal, plan
from cgwatch.config.load import Config
from cgwatch.engine.step import Engine
from cgwatch.kernel.layout import Layout, find_layout
from cgwatch.model.errors import UserError
from cgwatch.model.settings.burst import BurstSettings
from cgwatch.model.view import NodeView
from cgwatch.output.log import ErrorLog, Logger
from cgwatch.sources.node import open_node
from cgwatch.sources.session import Session

_REREAD_S = 5.0
_LOCK_RETRY_S = 0.5
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def run_writer(config: Config, log: Logger) -> None:
    """Until a signal. However it ends, short of SIGKILL, our values are put back to 0."""
    layout = find_layout(config.settings)
    for number in _STOP_SIGNALS:
        signal.signal(number, _stop)
    try:
        while _serve(config, layout, log):
            pass
    except _Stop:
        log.info("stopped")


class _Stop(BaseException):
    """Raised once, by the first signal. It may come anywhere, since the journal is true at every instant."""


def _stop(*_: object) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise _Stop


def _serve(config: Config, layout: Layout, log: Logger) -> bool:
    """True if the configuration turned the dry run on or off, which takes a fresh start."""
    settings, dry_run = config.settings, config.settings.burst.dry_run
    files, journal, narrator = BurstFiles(layout), Journal(settings.root), Narrator(log, dry_run)
    if not dry_run:
        files.insist_on_writable()
        _wait_for_lock(journal, log)
    applier = Applier(files, journal, dry_run)

    def reset() -> None:
        if not dry_run:
            # From the journal on disk: a signal may have left the one in memory half changed.
            narrator.tell_writes(Applier(files, journal, dry_run).apply(()))

    def follow() -> bool:
        source = open_node(settings, wake_on_pod_change=True, patient=True, on_error=ErrorLog(log), layout=layout)
        with closing(source):
            session, tick = Session(source, Engine(settings, checks=())), _Tick(applier, narrator)
            log.info("started", namespaces=list(settings.burst.allow_namespace), dry_run=dry_run)
            for _ in session.reports():
                tick.run(session.node, config.settings.burst)
                config.reload(log)
                if config.settings.burst.dry_run != dry_run:
                    return True
        return False

    try:
        try:
            return follow()
        finally:
            reset()
    except _Stop:
        reset()  # the signal may have cut the first reset short; no second one is delivered
        raise
    finally:
        journal.unlock()


def _wait_for_lock(journal: Journal, log: Logger) -> None:
    if not journal.try_lock():
        log.info("waiting for another writer to stop", journal=str(journal.path))
        while not journal.try_lock():
            time.sleep(_LOCK_RETRY_S)


class _Tick:
    def __init__(self, applier: Applier, narrator: Narrator) -> None:
        self._applier = applier
        self._narrator = narrator
        self._pause = Pause()
        self._reread_s = 0.0

    def run(self, node: NodeView, settings: BurstSettings) -> None:
        if node.pod_feed.state == "none":
            raise UserError("burst needs to see pods: run it in a cluster, or give --kubeconfig or --pods")
        if node.now_s >= self._reread_s:
            self._applier.forget_readings()
            self._reread_s = node.now_s + _REREAD_S
        why_paused = self._pause.why(node, settings)
        outcomes = list(plan(node, settings, self._applier.access))
        writes = self._applier.apply(each for each in outcomes if isinstance(each, Grant) and not why_paused)
        self._narrator.tell_pause(why_paused)
        self._narrator.tell_refusals([each for each in outcomes if isinstance(each, Refusal)])
        self._narrator.tell_writes(writes)
