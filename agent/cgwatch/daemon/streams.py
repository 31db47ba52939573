"""Hands frames from the loop's thread to clients of the API."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from cgwatch.engine.step import Engine
from cgwatch.history.recording import frame_line, header_line
from cgwatch.model.frame import Focus, Frame

MAX_CLIENTS = 8
MAX_CAPTURES = 2
_MAX_BACKLOG = 60


@dataclass(eq=False)
class Client:
    """One client's request: the frames from now on."""

    focus: Focus | None = None
    _queue: asyncio.Queue[bytes | None] = field(default_factory=asyncio.Queue)
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)

    @property
    def captures(self) -> bool:
        return bool(self.focus and self.focus.capture_s)

    @property
    def is_behind(self) -> bool:
        return self._queue.qsize() > _MAX_BACKLOG

    def send(self, *chunks: bytes | None) -> None:
        """From the loop's thread. None ends the stream."""
        for chunk in chunks:
            self._loop.call_soon_threadsafe(self._queue.put_nowait, chunk)

    async def receive(self) -> bytes | None:
        return await self._queue.get()


class Streams:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._open: tuple[Client, ...] = ()  # replaced by the server's thread, read by the loop's
        self._served: dict[Client, bool] = {}  # the loop's: whether each is still being sent frames

    @property
    def has_clients(self) -> bool:
        return bool(self._open)

    def refusal(self, client: Client) -> str | None:
        if len(self._open) >= MAX_CLIENTS:
            return f"{MAX_CLIENTS} clients are reading already"
        if client.captures and sum(each.captures for each in self._open) >= MAX_CAPTURES:
            return f"{MAX_CAPTURES} captures are running already"
        return None

    async def stream(self, client: Client) -> AsyncGenerator[bytes, None]:
        if self.refusal(client):
            return  # another client got in between
        self._open += (client,)
        try:
            while (chunk := await client.receive()) is not None:
                yield chunk
        finally:
            self._open = tuple(each for each in self._open if each is not client)

    def feed(self, frame: Frame | None) -> None:
        """From the loop's thread, after each step."""
        if not (self._open or self._served) or (frame and not frame.is_whole and not any(self._served.values())):
            return  # a client begins with a frame that read every pod
        line = frame_line(frame) if frame and any(self._served.values()) else None
        self._served = {client: self._serve(client, line) for client in self._open}
        self._engine.set_stream_clients([client.focus for client, is_live in self._served.items() if is_live])

    def _serve(self, client: Client, line: bytes | None) -> bool:
        if client not in self._served:
            client.send(header_line(), frame_line(self._engine.snapshot()))
            return True
        if not self._served[client]:
            return False
        chunk = None if client.is_behind else line  # without a frame the source has ended, and so does the stream
        client.send(chunk)
        return chunk is not None
