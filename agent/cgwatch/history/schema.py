"""The store's tables in SQLite, and how a file of an older format is brought up to them.

Every row belongs to a run: a stretch without a gap, on one steady clock. So (run, wall time) orders the rows as they
were written, whatever the clock did in between.

The table `usage` has one column for each counter that a topic declares. A new counter needs no new format: its column
is added when the file is opened, and columns of counters that this release does not know are left as they are.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

from cgwatch.model.counter import CounterKind
from cgwatch.model.errors import UserError
from cgwatch.topics.catalog import COUNTERS

FORMAT_VERSION: Final = 2
FILE_NAME: Final = f"history-v{FORMAT_VERSION}.sqlite"
_POSSIBLE_FORMATS = range(256)
_LEAST_SQLITE = (3, 24)  # the first with ON CONFLICT DO UPDATE
_MILLIONTHS = {"_s": "_us", "_cores": "_microcores", "_share": "_ppm"}


class Column(NamedTuple):
    """A column of `usage`. It holds whole numbers, which take the least room, or "max" for unlimited."""

    name: str
    scale: int  # the stored number is the value times this
    kind: CounterKind


def column_of(name: str, kind: CounterKind) -> Column:
    """Return the column that holds the counter of this name."""
    for unit, millionths in _MILLIONTHS.items():
        if name.endswith(unit):
            return Column(name.removesuffix(unit) + millionths, 1_000_000, kind)
    return Column(name, 1, kind)


USAGE_COLUMNS: Final = (
    Column("start_wall_s", 1, "floor"),
    Column("end_wall_s", 1, "peak"),
    column_of("observed_s", "total"),
    column_of("oom_kills", "total"),
    column_of("stall_peak_share", "peak"),
    *(column_of(each.name, each.kind) for each in COUNTERS),
)
"""The first fields of Usage, and then its values."""
USAGE_KEY: Final = ("step_s", "run", "bucket_wall_s", "container")

# An owner is a pod's UID, the path of a cgroup that has no pod, or "" for the node. A body is JSON.
TABLES: Final = {
    "runs": "(id INTEGER PRIMARY KEY AUTOINCREMENT, start_wall_s REAL, end_wall_s REAL, why TEXT)",
    "doubts": """(run INTEGER, start_wall_s REAL, end_wall_s REAL, why TEXT, about TEXT DEFAULT '',
        UNIQUE (run, start_wall_s, about))""",
    "pods": """(uid TEXT UNIQUE, run INTEGER, first_wall_s REAL, gone_wall_s REAL,
        namespace TEXT, name TEXT, workload TEXT, body BLOB)""",
    "containers": "(id INTEGER PRIMARY KEY AUTOINCREMENT, subject BLOB UNIQUE, owner TEXT, cgroup TEXT)",
    "findings": """(run INTEGER, serial INTEGER, owner TEXT, opened_wall_s REAL, ended_wall_s REAL, body BLOB,
        UNIQUE (run, serial))""",
    "marks": "(run INTEGER, wall_s REAL, owner TEXT, body BLOB)",
    "pins": "(run INTEGER, wall_s REAL, owner TEXT, is_repeat INTEGER, PRIMARY KEY (run, wall_s, owner)) WITHOUT ROWID",
    "usage": """(step_s INTEGER, run INTEGER, bucket_wall_s INTEGER, container INTEGER,
        PRIMARY KEY (step_s, run, bucket_wall_s, container)) WITHOUT ROWID""",
    # `pods` is null while a chapter holds the whole node. Its first chunk is one full frame with a checkpoint.
    "chapters": """(id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER, start_wall_s REAL, end_wall_s REAL,
        size_bytes INTEGER, pods BLOB, is_repeat INTEGER)""",
    "chunks": "(chapter INTEGER, number INTEGER, body BLOB, UNIQUE (chapter, number))",
}


def connect(path: str) -> sqlite3.Connection:
    """Open a store for this process alone, in today's format. The path `:memory:` gives a new one in memory.

    Raises sqlite3.Error, or UserError if the file is too new or SQLite is too old.
    """
    check_sqlite()
    db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False, cached_statements=48)
    try:
        # Exclusive locking keeps the log's index in our heap. A mapped one raises SIGBUS on a full disk.
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) not in _POSSIBLE_FORMATS:
            raise sqlite3.DatabaseError("the number of its format is garbled")
        if version > FORMAT_VERSION:
            raise UserError(left_alone(path, version))
        db.executescript("""
            PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 4194304;
            PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY; PRAGMA secure_delete = FAST;
            PRAGMA cell_size_check = ON;
        """)
        with transaction(db):
            _migrate(db, version)
    except BaseException:
        db.close()
        raise
    return db


def check_sqlite() -> None:
    """Raise UserError if this Python's SQLite cannot run the store's statements."""
    if sqlite3.sqlite_version_info < _LEAST_SQLITE:
        least = ".".join(map(str, _LEAST_SQLITE))
        raise UserError(f"this Python has SQLite {sqlite3.sqlite_version}; run cgwatch on one with {least} or later")


def left_alone(path: str, version: int) -> str:
    """Return the message for a file that a newer release wrote."""
    return f"{path} is in format {version}, from a newer cgwatch, so it is left alone; upgrade cgwatch to read it"


def _migrate(db: sqlite3.Connection, version: int) -> None:
    """Bring an empty file or one of any older format up to today's.

    It runs in one transaction, so a kill leaves the file as it was. Format 1 has no version number, and a fixed set of
    columns in `usage`, whose names are those that `column_of` gives. Its doubts are about the whole node.
    """
    if has_old_doubts := len(columns_in(db, "doubts")) == 4:
        db.execute("ALTER TABLE doubts RENAME TO old_doubts")
    for name, definition in TABLES.items():
        db.execute(f"CREATE TABLE IF NOT EXISTS {name} {definition}")
    if has_old_doubts:
        db.execute("INSERT INTO doubts SELECT *, '' FROM old_doubts")
        db.execute("DROP TABLE old_doubts")
    present = columns_in(db, "usage")
    for column in USAGE_COLUMNS:
        if column.name not in present:
            db.execute(f"ALTER TABLE usage ADD COLUMN {column.name}")
    if version != FORMAT_VERSION:
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def columns_in(db: sqlite3.Connection, table: str) -> list[str]:
    return [row[1] for row in db.execute(f"PRAGMA table_info({table})")]


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield
