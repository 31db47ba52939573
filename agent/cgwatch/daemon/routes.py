"""The agent's two ports: metrics and health for the cluster, and the API for whoever can reach its loopback."""

import math
import time
import zlib
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import msgspec
from prometheus_client.exposition import gzip_accepted

from cgwatch.api.check import ClosedDocument, ClosedFinding, to_document
from cgwatch.api.common import finding_entry
from cgwatch.config.load import changed_sections
from cgwatch.daemon.loop import Loop
from cgwatch.daemon.streams import Client
from cgwatch.model.errors import UserError
from cgwatch.model.frame import Focus
from cgwatch.model.past import ChaptersQuery, PastQuery
from cgwatch.model.report import Report
from cgwatch.model.selector import parse_selector
from cgwatch.model.text import format_duration, format_time
from cgwatch.server.http import Request, Response, Route, shared
from cgwatch.sources.live import MAX_CAPTURE_S
from cgwatch.topics.catalog import SECTIONS

JUDGING_SECTIONS = ("mute", "burst", *(each.key for each in SECTIONS))  # what a finding or its advice depends on

T = TypeVar("T")
_ReportRoute = Callable[[Loop, Report, Request], Response]


def metrics_routes(loop: Loop) -> dict[str, Route]:
    def variant(request: Request) -> object:
        return loop.report and loop.report.monotonic_s, *map(request.headers.get, ("accept", "accept-encoding"))

    return {
        "/metrics": shared(partial(_once_ready, _metrics, loop), variant),
        "/healthz": partial(_health, loop),
        "/readyz": partial(_once_ready, lambda loop, _, request: _health(loop, request), loop),
    }


def api_routes(loop: Loop) -> dict[str, Route]:
    routes: dict[str, _ReportRoute] = {
        "report": _report,
        "closed": _closed,
        "settings": _settings,
        "frames": _frames,
        "history/status": _history_status,
        "history/past": _past,
        "history/chapters": _chapters,
    }
    return {f"/api/v1/{name}": partial(_once_ready, route, loop) for name, route in routes.items()}


def _once_ready(route: _ReportRoute, loop: Loop, request: Request) -> Response:
    return Response(b"no sample yet\n", 503) if loop.report is None else route(loop, loop.report, request)


def _health(loop: Loop, _request: Request) -> Response:
    """Fail only where a restart helps. It does not help an agent that lacks CPU, or whose API server is down."""
    if loop.liveness.is_hung():
        return Response(f"no sample for {format_duration(loop.liveness.overdue_s() or 0.0)}\n".encode(), 503)
    return Response(b"ok\n")


def _metrics(loop: Loop, report: Report, request: Request) -> Response:
    health = loop.health._replace(history=loop.history.status(report))
    body, content_type = loop.metrics.render(report, health, time.monotonic(), request.headers.get("accept", ""))
    if gzip_accepted(request.headers.get("accept-encoding", "")):
        return Response(zlib.compress(body, level=1, wbits=31), 200, content_type, {"Content-Encoding": "gzip"})
    return Response(body, 200, content_type)


def _report(loop: Loop, report: Report, _request: Request) -> Response:
    document = to_document(report)
    document.doubts += loop.doubts()
    document.notices = list(filter(None, [loop.history.status(report).trouble]))
    return _json(document)


def _closed(_loop: Loop, report: Report, _request: Request) -> Response:
    closed = [ClosedFinding(format_time(each.wall_s), finding_entry(each.finding)) for each in report.closed]
    return _json(ClosedDocument(closed))


def _settings(loop: Loop, _report: Report, _request: Request) -> Response:
    return _json(changed_sections(loop.settings, *JUDGING_SECTIONS))


def _frames(loop: Loop, _report: Report, request: Request) -> Response:
    focus = _parsed(request, Focus) if request.query else None
    if focus and not 0 <= focus.capture_s <= MAX_CAPTURE_S:
        raise UserError(f"capture_s must be from 0 to {MAX_CAPTURE_S:g}")
    if loop.liveness.overdue_s():  # it is the loop that feeds a stream
        return Response(f"{loop.doubts()[0].why}\n".encode(), 503)
    if refusal := loop.streams.refusal(client := Client(focus)):
        return Response(f"{refusal}; try again shortly\n".encode(), 429, headers={"Retry-After": "5"})
    return Response(loop.streams.stream(client), 200, "application/jsonl")


def _history_status(loop: Loop, report: Report, _request: Request) -> Response:
    return _json(loop.history.status(report))


def _past(loop: Loop, report: Report, request: Request) -> Response:
    query = _parsed(request, PastQuery)
    try:
        parse_selector(query.selector)
    except ValueError as error:
        raise UserError(str(error)) from error
    if not all(math.isfinite(each or 0.0) for each in (query.since_wall_s, query.until_wall_s, query.step_s)):
        raise UserError("times must be finite")
    return loop.history.past(query, report, loop.doubts())


def _chapters(loop: Loop, _report: Report, request: Request) -> Response:
    return loop.history.chapters(_parsed(request, ChaptersQuery))


def _parsed(request: Request, shape: type[T]) -> T:
    try:
        return msgspec.convert(request.query, shape, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(str(error)) from error


def _json(document: object) -> Response:
    return Response(msgspec.json.encode(document) + b"\n", 200, "application/json")
