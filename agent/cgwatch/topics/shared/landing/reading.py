"""One value of one cgroup, and whether it is what a declared amount turns into."""

from dataclasses import dataclass
from fractions import Fraction

from cgwatch.model.field import Field
from cgwatch.model.sample import UNLIMITED, Limit
from cgwatch.model.text import format_bytes, format_cores
from cgwatch.model.view import NodeView, Track
from cgwatch.rules import expected
from cgwatch.topics.shared.landing.policy import kubelet_policy

_SYSTEMD_DEFAULT_WEIGHTS = {1: 1024, 2: 100}
_FILES: dict[Field, tuple[str, str]] = {  # on v1, on v2
    "cpu-limit": ("cpu.cfs_quota_us", "cpu.max"),
    "cpu-request": ("cpu.shares", "cpu.weight"),
    "memory-limit": ("memory.limit_in_bytes", "memory.max"),
}


@dataclass(frozen=True, slots=True)
class CgroupValue:
    field: Field
    track: Track
    value: Limit  # in the file's own unit, and never unknown
    node: NodeView

    @property
    def file(self) -> str:
        return _FILES[self.field][self.node.host.cgroup_version - 1]

    @property
    def period_us(self) -> int:
        return self.track.sample.cpu_period_us or expected.DEFAULT_PERIOD_US

    def holds(self, declared: Limit) -> bool:
        """Could a correct writer have made this of the declared millicores or bytes?"""
        if declared is None or declared == UNLIMITED or self.value is None or self.value == UNLIMITED:
            return declared == self.value
        if self.field == "cpu-limit":
            configured_us = kubelet_policy(self.node).cfs_period_us or expected.DEFAULT_PERIOD_US
            ratios = expected.quota_ratios(declared, {self.period_us, configured_us})
            return Fraction(self.value, self.period_us) in ratios
        return self.value in self._acceptable(declared)

    def wanted(self, declared: Limit) -> Limit:
        """One right content of the file: the exact quota, the smallest page, the nearer weight formula."""
        if declared is None or declared == UNLIMITED:
            return declared
        if self.field == "cpu-limit":
            return expected.quota_us(declared, self.period_us)
        acceptable = self._acceptable(declared)
        if self.field == "memory-limit":
            return max(acceptable)
        value = self.value
        if self.track.cgroup.kind == "pod" or not isinstance(value, int):
            return min(acceptable)
        return min(sorted(acceptable), key=lambda weight: abs(weight - value))

    def is_below(self, declared: Limit) -> bool:
        wanted = self.wanted(declared)
        return isinstance(self.value, int) and (wanted == UNLIMITED or (wanted is not None and self.value < wanted))

    def show(self, value: Limit) -> str:
        """A content of this file, as a quantity where it is one. A weight cannot be turned back into a request."""
        if self.field == "cpu-request":
            return f"{self.file.removeprefix('cpu.')} {value}"
        if self.field == "cpu-limit" and isinstance(value, int):
            return format_cores(value / self.period_us)
        return format_bytes(value)

    def beside(self, declared: Limit) -> str:
        """What it holds in place of the declared value, in words that follow "has"."""
        if self.field != "cpu-request":
            return str(self)
        share = "smaller" if self.is_below(declared) else "larger"
        return f"a {share} share of a busy node ({self.file} is {self.value}, not {self.wanted(declared)})"

    def __str__(self) -> str:
        return self.show(self.value)

    def _acceptable(self, declared: int) -> set[int]:
        if self.field == "memory-limit":
            return expected.memory_maxima_bytes(declared, self.node.host.page_size_bytes)
        if self.node.host.cgroup_version == 1:
            return {expected.shares(declared)}
        return (expected.pod_weights if self.track.cgroup.kind == "pod" else expected.container_weights)(declared)


def read(track: Track | None, field: Field, node: NodeView) -> CgroupValue | None:
    """The value that binds, of a cgroup and crun's child of it. None if it is unknown."""
    if track is None or field == "memory-request":
        return None
    levels = [track, track.inner] if track.inner else [track]
    readings = [CgroupValue(field, level, _value(level, field, node), node) for level in levels]
    if field == "cpu-request":
        # Only the outer weight competes with other containers, but an old crun leaves it as systemd made it.
        untouched = readings[0].value == _SYSTEMD_DEFAULT_WEIGHTS[node.host.cgroup_version]
        chosen = readings[-1] if untouched and readings[-1].value is not None else readings[0]
        return None if chosen.value is None else chosen
    known = [reading for reading in readings if reading.value is not None]
    if readings[0].value is None or (len(known) < len(readings) and readings[0].value == UNLIMITED):
        return None
    return min(known, key=_tightness)


def _value(track: Track, field: Field, node: NodeView) -> Limit:
    sample = track.sample
    if field == "cpu-limit":
        return None if sample.cpu_limit_cores is None else sample.cpu_quota_us
    if field == "cpu-request":
        return sample.cpu_shares if node.host.cgroup_version == 1 else sample.cpu_weight
    return sample.memory_max_bytes


def _tightness(reading: CgroupValue) -> float:
    sample = reading.track.sample
    return (sample.cpu_limit_cores if reading.field == "cpu-limit" else sample.memory_limit_bytes) or 0.0
