"""What history keeps of each container's disk traffic."""

from cgwatch.model.counter import Counter
from cgwatch.model.report import Row


def _traffic_bytes(row: Row) -> int | None:
    devices = row.sample.io
    return None if devices is None else sum([each.read_bytes + each.written_bytes for each in devices])


COUNTERS = (
    Counter("io_stalled_s", "total"),
    Counter("io_bytes", "total", _traffic_bytes, ranks_neighbours=True),
)
