"""What history keeps of each container's disk traffic."""

from cgwatch.model.counter import Counter
from cgwatch.model.report import Row


def _traffic_bytes(row: Row) -> int | None:
    """Count the busiest device alone, since a request is counted on each device of a stack."""
    devices = row.sample.io
    return None if devices is None else max([each.read_bytes + each.written_bytes for each in devices], default=0)


COUNTERS = (
    Counter("io_stalled_s", "total"),
    Counter("io_bytes", "total", _traffic_bytes, ranks_neighbours=True),
)
