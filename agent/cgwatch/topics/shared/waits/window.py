"""Rates over the last seconds: a container's waits, its paging and its disk traffic."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from cgwatch.model.host import Disk
from cgwatch.model.sample import DeviceIo, increase
from cgwatch.model.view import ContainerView, NodeView, Track
from cgwatch.topics.shared.settings import StallSettings
from cgwatch.topics.shared.waits.trail import MARK_SPACING_S, LevelCounters, Trail, WaitPoint, counters_of, mark_of

_STACKED_NAME = re.compile(r"(dm-|md|drbd|bcache)\d.*")
_PASSED_DOWN_SHARE = 0.5  # of a stacked device's bytes; the rest may still be on its way


class Traffic(NamedTuple):
    """On one device, in the order of io.max."""

    read_bytes_per_s: float
    written_bytes_per_s: float
    reads_per_s: float
    writes_per_s: float

    @property
    def bytes_per_s(self) -> float:
        return self.read_bytes_per_s + self.written_bytes_per_s

    @property
    def operations_per_s(self) -> float:
        return self.reads_per_s + self.writes_per_s


def traffic_between(
    before: Iterable[DeviceIo] | None, after: Iterable[DeviceIo] | None, span_s: float
) -> dict[str, Traffic] | None:
    """By device, for those that had any. None if either reading is unknown."""
    if before is None or after is None:
        return None
    earlier, found = {row.device: row for row in before}, {}
    for new in after:
        old = earlier.get(new.device) or DeviceIo(new.device, 0, 0, 0, 0)
        amounts = (
            new.read_bytes - old.read_bytes,
            new.written_bytes - old.written_bytes,
            new.reads - old.reads,
            new.writes - old.writes,
        )
        if min(amounts) >= 0 and any(amounts):
            found[new.device] = Traffic(*(amount / span_s for amount in amounts))
    return found


def counted_once(traffic: dict[str, Traffic], disks: Mapping[str, Disk]) -> dict[str, Traffic]:
    """Leave out the devices whose requests are counted again below them, as with LVM, LUKS and RAID.

    The kernel counts a request on each device that it passes. A stacked device stays if those below it do not show its
    traffic, as with multipath. Of devices that have no name, those with equal traffic are taken for one stack.
    """
    kept = {key: each for key, each in traffic.items() if key in disks and not _STACKED_NAME.fullmatch(disks[key].name)}
    for key in sorted(traffic.keys() - kept.keys(), key=lambda key: (-traffic[key].bytes_per_s, key)):
        below_bytes_per_s = sum(each.bytes_per_s for each in kept.values())
        is_passed_down = key in disks and below_bytes_per_s >= _PASSED_DOWN_SHARE * traffic[key].bytes_per_s
        if not (is_passed_down or traffic[key] in kept.values()):
            kept[key] = traffic[key]
    return kept


@dataclass(frozen=True, slots=True)
class WaitWindow:
    """The marks of one container from `start_s` on. The last is its present state."""

    track: Track
    start_s: float
    marks: list[WaitPoint]

    @property
    def span_s(self) -> float:
        return self.marks[-1].at_s - self.start_s

    @property
    def memory_pressure(self) -> float | None:
        return self._share(self.marks[0].counters.memory_pressure_us, self.marks[-1].counters.memory_pressure_us)

    @property
    def io_pressure(self) -> float | None:
        return self._share(self.marks[0].counters.io_pressure_us, self.marks[-1].counters.io_pressure_us)

    @property
    def file_refaults_per_s(self) -> float | None:
        return self._rate(self.marks[0].counters.file_refaults, self.marks[-1].counters.file_refaults)

    @property
    def anon_refaults_per_s(self) -> float | None:
        return self._rate(self.marks[0].counters.anon_refaults, self.marks[-1].counters.anon_refaults)

    @property
    def cache_growth_bytes_per_s(self) -> float:
        return self._later_growth_per_s(lambda mark: mark.cache_bytes)

    @property
    def anon_growth_bytes_per_s(self) -> float:
        return self._later_growth_per_s(lambda mark: mark.anon_bytes)

    def has_kept_rereads(self, page_bytes: int) -> bool:
        """Whether, over the whole window, it grew by at least half of the cache and swap that it read back."""
        first, last = ((mark.cache_bytes or 0) + (mark.anon_bytes or 0) for mark in (self.marks[0], self.marks[-1]))
        pages = ((self.file_refaults_per_s or 0.0) + (self.anon_refaults_per_s or 0.0)) * self.span_s
        return 0 < pages * page_bytes / 2 <= last - first

    def _later_growth_per_s(self, amount: Callable[[WaitPoint], int | None]) -> float:
        """Over the later half: a cache that filled at the start may be thrashing by now."""
        middle_s, last = self.start_s + self.span_s / 2, self.marks[-1]
        first = next((mark for mark in reversed(self.marks) if mark.at_s <= middle_s), self.marks[0])
        return ((amount(last) or 0) - (amount(first) or 0)) / max(last.at_s - first.at_s, self.span_s / 2)

    @property
    def peak_dirty_bytes(self) -> int:
        return max(mark.dirty_bytes or 0 for mark in self.marks)

    @property
    def traffic(self) -> dict[str, Traffic] | None:
        return traffic_between(self.marks[0].counters.io, self.marks[-1].counters.io, self.span_s)

    def levels(self) -> Iterator[tuple[Track, LevelCounters, LevelCounters]]:
        """Each level of its lineage, innermost first, with its counters at the start and now."""
        first = {each.cgroup_id: each for each in self.marks[0].levels}
        for level, now in zip(self.track.lineage(), self.marks[-1].levels, strict=True):
            yield level, first.get(now.cgroup_id, now), now

    def pressure_by_part(self, count: int) -> list[float]:
        """The larger of the two pressures in each of `count` equal parts of the window."""
        part_s = self.span_s / count
        waited_s = [0.0] * count
        for before, after in pairwise(self.marks):
            step_s = _waited_s(before, after)
            end_s = after.waited_s if after.waited_s > before.at_s else after.at_s
            for index in range(count):
                start_s = self.start_s + index * part_s
                if (overlap_s := min(end_s, start_s + part_s) - max(before.at_s, start_s)) > 0:
                    waited_s[index] += step_s * overlap_s / (end_s - before.at_s)
        return [each / part_s for each in waited_s]

    def reread_share(self, page_bytes: int, devices: Iterable[str]) -> float | None:
        """The share of its reads from these devices that fetched evicted cache. None if it did not both read and wait.

        Each stretch counts by its wait: a moment of streaming moves more bytes than minutes of page faults.
        """
        start, waited_s, reread_s = self.marks[0], 0.0, 0.0
        for mark in self.marks[1:]:
            traffic = traffic_between(start.counters.io, mark.counters.io, 1.0) or {}
            if read_bytes := sum(traffic[each].read_bytes_per_s for each in devices if each in traffic):
                refaults = increase(start.counters.file_refaults, mark.counters.file_refaults) or 0
                waited_s += (step_s := _waited_s(start, mark))
                reread_s += step_s * min(1.0, refaults * page_bytes / read_bytes)
                start = mark
        return reread_s / waited_s if waited_s else None

    def has_paused(self, below_share: float) -> bool:
        """Whether, for about two seconds or more, it waited less than this share of the time."""
        return any(
            after.at_s - after.waited_s >= MARK_SPACING_S or _waited_s(before, after) < below_share * span_s
            for before, after in pairwise(self.marks)
            if (span_s := after.at_s - before.at_s) >= MARK_SPACING_S and after.waited_s > self.start_s
        )

    def _rate(self, before: int | None, after: int | None) -> float | None:
        amount = increase(before, after)
        return None if amount is None else amount / self.span_s

    def _share(self, before_us: int | None, after_us: int | None) -> float | None:
        rate = self._rate(before_us, after_us)
        return None if rate is None else min(1.0, rate / 1e6)


def _waited_s(before: WaitPoint, after: WaitPoint) -> float:
    old, new = before.counters, after.counters
    memory_us = increase(old.memory_pressure_us, new.memory_pressure_us) or 0
    return max(memory_us, increase(old.io_pressure_us, new.io_pressure_us) or 0) / 1e6


def window_span_s(node: NodeView) -> float:
    return float(StallSettings.of(node.settings).window_s)


def window_of(container: ContainerView, node: NodeView) -> WaitWindow | None:
    """None until the container has been watched for some time."""
    track, trail = container.track, Trail.of(container)
    if track is None or trail.valid_from_s is None or trail.valid_from_s >= node.now_s:
        return None
    start_s = max(trail.valid_from_s, node.now_s - window_span_s(node))
    slack_s = max(MARK_SPACING_S, node.now_s - node.previous_s)
    marks = [mark for mark in trail.marks if mark.at_s >= start_s - slack_s]
    marks.append(mark_of(track, node.now_s, counters_of(track.sample), trail.waited_s))
    return WaitWindow(track, min(start_s, marks[0].at_s), marks)
