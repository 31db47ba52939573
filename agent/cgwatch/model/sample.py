"""What the files of one cgroup held, in the same units on cgroup v1 and v2."""

import math
from functools import lru_cache
from operator import itemgetter
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import astuple

UNLIMITED: Final = "max"
Limit = int | Literal["max"] | None
"""Known, unlimited or unknown."""


class DeviceIo(Struct, frozen=True, gc=False, array_like=True):
    """One line of io.stat: a cgroup's traffic on one device, since the cgroup was made."""

    device: str  # MAJOR:MINOR
    read_bytes: int
    written_bytes: int
    reads: int
    writes: int


class DeviceLimits(Struct, frozen=True, gc=False, array_like=True):
    """One line of io.max."""

    device: str
    read_bytes_per_s: Limit
    written_bytes_per_s: Limit
    reads_per_s: Limit
    writes_per_s: Limit


class Sample(Struct, frozen=True, gc=False, omit_defaults=True):
    """One cgroup's values, in the order of native/cgwatch.h.

    None is unknown: the file or key is missing, unreadable or malformed.
    """

    cpu_quota_us: Limit = None
    cpu_period_us: int | None = None
    cpu_burst_us: int | None = None
    cpu_weight: int | None = None  # v2 only; 0 under cpu.idle
    cpu_shares: int | None = None  # v1 only
    memory_max_bytes: Limit = None
    memory_high_bytes: Limit = None
    memory_swap_max_bytes: Limit = None  # on v1, memory and swap together

    cpu_usage_us: int | None = None
    cpu_user_us: int | None = None
    cpu_system_us: int | None = None
    nr_periods: int | None = None
    nr_throttled: int | None = None
    throttled_us: int | None = None  # by this cgroup's own quota, summed over CPUs
    throttled_local_us: int | None = None  # by the quota of any level, summed over CPUs
    nr_bursts: int | None = None
    burst_used_us: int | None = None
    cpu_pressure_some_us: int | None = None
    cpu_pressure_full_us: int | None = None

    memory_current_bytes: int | None = None
    memory_peak_bytes: int | None = None
    memory_anon_bytes: int | None = None
    memory_file_bytes: int | None = None
    memory_shmem_bytes: int | None = None
    memory_inactive_file_bytes: int | None = None
    memory_pressure_some_us: int | None = None
    memory_pressure_full_us: int | None = None
    memory_high_events: int | None = None
    memory_max_events: int | None = None  # on v1, failcnt
    oom_events: int | None = None  # v2: the limit of this cgroup or of one below it was hit
    oom_local_events: int | None = None  # v2: this cgroup's own limit was hit
    oom_kills: int | None = None  # v2 counts descendants too; v1 does not

    pids_current: int | None = None
    populated: int | None = None

    cpu_idle: int | None = None  # 1: it runs only when no sibling wants the CPU, whatever its weight
    memory_dirty_bytes: int | None = None
    memory_writeback_bytes: int | None = None
    memory_kernel_bytes: int | None = None  # from Linux 5.18; includes both kinds of slab, but not sockets
    memory_slab_reclaimable_bytes: int | None = None
    memory_slab_unreclaimable_bytes: int | None = None
    memory_socket_bytes: int | None = None
    memory_swap_bytes: int | None = None
    file_refaults: int | None = None  # pages read again after they were evicted
    anon_refaults: int | None = None  # pages read back from swap
    memory_high_local_events: int | None = None  # v2: this cgroup's own memory.high was passed
    memory_max_local_events: int | None = None  # v2: this cgroup's own memory.max forced reclaim
    io_pressure_some_us: int | None = None
    io_pressure_full_us: int | None = None
    pids_max: Limit = None
    pids_refusals: int | None = None  # counted where the fork was; from Linux 6.11 on v2, at the limit and above

    cpuset: str | None = None  # the effective CPUs, as the kernel lists them
    io: tuple[DeviceIo, ...] | None = None  # v2 only; the eight devices with the most traffic
    io_max: tuple[DeviceLimits, ...] | None = None

    @property
    def limits(self) -> tuple[Limit | str, ...]:
        """The values that a writer sets, as opposed to those that the workload moves."""
        return (
            self.cpu_quota_us,
            self.cpu_period_us,
            self.cpu_burst_us,
            self.cpu_weight,
            self.cpu_shares,
            self.cpu_idle,
            self.memory_max_bytes,
            self.memory_high_bytes,
            self.cpuset,
        )

    @property
    def cpu_limit_cores(self) -> float | None:
        """This cgroup's own quota; infinite when there is none."""
        if self.cpu_quota_us == UNLIMITED:
            return math.inf
        if self.cpu_quota_us is None or not self.cpu_period_us:
            return None
        return self.cpu_quota_us / self.cpu_period_us

    @property
    def memory_limit_bytes(self) -> float | None:
        """This cgroup's own limit; infinite when there is none."""
        return math.inf if self.memory_max_bytes == UNLIMITED else self.memory_max_bytes

    @property
    def working_set_bytes(self) -> int | None:
        """As the kubelet counts it: usage less the inactive page cache."""
        if self.memory_current_bytes is None or self.memory_inactive_file_bytes is None:
            return None
        return max(0, self.memory_current_bytes - self.memory_inactive_file_bytes)

    @property
    def held_bytes(self) -> int | None:
        """The memory that the kernel cannot reclaim without swap: anonymous and shared memory."""
        return None if self.memory_anon_bytes is None else self.memory_anon_bytes + (self.memory_shmem_bytes or 0)

    @property
    def cpus(self) -> frozenset[int] | None:
        return None if self.cpuset is None else parse_cpu_list(self.cpuset)

    def cpu_count(self, node_cpu_count: int | None) -> int | None:
        """How many CPUs it may run on."""
        return len(self.cpus or ()) or node_cpu_count


_CPU_COUNTERS = (
    *("cpu_usage_us", "cpu_user_us", "cpu_system_us", "cpu_pressure_some_us", "cpu_pressure_full_us"),
    *("nr_periods", "nr_throttled", "throttled_us", "throttled_local_us", "nr_bursts", "burst_used_us"),
)
_pick_others = itemgetter(*(at for at, name in enumerate(Sample.__struct_fields__) if name not in _CPU_COUNTERS))


def all_but_cpu_counters(sample: Sample) -> tuple[object, ...]:
    """Return the sample's values without the CPU counters, which move in every tick unless the container is idle."""
    others: tuple[object, ...] = _pick_others(astuple(sample))
    return others


_MAX_CPUS = 1 << 16


@lru_cache(maxsize=256)
def parse_cpu_list(text: str) -> frozenset[int] | None:
    """Return the CPUs in a kernel list such as `0-3,8`, or None if it is empty or malformed."""
    cpus: set[int] = set()
    try:
        for part in text.strip().split(","):
            first, _, last = part.partition("-")
            cpus.update(range(int(first), min(int(last or first), _MAX_CPUS) + 1))
    except ValueError:
        return None
    return frozenset(cpus) or None


def increase(before: int | None, after: int | None) -> int | None:
    """Return how far a counter moved. None if either end is unknown, or if it was reset or has wrapped."""
    if before is None or after is None or after < before:
        return None
    return after - before
