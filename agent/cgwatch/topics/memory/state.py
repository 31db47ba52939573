"""A cgroup's memory over time, and the OOM kills that outlive a container."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cgwatch.model.finding import Subject
from cgwatch.model.sample import Sample
from cgwatch.model.view import State

MEMORY_WINDOW_S = 120.0
PRESSURE_WINDOW_S = 30.0
OomLevel = Literal["container", "pod", "node"]


class MemoryPoint(NamedTuple):
    at_s: float
    held_bytes: int
    pressure_us: int | None  # time in which all its tasks waited for memory


def key_of(subject: Subject) -> str:
    """A container's name within its pod."""
    return subject.container or subject.cgroup or ""


def held_bytes(sample: Sample) -> int | None:
    """What reclaim cannot drop without swap: anonymous and shared memory."""
    return None if sample.memory_anon_bytes is None else sample.memory_anon_bytes + (sample.memory_shmem_bytes or 0)


@dataclass(frozen=True, slots=True)
class OomKill:
    """A container's latest kill."""

    at_s: float
    wall_s: float
    container_id: str | None
    level: OomLevel | None  # whose limit was hit; None where the evidence is gone
    limit_bytes: int | None
    recent_count: int  # kills with less than the expiry between one and the next


@dataclass(slots=True)
class OomLog(State):
    """Belongs to the pod, since a killed container's cgroup is soon gone."""

    latest: dict[str, OomKill] = field(default_factory=dict)  # these two are by `key_of`
    totals: dict[str, int] = field(default_factory=dict)  # over all runs that we saw
    kernel_counts: dict[int, int] = field(default_factory=dict)  # the kills accounted for, by cgroup id
    pod_events: tuple[int, int] = (0, 0)  # likewise the pod cgroup's OOM events: its own, and with its containers'


@dataclass(slots=True)
class MemoryTrend(State):
    """The recent use of a pod's cgroups. Only those that hold over half their limit are in it, so most cost nothing."""

    points: dict[int, list[MemoryPoint]] = field(default_factory=dict)  # by cgroup id


@dataclass(slots=True)
class MemoryPressure(State):
    """The time in which all of a container's tasks waited for memory."""

    marks: list[tuple[float, int]] = field(
        default_factory=list
    )  # times at which the kernel's total, in us, had changed
    stalled_s: float = 0.0  # since the container was first seen

    def add(self, now_s: float, total_us: int | None) -> None:
        marks = self.marks
        if total_us is None or (marks and total_us < marks[-1][1]):
            marks.clear()
        elif not marks or total_us != marks[-1][1]:
            self.stalled_s += (total_us - marks[-1][1]) / 1e6 if marks else 0.0
            marks.append((now_s, total_us))
            while len(marks) > 1 and marks[1][0] <= now_s - PRESSURE_WINDOW_S:
                del marks[0]

    def share_until(self, now_s: float) -> tuple[float, float | None]:
        """The span that is known of the window, and the share of it that was spent waiting."""
        if not self.marks or now_s <= self.marks[0][0]:
            return 0.0, None
        start_s = max(self.marks[0][0], now_s - PRESSURE_WINDOW_S)
        before_us = max(total_us for at_s, total_us in self.marks if at_s <= start_s)
        return now_s - start_s, min(1.0, (self.marks[-1][1] - before_us) / 1e6 / (now_s - start_s))
