"""A cgroup's memory over time, and the OOM kills that outlive a container."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cgwatch.model.finding import Subject
from cgwatch.model.view import State
from cgwatch.topics.memory.history import MemoryRun

MEMORY_WINDOW_S = 120.0
OomLevel = Literal["container", "pod", "node"]


class MemoryPoint(NamedTuple):
    at_s: float
    held_bytes: int
    pressure_us: int | None  # time in which all its tasks waited for memory


def key_of(subject: Subject) -> str:
    """A container's name within its pod."""
    return subject.container or subject.cgroup or ""


@dataclass(frozen=True, slots=True)
class OomKill:
    """A container's latest kill."""

    at_s: float  # for a kill from before we looked, when we first saw its count
    wall_s: float | None  # None for such a kill
    container_id: str | None
    level: OomLevel | None  # whose limit was hit; None where the evidence is gone
    limit_bytes: int | None
    recent_count: int  # kills with less than the expiry between one and the next
    started_s: float | None = None  # of the run that it hit
    run: MemoryRun | None = None  # that run's memory up to the kill, or the pod's if its limit was hit
    left_tmpfs_bytes: int = 0  # what the pod's cgroup held of tmpfs afterwards, less its other containers'
    earlier: "OomKill | None" = None  # if this run was too short to be sampled, the last kill in the row that was


@dataclass(slots=True)
class OomLog(State):
    """Belongs to the pod, since a killed container's cgroup is soon gone."""

    latest: dict[str, OomKill] = field(default_factory=dict)  # these two are by `key_of`
    totals: dict[str, int] = field(default_factory=dict)  # over all runs that we saw
    kernel_counts: dict[int, int] = field(default_factory=dict)  # the kills accounted for, by cgroup id
    pod_events: tuple[int, int] = (0, 0)  # likewise the pod cgroup's OOM events: its own, and with its containers'
    pod_kills: int | None = None  # the pod cgroup's count, which outlives the containers'
    unclaimed_s: float | None = None  # when that count rose without a container to answer for it


@dataclass(slots=True)
class MemoryTrend(State):
    """The recent use of a pod's cgroups. Only those that hold over half their limit are in it, so most cost nothing."""

    points: dict[int, list[MemoryPoint]] = field(default_factory=dict)  # by cgroup id
