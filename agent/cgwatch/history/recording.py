"""Recordings: JSON lines in gzip. The first is a header, the second a full frame, and each later one what changed.

Lines are flushed one by one, so a file that was cut off still holds every frame before the cut.
In format 2 a later frame with a checkpoint is a full one too: it begins a new part, after a gap or a reboot.
"""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Generator, Iterator, Sequence
from typing import IO

import msgspec

from cgwatch import __version__
from cgwatch.model.errors import UserError
from cgwatch.model.frame import Frame, Want
from cgwatch.model.text import counted, format_bytes
from cgwatch.stderr import print_error

FORMAT = "cgwatch-recording"
FORMAT_VERSION = 2
MAX_LINE_BYTES = 64 << 20
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, msgspec.DecodeError, UnicodeError, OverflowError, RecursionError)
_DECODER = msgspec.json.Decoder(Frame)


class _Header(msgspec.Struct):
    format: str
    version: int
    written_by: str = ""


def header_line(has_parts: bool = False) -> bytes:
    """Return the header of the oldest format that can hold the recording."""
    return msgspec.json.encode(_Header(FORMAT, 2 if has_parts else 1, f"cgwatch {__version__}")) + b"\n"


def frame_line(frame: Frame) -> bytes:
    return msgspec.json.encode(frame) + b"\n"


class Recorder:
    def __init__(self, file: IO[bytes], has_parts: bool = False) -> None:
        self._gzip = gzip.GzipFile(filename="", mode="wb", fileobj=file, mtime=0)
        self._gzip.write(header_line(has_parts))
        self.frame_count = 0

    def write(self, frame: Frame) -> None:
        self._gzip.write(frame_line(frame))
        self._gzip.flush()
        self.frame_count += 1

    def close(self) -> None:
        self._gzip.close()


class DamageError(UserError):
    """The recording breaks off. The frames before that point are good."""


class NoFramesError(UserError):
    """The recording is sound, but empty."""


def read_frames(file: io.BufferedReader, name: str) -> Iterator[Frame]:
    """Yield the frames of a recording, compressed or not. Raises DamageError where it breaks off after a good one."""
    stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    count = 0
    try:
        _check_header(stream.readline(4096), name)
        while line := stream.readline(MAX_LINE_BYTES):
            if len(line) == MAX_LINE_BYTES:
                raise OverflowError(f"a line is longer than the limit of {format_bytes(MAX_LINE_BYTES)}")
            frame = _DECODER.decode(line)
            if count == 0 and frame.host is None:
                raise UserError(f"{name}: its first frame is not a full one")
            yield frame
            count += 1
    except _DAMAGE as error:
        problem = f"{name}: {_damage_in_words(error)}"
        if count:
            raise DamageError(f"{problem} after {counted(count, 'frame')}") from error
        raise UserError(f"{problem} before its first frame") from error
    if count == 0:
        raise NoFramesError(f"{name}: holds no frames")


def _damage_in_words(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"damaged (a line is nested too deeply; the limit is under {sys.getrecursionlimit()} levels)"
    return "cut off" if isinstance(error, EOFError) or "truncated" in str(error) else f"damaged ({error})"


def _check_header(line: bytes, name: str) -> None:
    try:
        header = msgspec.json.decode(line, type=_Header)
    except msgspec.DecodeError:
        header = None
    if header is None or header.format != FORMAT:
        raise UserError(f"{name}: not a recording; make one with `cgwatch record`")
    if header.version > FORMAT_VERSION:
        raise UserError(
            f"{name}: written in format {header.version} by {header.written_by or 'a newer cgwatch'};"
            f" this one reads up to format {FORMAT_VERSION}, so upgrade it"
        )


class RecordingSource:
    """Wants are ignored: the answers to those of the live run are in the frames."""

    endless = False

    def __init__(self, path: str) -> None:
        self._path = path
        self.is_file = os.path.isfile(path)  # and so can be read twice
        self.damage: str | None = None  # set when the frames run out early
        self.progress: tuple[int, int] | None = None  # of a file: the bytes that have been read, and all
        self._frames = self._read(warn=True)

    def survey(self) -> tuple[float, bool]:
        """The time of its last frame, and whether it has several parts. This reads the whole file."""
        if not self.is_file and os.path.exists(self._path):
            raise UserError(f"{self._path}: --since needs a file that can be read twice")
        has_parts = False
        for index, frame in enumerate(self._read(warn=False)):
            has_parts |= bool(index and frame.checkpoint)
        return frame.wall_s, has_parts

    def next_frame(self, wants: Sequence[Want]) -> Frame | None:
        return next(self._frames, None)

    def close(self) -> None:
        self._frames.close()

    def _read(self, warn: bool) -> Generator[Frame, None, None]:
        with open(self._path, "rb") as file:
            try:
                for frame in read_frames(file, self._path):
                    self.progress = (file.tell(), os.fstat(file.fileno()).st_size) if self.is_file else None
                    yield frame
            except DamageError as damage:
                if warn:
                    self.damage = str(damage)
                    print_error(f"{damage}; using those")
