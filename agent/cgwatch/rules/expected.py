"""The cgroup values that a correct kubelet and runtime can write for a pod's resources."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Final

from cgwatch.model.field import FIELDS, Field, is_limit
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.sample import UNLIMITED, Limit

DEFAULT_PERIOD_US: Final = 100_000
MIN_QUOTA_US: Final = 1000
MIN_SHARES: Final = 2
MAX_SHARES: Final = 262_144
PAGE_SIZES_BYTES: Final = (4096, 16_384, 65_536)
_SYSTEMD_STEP_US: Final = 10_000  # per second: systemd stores whole percents of a CPU

ATTRIBUTES: Final[dict[Field, str]] = {
    "cpu-limit": "cpu_limit_millicores",
    "cpu-request": "cpu_request_millicores",
    "memory-limit": "memory_limit_bytes",
    "memory-request": "memory_request_bytes",
}


def amount(resources: Resources | None, field: Field) -> int | None:
    """Millicores or bytes; None if it is not there."""
    value: int | None = getattr(resources, ATTRIBUTES[field], None)
    return value


def quota_us(millicores: int, period_us: int = DEFAULT_PERIOD_US) -> int:
    return max(MIN_QUOTA_US, millicores * period_us // 1000)


def systemd_quota_us(exact_us: int, period_us: int) -> int:
    per_second_us = exact_us * 1_000_000 // period_us
    return -(-per_second_us // _SYSTEMD_STEP_US) * _SYSTEMD_STEP_US * period_us // 1_000_000


def quota_ratios(millicores: int, periods_us: Iterable[int]) -> set[Fraction]:
    """Quota over period. A ratio, because a kernel whose timer is overloaded doubles both."""
    ratios = set()
    for period_us in periods_us:
        exact_us = quota_us(millicores, period_us)
        ratios |= {Fraction(exact_us, period_us), Fraction(systemd_quota_us(exact_us, period_us), period_us)}
    return ratios


def shares(millicores: int) -> int:
    return min(max(millicores * 1024 // 1000, MIN_SHARES), MAX_SHARES)


def linear_weight(cpu_shares: int) -> int:
    """The kubelet's, and that of runc before 1.3.2 and crun before 1.23."""
    return 1 + (cpu_shares - MIN_SHARES) * 9999 // (MAX_SHARES - MIN_SHARES)


def shares_of_linear_weight(weight: int) -> int:
    """What the kubelet makes of a weight that it reads back."""
    return (weight - 1) * (MAX_SHARES - MIN_SHARES) // 9999 + MIN_SHARES


def quadratic_weight(cpu_shares: int) -> int:
    bits = math.log2(cpu_shares)
    # The curve passes exactly through 1, 100 and 10000, where a last-bit error must not tip the ceiling.
    return math.ceil(math.pow(10, (bits * bits + 125 * bits) / 612 - 7 / 34) - 1e-9)


def container_weights(millicores: int) -> set[int]:
    return {linear_weight(shares(millicores)), quadratic_weight(shares(millicores))}


def pod_weights(millicores: int) -> set[int]:
    """The kubelet skips the write when the old weight reads back as the new shares, which leaves one step too many."""
    weight = linear_weight(shares(millicores))
    return {weight, weight + 1}


def memory_maxima_bytes(limit_bytes: int, page_size_bytes: int | None) -> set[int]:
    """Rounded down to a page; to any that Linux nodes use, where the size is unknown."""
    return {limit_bytes // page * page for page in ((page_size_bytes,) if page_size_bytes else PAGE_SIZES_BYTES)}


def as_read_back(field: Field, value: int) -> set[int]:
    """The millicores or bytes that the kubelet may report after writing this value to a cgroup and reading it back."""
    if field == "cpu-limit":
        exact_us = quota_us(value)
        return {value, exact_us // 100, systemd_quota_us(exact_us, DEFAULT_PERIOD_US) // 100}
    return {value, *memory_maxima_bytes(value, None)} if field == "memory-limit" else {value}


def pod_total(pod: Pod, field: Field, of_container: Callable[[Container], Limit], pod_level: Limit) -> Limit:
    """Return the value that the kubelet gives the pod's cgroup.

    In the arguments and the result, UNLIMITED means not declared and None means unknown.
    """
    total = _containers_total(pod, field, of_container) if pod_level == UNLIMITED else pod_level
    overhead = amount(pod.overhead, field) or 0
    if total == UNLIMITED:
        return UNLIMITED if is_limit(field) else overhead or UNLIMITED
    return None if total is None else total + overhead


def _containers_total(pod: Pod, field: Field, of_container: Callable[[Container], Limit]) -> Limit:
    amounts = [(each.role, of_container(each)) for each in pod.containers if each.role != "ephemeral"]
    if is_limit(field) and any(value == UNLIMITED for _, value in amounts):
        return UNLIMITED
    running = largest_init = 0
    for role, value in amounts:
        if value is None:
            return None
        own = 0 if value == UNLIMITED else value
        if role == "init":
            # Init containers come first, so `running` holds just the sidecars that started before this one.
            largest_init = max(largest_init, running + own)
        else:
            running += own
    return max(running, largest_init) or UNLIMITED


def declared(resources: Resources | None, field: Field) -> Limit:
    return amount(resources, field) or UNLIMITED


def spec_total(pod: Pod, field: Field) -> Limit:
    return pod_total(pod, field, lambda each: declared(each.spec, field), declared(pod.spec, field))


def qos_class(pod: Pod) -> str:
    """The class that the API server works out from the spec."""
    levels = [pod.spec] if pod.spec else [each.spec for each in pod.containers if each.role != "ephemeral"]
    if not any(amount(level, field) for level in levels for field in FIELDS):
        return "BestEffort"
    guaranteed = all(
        level.cpu_limit_millicores
        and level.memory_limit_bytes
        and level.cpu_request_millicores == level.cpu_limit_millicores
        and level.memory_request_bytes == level.memory_limit_bytes
        for level in levels
    )
    return "Guaranteed" if guaranteed else "Burstable"
