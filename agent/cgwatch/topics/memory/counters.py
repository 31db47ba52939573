"""What history keeps of each container's memory."""

from operator import attrgetter

from cgwatch.model.counter import Counter
from cgwatch.model.curve import Curve

_working_set_bytes = attrgetter("sample.working_set_bytes")

COUNTERS = (
    Counter("memory_stalled_s", "total"),
    Counter("memory_peak_bytes", "peak", _working_set_bytes, each_sample=True, ranks_neighbours=True),
    Counter("memory_floor_bytes", "floor", _working_set_bytes, each_sample=True),
    Counter("memory_anon_bytes", "peak", attrgetter("sample.memory_anon_bytes"), each_sample=True),
    Counter("memory_high_water_bytes", "peak", lambda row: row.sample.memory_peak_bytes),  # the kernel's, with cache
    Counter("memory_cache_bytes", "peak", lambda row: row.sample.memory_file_bytes),
    Counter("memory_limit_bytes", "last", lambda row: row.memory_limit_bytes),
    Counter("memory_request_bytes", "last", lambda row: row.resources.memory_request_bytes),
)
USE = Curve(
    "memory_peak_bytes",
    "Memory use",
    "bytes",
    column="Peak memory",
    limit_counter="memory_limit_bytes",
    limit_title="Memory limit",
    reasons=("OOMKilled", "MemoryNearLimit"),
    has_lane=True,
)
