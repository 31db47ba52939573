"""A container's memory over time, and the OOM kills that outlive it."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cgwatch.model.sample import Sample


class MemoryPoint(NamedTuple):
    at_s: float
    held_bytes: int  # what reclaim cannot drop: anonymous and shared memory
    pressure_us: int | None


@dataclass(slots=True)
class MemoryMeter:
    """Kept only while a container is in the upper half of its limit, so that most cost nothing."""

    points: deque[MemoryPoint] | None = None


@dataclass(slots=True)
class OomKill:
    wall_s: float
    level: Literal["container", "pod", "node"] | None  # whose limit was hit; None where the evidence is gone
    limit_bytes: int | None
    count: int = 1


@dataclass(slots=True)
class OomLog:
    """Belongs to the pod, since a killed container's cgroup is soon gone."""

    kills: dict[str | None, OomKill] = field(default_factory=dict)  # the latest, by container name
    last_samples: dict[int, Sample] = field(default_factory=dict)  # by cgroup id
