"""Some seconds of frames as one compressed blob: MessagePack in zlib, whose checksum shows damage.

Samples are grouped by cgroup, which compresses far better than frame by frame, and lets a chunk be cut down to a few
pods without decoding any. They are arrays of values; each chunk names the fields, so Sample is free to change.
"""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import astuple, replace

from cgwatch.history.fold import Fold
from cgwatch.model.checkpoint import Checkpoint
from cgwatch.model.frame import Frame
from cgwatch.model.sample import Sample

DAMAGE = (zlib.error, msgspec.DecodeError, IndexError)
"""What reading a garbled chunk raises."""

_encode = msgspec.msgpack.Encoder().encode
_decode_frame = msgspec.json.Decoder(Frame).decode
_decode_samples = msgspec.msgpack.Decoder(list[tuple[int, Raw]]).decode


class Chunk(Struct):
    fields: tuple[str, ...]
    frames: list[memoryview]  # each as in a recording, without its samples
    samples: dict[int, Raw]  # by cgroup: pairs of a frame's index and the values


class ChunkBuilder:
    """Holds frames encoded, since a Sample takes several times the memory."""

    def __init__(self) -> None:
        self._frames: list[bytes] = []
        self._samples: defaultdict[int, list[bytes]] = defaultdict(list)
        self._packed = b""
        self.size_bytes = 0

    def add(self, frame: Frame) -> None:
        index, samples = len(self._frames), self._samples
        self._frames.append(msgspec.json.encode(replace(frame, samples={})))
        self.size_bytes += len(self._frames[-1])
        for cgroup_id, sample in frame.samples.items():
            samples[cgroup_id].append(encoded := _encode((index, astuple(sample))))
            self.size_bytes += len(encoded)

    def __bool__(self) -> bool:
        return bool(self._frames or self._packed)

    def packed(self) -> bytes:
        """Return the compressed chunk, which from now on is all that the builder holds."""
        if not self._packed:
            self._packed = pack(self.take())
            self.size_bytes = len(self._packed)
        return self._packed

    def take(self) -> Chunk:
        """Return the frames as a chunk, and empty the builder."""
        samples = {}
        while self._samples:
            cgroup_id, encoded = self._samples.popitem()
            samples[cgroup_id] = Raw(_encode(list(map(Raw, encoded))))
        frames, self._frames = self._frames, []
        return Chunk(Sample.__struct_fields__, [memoryview(each) for each in frames], samples)


def pack(chunk: Chunk) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(chunk), level=2)


def unpack(blob: bytes) -> Chunk:
    return msgspec.msgpack.decode(zlib.decompress(blob), type=Chunk)


def frames_of(chunk: Chunk, step_s: float = 0.0) -> Iterator[Frame]:
    """With a step, frames are folded into one for each step, each of which ends where every pod was read."""
    frames = list(map(_decode_frame, chunk.frames))
    ends, due_s = [], frames[0].monotonic_s + step_s - 1.5
    last_whole = max((index for index, frame in enumerate(frames) if frame.is_whole), default=0)
    for index, frame in enumerate(frames):
        if not step_s or (frame.is_whole and frame.monotonic_s >= due_s) or index >= last_whole:
            ends.append(index)
            due_s = frame.monotonic_s + step_s - 0.5
    folded_into = [next(end for end in ends if end >= index) for index in range(len(frames))]
    latest: defaultdict[int, dict[int, Raw]] = defaultdict(dict)
    for cgroup_id, pairs in chunk.samples.items():
        for index, values in _decode_samples(pairs):
            latest[folded_into[index]][cgroup_id] = values
    for first, last in zip([0, *(end + 1 for end in ends)], ends, strict=False):
        samples = {key: _sample(chunk.fields, values) for key, values in latest.pop(last, {}).items()}
        yield from _folded([*frames[first:last], replace(frames[last], samples=samples)])


def _sample(fields: tuple[str, ...], values: Raw) -> Sample:
    return msgspec.convert(dict(zip(fields, msgspec.msgpack.decode(values), strict=False)), Sample)


def _folded(frames: list[Frame]) -> list[Frame]:
    if len(frames) == 1:
        return frames
    fold = Fold()
    for frame in frames:
        fold.add(frame)
    return fold.frames()


class Cutter:
    """Cuts a run of chunks down to the cgroups of some pods, and those that are no pod's.

    Every Pod stays, since advice depends on what the others have requested of the node.
    """

    def __init__(self, pod_uids: Collection[str]) -> None:
        self._kept_uids = pod_uids
        self._dropped_keys: set[str | None] = set()
        self._dropped_ids: set[int] = set()

    def cut(self, chunk: Chunk) -> Chunk:
        frames = [memoryview(msgspec.json.encode(self._cut_frame(_decode_frame(each)))) for each in chunk.frames]
        samples = {key: each for key, each in chunk.samples.items() if key not in self._dropped_ids}
        return Chunk(chunk.fields, frames, samples)

    def _cut_frame(self, frame: Frame) -> Frame:
        self._dropped_keys.update(pod.cgroup_uid for pod in frame.pods if pod.uid not in self._kept_uids)
        self._dropped_ids.update(each.id for each in frame.cgroups if each.pod_uid in self._dropped_keys)
        frame.cgroups = [each for each in frame.cgroups if each.id not in self._dropped_ids]
        frame.answers = [each for each in frame.answers if getattr(each, "cgroup_id", None) not in self._dropped_ids]
        frame.collected = [each for each in frame.collected if each.cgroup_id not in self._dropped_ids]
        frame.checkpoint = frame.checkpoint and self._cut_checkpoint(frame.checkpoint)
        return frame

    def _cut_checkpoint(self, checkpoint: Checkpoint) -> Checkpoint:
        return replace(
            checkpoint,
            tracks={key: each for key, each in checkpoint.tracks.items() if key not in self._dropped_ids},
            pods={key: each for key, each in checkpoint.pods.items() if key not in self._dropped_keys},
            jobs=[each for each in checkpoint.jobs if each.pod not in self._dropped_keys],
            closed=[],
        )
