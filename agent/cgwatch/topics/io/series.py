"""The disks' Prometheus series."""

from collections.abc import Callable

from cgwatch.model.report import Row
from cgwatch.model.series import US_PER_S, Family, of_sample


def _most_on_a_device(name: str) -> Callable[[Row], float | None]:
    """Return a reader of this counter's highest value on any device. A sum would count stacked devices twice."""
    return lambda row: (
        None if row.sample.io is None else max((getattr(each, name) for each in row.sample.io), default=0)
    )


SERIES = (
    Family(
        "io_stalled_seconds_total",
        "Wall time in which all of it waited for a disk, less what a lack of memory caused or no traffic explains.",
        lambda row: row.totals.get("io_stalled_s"),
        "standard",
        for_pods=False,
    ),
    Family(
        "io_pressure_some_seconds_total",
        "Time in which a task waited for I/O.",
        of_sample("io_pressure_some_us", US_PER_S),
    ),
    Family(
        "io_pressure_full_seconds_total",
        "Time in which all tasks waited for I/O.",
        of_sample("io_pressure_full_us", US_PER_S),
    ),
    Family("io_read_bytes_total", "Bytes read from the device that it read most.", _most_on_a_device("read_bytes")),
    Family(
        "io_written_bytes_total", "Bytes written to the device that it wrote most.", _most_on_a_device("written_bytes")
    ),
)
