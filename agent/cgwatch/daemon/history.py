"""The agent's history: fed by the loop, and read by the API a piece at a time, on the store's own thread."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import msgspec

from cgwatch.history.archive import Archive
from cgwatch.history.chapters import read_frames
from cgwatch.history.keeper import Keeper
from cgwatch.history.queries import HistoryReading
from cgwatch.history.recording import header_line
from cgwatch.history.store import Store
from cgwatch.model.doubt import AGENT_HUNG, Doubt
from cgwatch.model.errors import OnError
from cgwatch.model.frame import Frame
from cgwatch.model.past import ChaptersQuery, Gap, HistoryStatus, Past, PastQuery
from cgwatch.model.report import Report
from cgwatch.model.settings.history import HistorySettings
from cgwatch.server.http import Response

MAX_READERS = 4
_PIECE_TIMEOUT_S = 30.0
_PIECE_BYTES = 32768

T = TypeVar("T")
_Lines = Callable[[Store], Iterator[bytes]]


class AgentHistory:
    def __init__(
        self, settings: HistorySettings, snapshot: Callable[[], Frame], on_error: OnError, blocks: bool = False
    ) -> None:
        self.archive = Archive(settings, on_error, blocks)
        self._new_keeper = partial(Keeper, self.archive.offer, snapshot)
        self._keeper = self._new_keeper()
        self._on_error = on_error
        self._reader_count = 0

    def add(self, frame: Frame, report: Report) -> None:
        """Take the loop's latest step. A defect in here costs some history, and does not stop the agent."""
        try:
            self._keeper.add(frame, report)
        except Exception as error:
            self._on_error("history failed", error)
            self._keeper = self._new_keeper()

    def close(self) -> None:
        try:
            self._keeper.flush()
        finally:
            self.archive.close()

    def status(self, report: Report) -> HistoryStatus:
        return self.archive.status(report.wall_s)

    def past(self, query: PastQuery, report: Report, doubts: Sequence[Doubt]) -> Response:
        """Answer with JSON lines in gzip, each of which is a part of one Past."""
        self._keeper.flush()
        notes = list(filter(None, [self.status(report).trouble]))
        hung = [each.why for each in doubts if each.kind == AGENT_HUNG and query.until_wall_s is None]
        gaps = [Gap(report.wall_s, report.wall_s, why, was_watched=True) for why in hung]
        last = Past(node=report.host.name, since_wall_s=0.0, until_wall_s=0.0, notes=notes, gaps=gaps)

        def lines(store: Store) -> Iterator[bytes]:
            for piece in HistoryReading(store.db, query, store.run, report).pieces():
                yield msgspec.json.encode(piece) + b"\n"
            yield msgspec.json.encode(last) + b"\n"

        return self._respond(lines)

    def chapters(self, query: ChaptersQuery) -> Response:
        """Answer with a recording. It has no frames if the first chapter has expired or is damaged."""
        ids, pods = range(query.first, query.last + 1), None if query.pods is None else query.pods.split(",")
        return self._respond(
            lambda store: _recording(read_frames(store.db, ids, pods, query.step_s, query.incidents_in_full))
        )

    def _respond(self, lines: _Lines) -> Response:
        if stall := self.archive.stall:
            return Response(f"{stall}\n".encode(), 503)
        if self._reader_count >= MAX_READERS:
            refusal = f"{MAX_READERS} clients are reading the history already; try again shortly\n"
            return Response(refusal.encode(), 429, headers={"Retry-After": "5"})
        return Response(self._stream(lines), 200, "application/gzip")

    async def _stream(self, lines: _Lines) -> AsyncGenerator[bytes, None]:
        """After an error the gzip stream lacks its end, so no client takes it for a whole answer."""
        self._reader_count += 1
        try:
            pieces = await asyncio.wait_for(self._on_store(lambda store: _gzipped(lines(store))), _PIECE_TIMEOUT_S)
            while piece := await asyncio.wait_for(self._on_store(lambda _: next(pieces, b"")), _PIECE_TIMEOUT_S):
                yield piece
        finally:
            self._reader_count -= 1

    def _on_store(self, read: Callable[[Store], T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(self.archive.submit(read))


def _recording(frames: Iterator[Frame]) -> Iterator[bytes]:
    yield header_line()
    for line in map(msgspec.json.encode, frames):
        yield line  # apart from its end, since a full frame is too large to copy
        yield b"\n"


def _gzipped(lines: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the lines as one gzip stream, in pieces that are never empty."""
    compressor, piece = zlib.compressobj(1, wbits=31), b""
    for line in lines:
        if len(piece := piece + compressor.compress(line)) >= _PIECE_BYTES:
            yield piece
            piece = b""
    yield piece + compressor.flush()
