"""What each cgroup file means, in plain Python. The C reader is tested against this."""

import re
from functools import partial

from cgwatch.model.sample import UNLIMITED, DeviceIo, DeviceLimits, Sample

MAX_FILE_BYTES = 16384
MAX_CPUSET_BYTES = 1024
MAX_DEVICES = 8


def plain(word, multiply=1, divide=1):
    if not re.fullmatch(rb"[0-9]+", word) or len(word.lstrip(b"0")) > 20:
        return None
    number = int(word.lstrip(b"0") or b"0")
    value = number * multiply // divide
    return value if number < 2**64 and value < 2**63 else None


nanoseconds = partial(plain, divide=1000)
hundredths = partial(plain, multiply=10_000)


def signed32(word):
    if not word.startswith(b"-"):
        return plain(word)
    magnitude = plain(word[1:])
    return 2**32 - magnitude if magnitude and magnitude <= 2**31 else None


def limit(word):
    value = plain(word)
    is_huge = re.fullmatch(rb"[0-9]+", word) and (value is None or value >= 2**62)
    return UNLIMITED if word in (b"max", b"-1") or is_huge else value


def _pressure(resource):
    return {kind: (f"{resource}_pressure_{kind}_us", plain) for kind in ("some", "full")}


_PERIODS = {name: (name, signed32) for name in ("nr_periods", "nr_throttled", "nr_bursts")}
_BOTH = {
    "cpu.pressure": _pressure("cpu"),
    "memory.pressure": _pressure("memory"),
    "io.pressure": _pressure("io"),
    "cpu.idle": [("cpu_idle", plain)],
    "pids.max": [("pids_max", limit)],
    "pids.events": {"max": ("pids_refusals", plain)},
    "cgroup.events": {"populated": ("populated", plain)},
    "pids.current": [("pids_current", plain)],
}
# A list holds fields by position, a dict by key, a tuple the keys of a line per device; None is a list of CPUs.
FILES = {
    2: {
        **_BOTH,
        "cpu.max": [("cpu_quota_us", limit), ("cpu_period_us", plain)],
        "cpu.max.burst": [("cpu_burst_us", plain)],
        "cpu.weight": [("cpu_weight", plain)],
        "cpu.stat": {
            **_PERIODS,
            **{f"{name}_usec": (f"cpu_{name}_us", plain) for name in ("usage", "user", "system")},
            "throttled_usec": ("throttled_us", plain),
            "burst_usec": ("burst_used_us", plain),
        },
        "cpu.stat.local": {"throttled_usec": ("throttled_local_us", plain)},
        "cpuset.cpus.effective": None,
        "memory.max": [("memory_max_bytes", limit)],
        "memory.high": [("memory_high_bytes", limit)],
        "memory.swap.max": [("memory_swap_max_bytes", limit)],
        "memory.current": [("memory_current_bytes", plain)],
        "memory.peak": [("memory_peak_bytes", plain)],
        "memory.stat": {
            **{name: (f"memory_{name}_bytes", plain) for name in ("anon", "file", "shmem", "inactive_file", "kernel")},
            **{f"slab_{name}": (f"memory_slab_{name}_bytes", plain) for name in ("reclaimable", "unreclaimable")},
            **{f"file_{name}": (f"memory_{name}_bytes", plain) for name in ("dirty", "writeback")},
            **{f"workingset_refault_{name}": (f"{name}_refaults", plain) for name in ("file", "anon")},
            "sock": ("memory_socket_bytes", plain),
        },
        "memory.swap.current": [("memory_swap_bytes", plain)],
        "io.stat": ("rbytes", "wbytes", "rios", "wios"),
        "io.max": ("rbps", "wbps", "riops", "wiops"),
        "memory.events": {
            "high": ("memory_high_events", plain),
            "max": ("memory_max_events", plain),
            "oom": ("oom_events", plain),
            "oom_kill": ("oom_kills", plain),
        },
        "memory.events.local": {
            "oom": ("oom_local_events", plain),
            **{name: (f"memory_{name}_local_events", plain) for name in ("high", "max")},
        },
    },
    1: {
        **_BOTH,
        "cpu.cfs_quota_us": [("cpu_quota_us", limit)],
        "cpu.cfs_period_us": [("cpu_period_us", plain)],
        "cpu.cfs_burst_us": [("cpu_burst_us", plain)],
        "cpu.shares": [("cpu_shares", plain)],
        "cpu.stat": {
            **_PERIODS,
            "throttled_time": ("throttled_us", nanoseconds),
            "burst_time": ("burst_used_us", nanoseconds),
        },
        "cpu.stat.local": {"throttled_time": ("throttled_local_us", nanoseconds)},
        "cpuacct.usage": [("cpu_usage_us", nanoseconds)],
        "cpuacct.stat": {"user": ("cpu_user_us", hundredths), "system": ("cpu_system_us", hundredths)},
        "cpuset.effective_cpus": None,
        "memory.limit_in_bytes": [("memory_max_bytes", limit)],
        "memory.memsw.limit_in_bytes": [("memory_swap_max_bytes", limit)],
        "memory.usage_in_bytes": [("memory_current_bytes", plain)],
        "memory.max_usage_in_bytes": [("memory_peak_bytes", plain)],
        "memory.failcnt": [("memory_max_events", plain)],
        "memory.oom_control": {"oom_kill": ("oom_kills", plain)},
        "memory.stat": {
            "total_rss": ("memory_anon_bytes", plain),
            "total_cache": ("memory_file_bytes", plain),
            **{f"total_{name}": (f"memory_{name}_bytes", plain) for name in ("dirty", "writeback")},
            "total_shmem": ("memory_shmem_bytes", plain),
            "total_inactive_file": ("memory_inactive_file_bytes", plain),
        },
    },
}


def _words(text):
    return [*re.findall(rb"[^ \t\r\n]+", text), b"", b""]


def _devices(text, keys, convert):
    for line in text.split(b"\n"):
        name, *words = _words(line)
        numbers = [plain(part) for part in name.split(b":", 1)]
        pairs = dict(word.partition(b"=")[::2] for word in reversed(words) if b"=" in word)
        values = [convert(pairs.get(key.encode(), b"")) for key in keys]
        if len(numbers) == 2 and None not in numbers + values and max(numbers) < 2**31:
            yield "{}:{}".format(*numbers), *values


def _busiest(rows):
    kept = rows[:MAX_DEVICES]
    for row in rows[MAX_DEVICES:]:
        moved = [each.read_bytes + each.written_bytes for each in kept]
        if row.read_bytes + row.written_bytes > min(moved):
            kept[moved.index(min(moved))] = row
    return tuple(kept)


def parse_values(version, name, text):
    fields = FILES[version][name]
    if len(text) >= MAX_FILE_BYTES:
        return {}
    if fields is None:
        word = _words(text)[0]
        return {"cpuset": word.decode()} if re.fullmatch(rb"[0-9,-]+", word) and len(word) < MAX_CPUSET_BYTES else {}
    if name == "io.stat":
        return {"io": _busiest([DeviceIo(*row) for row in _devices(text, fields, plain)])}
    if name == "io.max":
        return {"io_max": tuple(DeviceLimits(*row) for row in _devices(text, fields, limit))[:MAX_DEVICES]}
    if isinstance(fields, list):
        return {field: convert(word) for (field, convert), word in zip(fields, _words(text), strict=False)}
    values = {}
    for line in text.split(b"\n"):
        key, *rest = _words(line)
        if name.endswith(".pressure"):
            rest = [*(word[6:] for word in rest if word.startswith(b"total=")), b""]
        if known := fields.get(key.decode("latin-1")):
            values[known[0]] = known[1](rest[0])
    return values


def read_sample(layout, cgroup_path):
    """All of one cgroup's files."""
    values = {}
    for name in FILES[layout.version]:
        is_unified = name.endswith(".pressure") or name.startswith("cgroup.")
        top = layout.unified if is_unified else layout.hierarchy(name.partition(".")[0])
        if top and (file := top / cgroup_path.lstrip("/") / name).is_file():
            values |= parse_values(layout.version, name, file.read_bytes())
    return Sample(**values)
