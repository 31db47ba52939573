"""The controller's /metrics, /healthz and /readyz."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from cgwatch.controller.loop import Controller
from cgwatch.server.http import Request, Response, Route


def routes(controller: Controller) -> dict[str, Route]:
    registry = CollectorRegistry()
    registry.register(controller.metrics)
    ProcessCollector(registry=registry)

    def metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), content_type=content_type)

    return {
        "/metrics": metrics,
        "/healthz": _probe(controller.is_alive, b"the loop or the election has stopped\n"),
        "/readyz": _probe(controller.is_ready, b"the nodes or the Lease cannot be read; the log says why\n"),
    }


def _probe(passes: Callable[[], bool], failure: bytes) -> Route:
    return lambda _: Response(b"ok\n") if passes() else Response(failure, 503)
