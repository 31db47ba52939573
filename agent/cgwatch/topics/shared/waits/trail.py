"""A container's recent memory and I/O counters. Only a container that waits, or uses a disk, has any history."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cgwatch.model.sample import DeviceIo, Limit, Sample
from cgwatch.model.view import State, Track

MARK_SPACING_S = 1.9
NEVER_S = -1e9  # JSON has no infinity


class WaitCounters(NamedTuple):
    """Pressure is the time in which all of the container's tasks waited."""

    memory_pressure_us: int | None
    io_pressure_us: int | None
    file_refaults: int | None
    anon_refaults: int | None
    io: tuple[DeviceIo, ...] | None


class LevelCounters(NamedTuple):
    """What the limits of one level of the container's lineage have done."""

    cgroup_id: int
    max_events: int | None
    high_events: int | None
    io: tuple[DeviceIo, ...] | None  # only where io.max is set


class WaitPoint(NamedTuple):
    """A container's counters just before they changed.

    Changes within MARK_SPACING_S of this one get no point of their own.
    """

    at_s: float
    counters: WaitCounters
    levels: tuple[LevelCounters, ...]
    cache_bytes: int | None
    dirty_bytes: int | None
    waited_s: float = NEVER_S  # the end of its last noticeable wait before this mark
    anon_bytes: int | None = None


class LatestStall(NamedTuple):
    """The shares of one frame's time that the container waited."""

    at_s: float = NEVER_S
    memory_share: float = 0.0
    io_share: float = 0.0


@dataclass(slots=True)
class Trail(State):
    counters: WaitCounters | None = None  # the latest
    limit_bytes: Limit = None
    valid_from_s: float | None = None  # the first reading, or the last change of its memory limit
    marks: list[WaitPoint] = field(default_factory=list)
    waited_s: float = NEVER_S  # when it last waited for a noticeable part of a frame
    # These two are totals since it was first seen, in which no wait counts twice. None without pressure files.
    memory_stalled_s: float | None = None
    io_stalled_s: float | None = None
    weights: tuple[float, float] | None = None  # the parts of new pressure, both kinds summed, that go to each total
    latest: LatestStall = field(default_factory=LatestStall)


def counters_of(sample: Sample) -> WaitCounters:
    return WaitCounters(
        sample.memory_pressure_full_us,
        sample.io_pressure_full_us,
        sample.file_refaults,
        sample.anon_refaults,
        sample.io,
    )


def mark_of(track: Track, at_s: float, counters: WaitCounters, waited_s: float) -> WaitPoint:
    sample, levels = track.sample, []
    for level in track.lineage():
        own = level.sample
        io = own.io if own.io_max else None
        levels.append(LevelCounters(level.cgroup.id, own.memory_max_local_events, own.memory_high_local_events, io))
    dirty = sample.memory_dirty_bytes
    dirty_bytes = None if dirty is None else dirty + (sample.memory_writeback_bytes or 0)
    return WaitPoint(
        at_s, counters, tuple(levels), sample.memory_file_bytes, dirty_bytes, waited_s, sample.memory_anon_bytes
    )
