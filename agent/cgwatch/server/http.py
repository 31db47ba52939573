"""A small HTTP server for GET routes, on one thread, that no client can tie up."""

import asyncio
import re
import socket
import ssl
import struct
import threading
from collections.abc import AsyncGenerator, Callable, Hashable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import parse_qsl

import h11

from cgwatch import VERSION_HEADER, __version__
from cgwatch.config.load import file_stamp
from cgwatch.model.errors import OnError, UserError

MAX_CONNECTIONS = 64
MAX_REQUEST_BYTES = 8192
MAX_UNSENT_BYTES = 8 << 20  # in the bodies that clients have yet to read
_SHARED_FOR_S = 1.0
_SOCKET_BUFFER_BYTES = 65536  # the kernel would grow each to 4 MiB, and charge it to our cgroup
_REQUEST_TIMEOUT_S = 10.0
_WRITE_TIMEOUT_S = 30.0
_CHUNK_BYTES = 16384


@dataclass(frozen=True)
class Request:
    query: Mapping[str, str]
    headers: Mapping[str, str]  # names in lower case


@dataclass(frozen=True)
class Response:
    body: bytes | AsyncGenerator[bytes, None]
    status: int = 200
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)


Route = Callable[[Request], Response]
"""Runs on the server's thread, so it must not block. A UserError becomes a 400."""


def shared(route: Route, key: Callable[[Request], Hashable]) -> Route:
    """Return the route, with its latest response reused for up to a second by requests that have the same key."""
    latest: dict[Hashable, Response] = {}

    def respond(request: Request) -> Response:
        if (wanted := key(request)) not in latest:
            latest.clear()
            latest[wanted] = route(request)
            asyncio.get_running_loop().call_later(_SHARED_FOR_S, latest.pop, wanted, None)
        return latest[wanted]

    return respond


def serve(
    address: str,
    routes: Mapping[str, Route],
    tls: tuple[str, str | None] | None = None,
    on_error: OnError = lambda *_: None,
) -> "Server":
    """Listen on `[host]:port` and serve in the background. `tls` is a certificate's file and its key's."""
    certificate = _Certificate(*tls) if tls else None
    return Server(_listen(address), routes, certificate, on_error)


def _listen(address: str) -> socket.socket:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise UserError(f"{address!r} is not an address such as :19780 or 127.0.0.1:19780")
    host = host.strip("[]")
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, int(port)), family=family, dualstack_ipv6=both, backlog=128)
    except OSError as error:
        raise UserError(f"cannot listen on {address}: {str(error.strerror).partition(' (while')[0].lower()}") from error


class _Certificate:
    """A TLS certificate that is loaded again when its files change, since certificates are renewed in place."""

    def __init__(self, certificate: str, key: str | None) -> None:
        self._paths = (certificate, key) if key else (certificate,)
        self._stamps = list(map(file_stamp, self._paths))
        self._context = self._load()

    def context(self) -> ssl.SSLContext:
        if (stamps := list(map(file_stamp, self._paths))) != self._stamps:
            with suppress(UserError):  # half renewed: keep the old pair for now
                self._context, self._stamps = self._load(), stamps
        return self._context

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self._paths[0], self._paths[-1], password="")
        except OSError as error:
            cause = "that is no PEM certificate with its key" if isinstance(error, ssl.SSLError) else error.strerror
            raise UserError(f"cannot serve TLS with {' and '.join(self._paths)}: {cause}") from error
        return context


class Server:
    def __init__(
        self, listener: socket.socket, routes: Mapping[str, Route], tls: _Certificate | None, on_error: OnError
    ) -> None:
        self.port: int = listener.getsockname()[1]
        self._routes = routes
        self._tls = tls
        self._on_error = on_error
        self._connections: dict[asyncio.StreamWriter, bool] = {}  # oldest first; whether it has sent its request
        self._bodies: dict[asyncio.StreamWriter, bytes] = {}  # those being sent, oldest first
        for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            listener.setsockopt(socket.SOL_SOCKET, option, _SOCKET_BUFFER_BYTES)
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda *_: None)  # what is left is clients' misbehaviour, or EMFILE in accept
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._handle, sock=listener, limit=MAX_REQUEST_BYTES, backlog=128)
        )
        threading.Thread(target=self._loop.run_forever, name=f"http :{self.port}", daemon=True).start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._server.close)

    async def _handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:
            # Make room rather than refuse: idle clients must not be able to lock out the probes.
            self._drop(min(self._connections, key=self._connections.__getitem__))
        self._connections[writer] = False
        try:
            with suppress(OSError, EOFError, h11.ProtocolError):  # timeouts and TLS errors are OSErrors
                await self._converse(reader, writer)
                writer.close()
                async with asyncio.timeout(_WRITE_TIMEOUT_S):
                    await writer.wait_closed()
        except Exception as error:  # in a streamed body, whose status has been sent
            self._on_error("route failed", error)
        finally:
            self._drop(writer)

    def _drop(self, writer: asyncio.StreamWriter) -> None:
        """Resets a connection that is still open, so that the kernel too frees what was not sent."""
        self._connections.pop(writer, None)
        self._bodies.pop(writer, None)
        with suppress(AttributeError, OSError):  # it is closed already
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with suppress(AttributeError):
            writer.transport.abort()

    def _make_room(self, writer: asyncio.StreamWriter, body: bytes) -> None:
        """Drops the clients that have been reading longest until the other bodies fit. A shared body counts once."""
        self._bodies[writer] = body
        for oldest, held in list(self._bodies.items()):
            others = {id(each): len(each) for each in self._bodies.values() if each is not body}
            if held is not body and sum(others.values()) > MAX_UNSENT_BYTES:
                self._drop(oldest)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        protocol = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_REQUEST_BYTES)
        try:
            async with asyncio.timeout(_REQUEST_TIMEOUT_S):
                if self._tls:
                    await writer.start_tls(self._tls.context())
                while (event := protocol.next_event()) is h11.NEED_DATA:
                    protocol.receive_data(await reader.read(1024))
        except h11.RemoteProtocolError as error:
            await _send(protocol, writer, Response(b"bad request\n", error.error_status_hint))
            return
        if isinstance(event, h11.Request) and writer in self._connections:
            self._connections[writer] = True
            writer.transport.set_write_buffer_limits(_CHUNK_BYTES)
            response = self._respond(event)
            if isinstance(response.body, bytes):
                self._make_room(writer, response.body)
            await _send(protocol, writer, response, with_body=event.method != b"HEAD")

    def _respond(self, event: h11.Request) -> Response:
        path, _, query = event.target.decode("latin-1").partition("?")
        path = re.sub(r"^https?://[^/]*", "", path)  # a request may name the whole URL
        try:
            if path not in self._routes:
                return Response(f"not found; there is {', '.join(self._routes)}\n".encode(), 404)
            if event.method not in (b"GET", b"HEAD"):
                return Response(b"read-only\n", 405, headers={"Allow": "GET, HEAD"})
            headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in event.headers}
            return self._routes[path](Request(dict(parse_qsl(query)), headers))
        except UserError as error:
            return Response(f"{error}\n".encode(), 400)
        except Exception as error:
            self._on_error("route failed", error)
            return Response(f"internal error: {type(error).__name__}\n".encode(), 500)


async def _send(
    protocol: h11.Connection, writer: asyncio.StreamWriter, response: Response, with_body: bool = True
) -> None:
    async def write(event: h11.Event) -> None:
        writer.write(protocol.send(event) or b"")
        async with asyncio.timeout(_WRITE_TIMEOUT_S):
            await writer.drain()

    body = response.body
    headers = {"Content-Type": response.content_type, "Connection": "close", "X-Content-Type-Options": "nosniff"}
    headers[VERSION_HEADER] = __version__
    if isinstance(body, bytes):
        headers["Content-Length"] = str(len(body))
    status = HTTPStatus(response.status)
    await write(
        h11.Response(status_code=status, reason=status.phrase, headers=[*(headers | dict(response.headers)).items()])
    )
    if with_body and isinstance(body, bytes):
        for start in range(0, len(body), _CHUNK_BYTES):  # or each slow client would get its own copy of the whole
            await write(h11.Data(body[start : start + _CHUNK_BYTES]))
    elif with_body and not isinstance(body, bytes):
        async with aclosing(body):
            async for chunk in body:
                await write(h11.Data(chunk))
    await write(h11.EndOfMessage())
