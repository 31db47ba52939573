"""A running agent's API as a source: its frames as they come, or those of its last hour."""

import http.client
import io
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import cast
from urllib.parse import urlencode, urlsplit

import msgspec

from cgwatch.history.recording import DamageError, read_frames
from cgwatch.model.errors import UserError
from cgwatch.model.frame import Focus, Frame, Want

START_HEADER = "Cgwatch-Start"
SILENCE_S = 75.0  # more than the longest interval
_BUSY_PAUSES_S = (1.0, 2.0, 3.0)  # a client that has left holds its place until the agent's next frames fail to send


class UnknownRouteError(UserError):
    """The agent is older than the route."""


class AgentSource:
    """Wants are ignored: the agent runs the same checks and serves its own, and those of our focus."""

    def __init__(self, address: str, focus: Focus | None = None, since_s: float | None = None) -> None:
        self.endless = since_s is None
        self._address = address
        if since_s is None:
            self._response = request(address, "frames", msgspec.structs.asdict(focus) if focus else {}, SILENCE_S)
        else:
            self._response = request(address, "history", {"since_s": since_s}, SILENCE_S)
        self._frames = read_frames(cast(io.BufferedReader, self._response), f"the agent at {address}")

    def next_frame(self, wants: Sequence[Want]) -> Frame | None:
        with translated(self._address):
            frame = next(self._frames, None)
        if frame is None and self.endless:
            raise UserError(f"the agent at {self._address} stopped sending")
        return frame

    def close(self) -> None:
        self._response.close()


def get_from_agent(address: str, route: str, timeout_s: float = 20.0) -> bytes:
    """The body of /api/v1/ROUTE."""
    with request(address, route, {}, timeout_s) as response, translated(address):
        return response.read()


def get_settings(address: str) -> object:
    """Those that the agent judges by, as a configuration."""
    with translated(address):
        return json.loads(get_from_agent(address, "settings"))


def request(address: str, route: str, query: Mapping[str, object], timeout_s: float) -> http.client.HTTPResponse:
    with translated(address):
        url = urlsplit(address if "://" in address else f"http://{address}")
        if url.scheme != "http" or not url.port:
            raise UserError(f"{address!r} is not an agent's address, such as http://127.0.0.1:19781")
        given = {key: value for key, value in query.items() if value is not None}
        for pause_s in (*_BUSY_PAUSES_S, None):
            connection = http.client.HTTPConnection(url.hostname or "127.0.0.1", url.port, timeout=timeout_s)
            connection.request("GET", f"/api/v1/{route}?{urlencode(given)}")
            response = connection.getresponse()
            if response.status != 429 or pause_s is None:
                break
            response.close()
            time.sleep(pause_s)
        if response.status != 200:
            cause = response.read(500).decode(errors="replace").strip()
            response.close()
            error = UnknownRouteError if response.status == 404 else UserError
            raise error(f"the agent at {address} refused ({response.status}): {cause}")
    return response


@contextmanager
def translated(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, http.client.HTTPException, DamageError) as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UserError(f"no answer from an agent at {address}: {cause}") from error
