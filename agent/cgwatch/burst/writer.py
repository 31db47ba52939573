"""The burst writer's loop: look, plan, apply, and say what changed."""

import signal
import time
from contextlib import closing

from cgwatch.burst.apply import BurstApplier
from cgwatch.burst.files import BurstFiles
from cgwatch.burst.journal import BurstJournal
from cgwatch.burst.narrator import BurstNarrator
from cgwatch.burst.pause import Pause
from cgwatch.burst.plan import Denial, Grant, plan
from cgwatch.config.load import Config
from cgwatch.engine.step import Engine
from cgwatch.kernel.layout import Layout, find_layout
from cgwatch.model.errors import UserError
from cgwatch.model.settings.burst import BurstSettings
from cgwatch.model.view import NodeView
from cgwatch.output.log import ErrorLog, Logger
from cgwatch.sources.node import open_node
from cgwatch.sources.session import Session

_LOCK_RETRY_S = 0.5
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def run_writer(config: Config, log: Logger) -> None:
    """Keep burst values right until a signal comes. Any end but SIGKILL puts our values back to 0."""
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
    """Run the loop. It returns True when the settings turn the dry run on or off, which needs a fresh start."""
    settings, dry_run = config.settings, config.settings.burst.dry_run
    files, journal, narrator = BurstFiles(layout), BurstJournal(settings.root), BurstNarrator(log, dry_run)
    if not dry_run:
        files.insist_on_writable()
        _wait_for_lock(journal, log)
    applier = BurstApplier(files, journal, dry_run)

    def reset() -> None:
        if not dry_run:
            # From the journal on disk: a signal may have left the one in memory half changed.
            narrator.tell_writes(BurstApplier(files, journal, dry_run).apply(()))

    def follow() -> bool:
        source = open_node(settings, wake_on_pod_change=True, patient=True, on_error=ErrorLog(log), layout=layout)
        with closing(source):
            session, pause = Session(source, Engine(settings, checks=())), Pause()
            log.info("started", namespaces=list(settings.burst.allow_namespace), dry_run=dry_run)
            for _ in session.reports():
                _tick(session.node, config.settings.burst, pause, applier, narrator)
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


def _wait_for_lock(journal: BurstJournal, log: Logger) -> None:
    if not journal.try_lock():
        log.info("waiting for another writer to stop", journal=str(journal.path))
        while not journal.try_lock():
            time.sleep(_LOCK_RETRY_S)


def _tick(
    node: NodeView, settings: BurstSettings, pause: Pause, applier: BurstApplier, narrator: BurstNarrator
) -> None:
    if node.pod_feed.state == "none":
        raise UserError("burst needs to see pods: run it in a cluster, or give --kubeconfig or --pods")
    applier.forget_old_readings(node.now_s)
    why_paused = pause.why(node, settings)
    outcomes = list(plan(node, settings, applier.access))
    writes = applier.apply(each for each in outcomes if isinstance(each, Grant) and not why_paused)
    narrator.tell_pause(why_paused)
    narrator.tell_refusals([each for each in outcomes if isinstance(each, Denial)])
    narrator.tell_writes(writes)
