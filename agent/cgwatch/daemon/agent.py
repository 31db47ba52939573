"""Puts the agent together, and takes it apart on SIGTERM."""

import signal
from contextlib import ExitStack, closing, suppress

from cgwatch import __version__
from cgwatch.config.load import Config
from cgwatch.daemon.history import AgentHistory
from cgwatch.daemon.journal import Journal
from cgwatch.daemon.loop import Loop
from cgwatch.daemon.routes import api_routes, metrics_routes
from cgwatch.engine.step import Engine
from cgwatch.footprint import prefer_small_heap
from cgwatch.history.recording import RecordingSource
from cgwatch.model.errors import UserError
from cgwatch.output.log import open_log
from cgwatch.server.http import serve
from cgwatch.sources.base import Source
from cgwatch.sources.live import LiveSource
from cgwatch.sources.node import open_node, uses_api
from cgwatch.sources.session import Session
from cgwatch.topics.catalog import CHECKS


def run_agent(config: Config, recording: str | None) -> None:
    """Returns when told to stop."""
    prefer_small_heap()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as parts:
        settings = config.settings
        publishes = settings.conditions.enabled or settings.events.enabled or settings.rescue.enabled
        if publishes and (recording or not uses_api(settings)):
            raise UserError(
                "conditions, Events and rescues need the API server: run in a pod, or give --kubeconfig, and no --pods"
            )
        log = open_log(settings.log_level)
        journal = Journal(log)
        source: Source
        source = (
            RecordingSource(recording) if recording else open_node(settings, patient=True, on_error=journal.trouble)
        )
        parts.enter_context(closing(source))
        engine = Engine(settings, CHECKS)
        history = AgentHistory(settings.history, engine.snapshot, journal.trouble, blocks=bool(recording))
        parts.enter_context(closing(history))
        session = Session(source, engine)
        loop = Loop(config, log, journal, session, history)

        tls = (settings.tls_cert, settings.tls_key) if settings.tls_cert else None
        ports = {
            "metrics_port": parts.enter_context(
                closing(serve(settings.listen, metrics_routes(loop), tls, journal.trouble))
            ).port
        }
        if settings.api_listen:
            ports["api_port"] = parts.enter_context(
                closing(serve(settings.api_listen, api_routes(loop), on_error=journal.trouble))
            ).port
        publisher = rescuer = None
        if publishes:
            from cgwatch.daemon.publisher import Publisher
            from cgwatch.kube.client import Api

            publisher = parts.enter_context(closing(Publisher(Api(settings.kubeconfig), settings, journal.trouble)))
        if publisher and settings.rescue.enabled:
            from cgwatch.daemon.rescuer import Rescuer, teller

            if not isinstance(source, LiveSource):
                raise UserError("a rescue needs a live node, and this is a copy of one")
            tell, api = teller(log, loop.metrics, publisher), Api(settings.kubeconfig)
            rescuer = Rescuer(session, source.sampler, api, settings.rescue, tell, journal.trouble)
            parts.enter_context(closing(rescuer))
        log.info("started", version=__version__, node=settings.node_name, **ports)
        parts.callback(log.info, "stopped")
        loop.run(publisher, rescuer)
