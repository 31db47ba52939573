"""The controller's /metrics, /healthz and /readyz."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from cgwatch.controller.loop import Controller
from cgwatch.controller.metrics import families
from cgwatch.server.http import Request, Response, Route


class _Collector(Collector):
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def collect(self) -> Iterator[Metric]:
        return families(self._controller.status, self._controller.totals)


def routes(controller: Controller) -> dict[str, Route]:
    registry = CollectorRegistry()
    registry.register(_Collector(controller))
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
