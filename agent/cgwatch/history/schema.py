"""The store's tables, in SQLite. A change that an older cgwatch could not read or write needs a new FORMAT_VERSION.

Every row belongs to a run: a stretch without a gap, on one steady clock. So (run, wall time) orders the rows as they
were written, whatever the clock did in between.
"""

from typing import Any, Final

import msgspec

from cgwatch.model.finding import Subject
from cgwatch.model.past import Mark, PastFinding
from cgwatch.model.pod import Pod
from cgwatch.model.sample import Limit

FORMAT_VERSION: Final = 1
FILE_NAME: Final = f"history-v{FORMAT_VERSION}.sqlite"

SUM, MOST, LEAST, LAST = (
    "coalesce({0} + excluded.{0}, {0}, excluded.{0})",
    "coalesce(max({0}, excluded.{0}), {0}, excluded.{0})",
    "coalesce(min({0}, excluded.{0}), {0}, excluded.{0})",
    "iif(excluded.observed_us > 0, excluded.{0}, coalesce(excluded.{0}, {0}))",
)
USAGE_COLUMNS: Final = (
    ("start_wall_s", 1, LEAST),
    ("end_wall_s", 1, MOST),
    ("observed_us", 1e6, SUM),
    ("cpu_used_us", 1e6, SUM),
    ("cpu_stalled_us", 1e6, SUM),
    ("cpu_throttled_us", 1e6, SUM),
    ("cpu_throttled_periods_us", 1e6, SUM),
    ("cpu_periods_us", 1e6, SUM),
    ("memory_stalled_us", 1e6, SUM),
    ("io_stalled_us", 1e6, SUM),
    ("io_bytes", None, SUM),
    ("oom_kills", None, SUM),
    ("cpu_peak_microcores", 1e6, MOST),
    ("stall_peak_ppm", 1e6, MOST),
    ("memory_peak_bytes", None, MOST),
    ("memory_floor_bytes", None, LEAST),
    ("memory_high_water_bytes", None, MOST),
    ("memory_cache_bytes", None, MOST),
    ("cpu_limit_millicores", None, LAST),
    ("memory_limit_bytes", None, LAST),
    ("cpu_request_millicores", None, LAST),
    ("memory_request_bytes", None, LAST),
)
"""In the order of Usage's fields: the name, the factor that makes it an integer, and how two values merge."""
USAGE_NAMES: Final = ", ".join(name for name, _, _ in USAGE_COLUMNS)

# An owner is a pod's UID, the path of a cgroup that has no pod, or "" for the node. A body is JSON.
TABLES: Final = {
    "runs": "(id INTEGER PRIMARY KEY AUTOINCREMENT, start_wall_s REAL, end_wall_s REAL, why TEXT)",
    "doubts": "(run INTEGER, start_wall_s REAL, end_wall_s REAL, why TEXT, UNIQUE (run, start_wall_s))",
    "pods": """(uid TEXT UNIQUE, run INTEGER, first_wall_s REAL, gone_wall_s REAL,
        namespace TEXT, name TEXT, workload TEXT, body BLOB)""",
    "containers": "(id INTEGER PRIMARY KEY AUTOINCREMENT, subject BLOB UNIQUE, owner TEXT, cgroup TEXT)",
    "findings": """(run INTEGER, serial INTEGER, owner TEXT, opened_wall_s REAL, ended_wall_s REAL, body BLOB,
        UNIQUE (run, serial))""",
    "marks": "(run INTEGER, wall_s REAL, owner TEXT, body BLOB)",
    "pins": "(run INTEGER, wall_s REAL, owner TEXT, is_repeat INTEGER, PRIMARY KEY (run, wall_s, owner)) WITHOUT ROWID",
    "usage": f"""(step_s INTEGER, run INTEGER, bucket_wall_s INTEGER, container INTEGER, {USAGE_NAMES},
        PRIMARY KEY (step_s, run, bucket_wall_s, container)) WITHOUT ROWID""",
    # `pods` is null while a chapter holds the whole node. Its first chunk is one full frame with a checkpoint.
    "chapters": """(id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER, start_wall_s REAL, end_wall_s REAL,
        size_bytes INTEGER, pods BLOB, is_repeat INTEGER)""",
    "chunks": "(chapter INTEGER, number INTEGER, body BLOB, UNIQUE (chapter, number))",
}

_USAGE_TYPES = tuple(Limit if "limit" in name else int | None for name, _, _ in USAGE_COLUMNS[3:])
_ROW_TYPES: dict[str, tuple[Any, ...]] = {
    "runs": (int, float, float, str),
    "doubts": (int, float, float, str),
    "pods": (str, int, float, float | None, str, str, str | None, bytes),
    "containers": (int, bytes, str, str),
    "findings": (int, int, str, float, float | None, bytes),
    "marks": (int, float, str, bytes),
    "pins": (int, float, str, int),
    "usage": (*[int] * 7, *_USAGE_TYPES),
    "chapters": (int, int, float, float, int, bytes | None, int),
    "chunks": (int, int, bytes),
}
_ROW_SHAPES = {table: tuple.__class_getitem__(types) for table, types in _ROW_TYPES.items()}
_BODIES: dict[str, tuple[int, Any]] = {
    "pods": (7, Pod),
    "containers": (1, Subject),
    "findings": (5, PastFinding),
    "marks": (3, Mark),
    "chapters": (5, tuple[str, ...]),
}


def is_sound(table: str, row: tuple[Any, ...]) -> bool:
    """Whether a row of a damaged file has the right types. SQLite itself keeps no checksums."""
    try:
        msgspec.convert(row, _ROW_SHAPES[table])
        if table in _BODIES and (body := row[_BODIES[table][0]]) is not None:
            msgspec.json.decode(body, type=_BODIES[table][1])
    except (msgspec.DecodeError, ValueError):
        return False
    return True
