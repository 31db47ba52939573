"""The last hour, as a compressed recording with a frame every ten seconds.

Replaying it gives back closed findings and gone containers, so nothing else needs a history of its own.
"""

import zlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from cgwatch.history.fold import Fold
from cgwatch.history.recording import frame_line, header_line
from cgwatch.model.frame import Frame

SPAN_S = 3600.0
STEP_S = 10.0
MAX_BYTES = 12 << 20
_CHAPTER_S = 600.0


@dataclass(slots=True)
class _Chapter:
    start_s: float
    opening: bytes  # a full frame, with the checkpoint
    changes: list[bytes] = field(default_factory=list)


class History:
    def __init__(self, snapshot: Callable[[], Frame]) -> None:
        self._snapshot = snapshot
        self._chapters: deque[_Chapter] = deque()
        self._fold: Fold | None = None
        self._due_s = 0.0
        self.size_bytes = 0

    def add(self, frame: Frame) -> None:
        """After the engine has taken this frame."""
        now_s = frame.monotonic_s
        if self._chapters:
            self._fold = self._fold or Fold()
            self._fold.add(frame)
            if now_s < self._due_s or not frame.is_whole:
                return
            self._chapters[-1].changes.append(self._kept(*self._fold.frames()))
            self._fold = None
        self._due_s = now_s + STEP_S - 0.5
        if not self._chapters or now_s - self._chapters[-1].start_s >= _CHAPTER_S or self.size_bytes > MAX_BYTES:
            self._chapters.append(_Chapter(now_s, self._kept(self._snapshot())))
        while len(self._chapters) > 1 and (self._chapters[1].start_s <= now_s - SPAN_S or self.size_bytes > MAX_BYTES):
            oldest = self._chapters.popleft()
            self.size_bytes -= len(oldest.opening) + sum(map(len, oldest.changes))

    def since(self, start_s: float) -> list[bytes]:
        """The pieces of a recording that begins at this time or before, as far as it is kept, and ends now."""
        chapters = list(self._chapters)
        while len(chapters) > 1 and chapters[1].start_s <= start_s:
            del chapters[0]
        changes = [change for chapter in chapters for change in chapter.changes]
        latest = [_packed(*self._fold.frames())] if self._fold else []
        return [_gzip(header_line()), chapters[0].opening, *changes, *latest]

    def _kept(self, *frames: Frame) -> bytes:
        packed = _packed(*frames)
        self.size_bytes += len(packed)
        return packed


def _packed(*frames: Frame) -> bytes:
    return _gzip(b"".join(map(frame_line, frames)))


def _gzip(data: bytes) -> bytes:
    """One gzip member. Any number of them in a row are one gzip file."""
    return zlib.compress(data, level=3, wbits=31)
