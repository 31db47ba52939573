"""The series of each container and pod. Their text is kept between scrapes, and remade only for rows that changed."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from cgwatch.model.finding import Subject
from cgwatch.model.report import Row
from cgwatch.model.sample import UNLIMITED
from cgwatch.model.text import printable

_US_PER_S = 1e6


class Family(NamedTuple):
    name: str  # after cgwatch_container_ or cgwatch_pod_; a counter if it ends in _total
    help: str
    value: Callable[[Row], float | None]


def _field(name: str, divisor: float | None = None) -> Callable[[Row], float | None]:
    def value(row: Row) -> float | None:
        raw: int | Literal["max"] | None = getattr(row.sample, name)
        if raw is None:
            return None
        return math.inf if raw == UNLIMITED else raw / divisor if divisor else raw

    return value


def _where_granted(family: Family) -> Family:
    return family._replace(value=lambda row: family.value(row) if row.sample.cpu_burst_us else None)


_EIGHT = (
    Family("cpu_usage_seconds_total", "CPU time used.", _field("cpu_usage_us", _US_PER_S)),
    Family("cpu_periods_total", "CFS periods in which it ran.", _field("nr_periods")),
    Family("cpu_throttled_periods_total", "CFS periods in which its own quota ran out.", _field("nr_throttled")),
    Family(
        "cpu_stalled_seconds_total",
        "Wall time in which it wanted to run and none of it could: throttled at any level, or waiting for a CPU.",
        lambda row: row.stalled_s,
    ),
    Family("cpu_limit_cores", "The tightest CPU quota of all levels.", lambda row: row.cpu_limit_cores),
    Family("memory_working_set_bytes", "Memory in use, less inactive cache.", lambda row: row.sample.working_set_bytes),
    Family("memory_limit_bytes", "The tighter memory limit of container and pod.", lambda row: row.memory_limit_bytes),
    Family("oom_kills_total", "Processes killed for lack of memory, across restarts.", lambda row: row.oom_kills),
)
_BURST = (
    Family("cpu_burst_limit_seconds", "Unused quota that it may bank.", _field("cpu_burst_us", _US_PER_S)),
    Family("cpu_burst_periods_total", "CFS periods in which it spent banked quota.", _field("nr_bursts")),
    Family("cpu_burst_seconds_total", "Banked quota spent.", _field("burst_used_us", _US_PER_S)),
)
_REST = (
    Family("cpu_user_seconds_total", "CPU time in user mode.", _field("cpu_user_us", _US_PER_S)),
    Family("cpu_system_seconds_total", "CPU time in the kernel.", _field("cpu_system_us", _US_PER_S)),
    Family(
        "cpu_throttled_seconds_total",
        "Time held by its own quota, summed over CPUs.",
        _field("throttled_us", _US_PER_S),
    ),
    Family(
        "cpu_throttled_local_seconds_total",
        "Time held by any level's quota, summed over CPUs.",
        _field("throttled_local_us", _US_PER_S),
    ),
    Family(
        "cpu_pressure_some_seconds_total",
        "Time in which a task waited for CPU.",
        _field("cpu_pressure_some_us", _US_PER_S),
    ),
    Family(
        "cpu_pressure_full_seconds_total",
        "Time in which all tasks waited for CPU.",
        _field("cpu_pressure_full_us", _US_PER_S),
    ),
    Family("cpu_quota_seconds", "Its own CPU time for each period.", _field("cpu_quota_us", _US_PER_S)),
    Family("cpu_period_seconds", "The CFS period.", _field("cpu_period_us", _US_PER_S)),
    Family("cpu_weight", "Its weight, on cgroup v2.", _field("cpu_weight")),
    Family("cpu_shares", "Its shares, on cgroup v1.", _field("cpu_shares")),
    Family("cpuset_cpus", "CPUs that it may run on.", lambda row: len(row.sample.cpus or ()) or None),
    Family("memory_usage_bytes", "Memory in use, cache included.", _field("memory_current_bytes")),
    Family("memory_peak_bytes", "The most memory that it has used.", _field("memory_peak_bytes")),
    Family("memory_anon_bytes", "Anonymous memory.", _field("memory_anon_bytes")),
    Family("memory_file_bytes", "Page cache, shared memory included.", _field("memory_file_bytes")),
    Family("memory_shmem_bytes", "Shared memory and tmpfs.", _field("memory_shmem_bytes")),
    Family("memory_max_bytes", "Its own memory limit.", _field("memory_max_bytes")),
    Family("memory_high_bytes", "Where reclaim starts to slow it.", _field("memory_high_bytes")),
    Family("memory_swap_max_bytes", "Its swap limit; on cgroup v1, memory and swap.", _field("memory_swap_max_bytes")),
    Family("memory_high_events_total", "Times that it went over memory.high.", _field("memory_high_events")),
    Family("memory_max_events_total", "Times that it had to reclaim at its limit.", _field("memory_max_events")),
    Family("memory_oom_events_total", "Times that reclaim at a limit failed.", _field("oom_events")),
    Family(
        "memory_pressure_some_seconds_total",
        "Time in which a task waited for memory.",
        _field("memory_pressure_some_us", _US_PER_S),
    ),
    Family(
        "memory_pressure_full_seconds_total",
        "Time in which all tasks waited for memory.",
        _field("memory_pressure_full_us", _US_PER_S),
    ),
    Family("tasks", "Threads and processes.", _field("pids_current")),
)
STANDARD = (*_EIGHT, *map(_where_granted, _BURST))
FULL = (*_EIGHT, *_BURST, *_REST)
FULL_POD = tuple(family for family in FULL if family.name != "cpu_stalled_seconds_total")


def subject_labels(subject: Subject) -> dict[str, str]:
    """No label holds a path or an id, so a cgroup without a pod is named only if it is a systemd service or slice."""
    unit = (subject.cgroup or "").rpartition("/")[2]
    is_named = unit.endswith((".service", ".slice")) and "kubepods" not in unit
    values = subject.namespace, subject.pod, unit if is_named else subject.container
    return {name: printable(value or "") for name, value in zip(("namespace", "pod", "container"), values, strict=True)}


class SeriesText:
    """For one thread."""

    def __init__(self, prefix: str, families: Sequence[Family]) -> None:
        self._prefix = prefix
        self._families = families
        self._cache: dict[Subject, tuple[Row, str, list[str]]] = {}  # the row, its labels, and a value per family

    def render(self, rows: Iterable[Row], openmetrics: bool) -> str:
        self._cache = {row.subject: self._entry(row) for row in rows}
        # Two pods can share a name for a moment, and two units anywhere. A repeated series would spoil the scrape.
        values_by_labels = {labels: values for _, labels, values in self._cache.values() if labels}
        parts: list[str] = []
        for index, family in enumerate(self._families):
            name = self._prefix + family.name
            lines = [labels + values[index] for labels, values in values_by_labels.items() if values[index]]
            if lines:
                declared = name.removesuffix("_total") if openmetrics else name
                kind = "counter" if name.endswith("_total") else "gauge"
                parts += (f"# HELP {declared} {family.help}\n# TYPE {declared} {kind}\n", name, name.join(lines))
        return "".join(parts)

    def _entry(self, row: Row) -> tuple[Row, str, list[str]]:
        cached = self._cache.get(row.subject)
        if cached and cached[0] is row:
            return cached
        labels = cached[1] if cached else _label_text(row.subject)
        return row, labels, [_value_text(family.value(row)) for family in self._families]


def _label_text(subject: Subject) -> str:
    escaped = (
        (name, value.replace("\\", r"\\").replace('"', r"\"")) for name, value in subject_labels(subject).items()
    )
    pairs = ",".join(f'{name}="{value}"' for name, value in escaped if value)
    return pairs and f"{{{pairs}}} "


def _value_text(value: float | None) -> str:
    return "" if value is None else "+Inf\n" if value == math.inf else f"{value}\n"
