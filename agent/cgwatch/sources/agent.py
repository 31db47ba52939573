"""The client of an agent's API, and the agent's frames as a source."""

import io
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec

from cgwatch import VERSION_HEADER, __version__
from cgwatch.history.recording import DamageError, read_frames
from cgwatch.model.errors import AgentError, UserError
from cgwatch.model.frame import Focus, Frame, Want

T = TypeVar("T")

SILENCE_S = 75.0  # more than the longest interval
_BUSY_PAUSES_S = (1.0, 2.0, 3.0)  # a client that has left holds its place until the agent's next frames fail to send


class AgentSource:
    """Wants are ignored: the agent runs the same checks and serves its own, and those of our focus."""

    endless = True

    def __init__(self, address: str, focus: Focus | None = None) -> None:
        self._address, self._open = address, ExitStack()
        self._frames = read_frames(self._open.enter_context(request(address, "frames", focus)), "the agent's stream")

    def next_frame(self, wants: Sequence[Want]) -> Frame:
        try:
            return next(self._frames)
        except (StopIteration, DamageError) as error:
            raise AgentError(self._address, f"stopped sending{f': {error}' if error.args else ''}") from error

    def close(self) -> None:
        self._open.close()


def get_from_agent(address: str, route: str, shape: type[T], timeout_s: float = 20.0) -> T:
    """Return the JSON of /api/v1/ROUTE as this type."""
    with request(address, route, None, timeout_s) as body:
        try:
            return msgspec.json.decode(body.read(), type=shape)
        except msgspec.DecodeError as error:
            raise AgentError(address, f"serves no {route} that this cgwatch can read: {error}") from error


@contextmanager
def request(address: str, route: str, query: object, timeout_s: float = SILENCE_S) -> Iterator[io.BufferedReader]:
    """Yield the body of /api/v1/ROUTE as it arrives. `query` is a struct or None. Every failure is an AgentError."""
    params = {name: value for name, value in (msgspec.to_builtins(query) or {}).items() if value is not None}
    target = f"/api/v1/{route}?{urlencode(params)}".removesuffix("?")
    for pause_s in (*_BUSY_PAUSES_S, None):
        with closing(_connection(address, timeout_s)) as connection:
            with _as_agent_error(address):
                connection.request("GET", target)
                response = connection.getresponse()
            with response:
                _check_release(address, response.getheader(VERSION_HEADER))
                body: io.BufferedReader = io.BufferedReader(_Body(address, response))
                if response.status == 200:
                    yield body
                    return
                if response.status != 429 or pause_s is None:
                    cause = body.read(500).decode(errors="replace").strip()
                    raise AgentError(address, f"refused ({response.status}): {cause}")
        time.sleep(pause_s)


def _connection(address: str, timeout_s: float) -> HTTPConnection:
    """Return a connection that uses no proxy, since an agent is on loopback or behind a tunnel.

    It is not httpx's, which takes longer to load than most answers take to come.
    """
    with suppress(ValueError, HTTPException):
        url = urlsplit(address if "://" in address else f"http://{address}")
        if url.port and url.scheme in ("http", "https"):
            kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
            return kind(url.hostname or "127.0.0.1", url.port, timeout=timeout_s)
    raise UserError(f"{address!r} is not an agent's address, such as http://127.0.0.1:19781")


def _check_release(address: str, version: str | None) -> None:
    """Refuse an agent of another release, whose answers could be misread. The third number may differ."""
    if version is None:
        raise AgentError(address, f"is of cgwatch 0.1, or is no agent; this is {__version__}, so upgrade the agent")
    if version.split(".")[:2] != __version__.split(".")[:2]:
        raise AgentError(address, f"is of cgwatch {version}, and this is {__version__}; upgrade the older of the two")


@contextmanager
def _as_agent_error(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, HTTPException) as error:
        raise AgentError(address, f"did not answer: {str(error) or type(error).__name__}") from error


class _Body(io.RawIOBase):
    """A response's body as a file."""

    def __init__(self, address: str, response: HTTPResponse) -> None:
        self._address, self._response = address, response

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _as_agent_error(self._address):
            return self._response.readinto1(buffer)
