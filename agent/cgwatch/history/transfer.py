"""Appends one store to another: the hour in memory to a disk that is back, or a damaged file to a new one."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from cgwatch.history.batch import STARTED
from cgwatch.history.schema import TABLES, USAGE_COLUMNS, USAGE_KEY, columns_in, transaction
from cgwatch.history.store import UPDATE_POD, container_id
from cgwatch.model.finding import Subject
from cgwatch.model.past import STEPS_S, Mark, PastFinding
from cgwatch.model.pod import Pod
from cgwatch.model.sample import Limit

_KEYS = {"usage": USAGE_KEY, "pins": ("run", "wall_s", "owner")}
_ROW_TYPES: dict[str, tuple[Any, ...]] = {
    "runs": (int, float, float, str),
    "doubts": (int, float, float, str, str | None),
    "pods": (str, int, float, float | None, str, str, str | None, bytes),
    "containers": (int, bytes, str, str),
    "findings": (int, int, str, float, float | None, bytes),
    "marks": (int, float, str, bytes),
    "pins": (int, float, str, int),
    "usage": (*[int] * 7, int | None, int | None, *[Limit] * (len(USAGE_COLUMNS) - 5)),
    "chapters": (int, int, float, float, int, bytes | None, int),
    "chunks": (int, int, bytes),
}
_BODIES: dict[str, tuple[str, Any]] = {
    "pods": ("body", Pod),
    "containers": ("subject", Subject),
    "findings": ("body", PastFinding),
    "marks": ("body", Mark),
    "chapters": ("pods", tuple[str, ...]),
}
_LOST_WITH = {
    "runs": "findings",
    "doubts": "findings",
    "pods": "findings",
    "findings": "findings",
    "marks": "events",
    "containers": "usage",
    "usage": "usage",
}
"""What a reader may miss if rows of a table are lost. Lost frames are noticed when they are asked for."""


class Transfer:
    """One copy of all the sound rows of `source`, which follow the rows that `target` has."""

    def __init__(self, source: sqlite3.Connection, target: sqlite3.Connection) -> None:
        self._source, self._target = source, target
        last_ids = dict(target.execute("SELECT name, seq FROM sqlite_sequence"))
        self.run_shift: int = last_ids.get("runs", 0) + 1  # added to the source's numbers, which may start at 0
        self.chapter_shift: int = last_ids.get("chapters", 0)
        self.incomplete: set[str] = set()  # the tables of which rows were lost

    def was_done(self) -> bool:
        """Whether the target has the source's last run already, as it does after a kill before the source's removal."""
        ends = [row["end_wall_s"] for row in self._sound_rows("runs")][-1:]
        return bool(ends and self._target.execute("SELECT 1 FROM runs WHERE end_wall_s = ?", ends).fetchone())

    def run(self) -> None:
        """Copy in one transaction. Errors of the target are raised, and those of the source become doubts."""
        with transaction(self._target):
            containers = {
                row["id"]: container_id(self._target, row["subject"], row["owner"], row["cgroup"])
                for row in self._sound_rows("containers")
            }
            for table in (each for each in TABLES if each != "containers"):
                for row in self._sound_rows(table):
                    if table != "usage":
                        self._insert(table, row)
                    elif row["container"] in containers:
                        self._insert(table, row | {"container": containers[row["container"]]})
            if self.incomplete:
                self._account_for_losses()

    def _insert(self, table: str, row: dict[str, Any]) -> None:
        shifts = {"run": self.run_shift, "chapter": self.chapter_shift}
        shifts["id"] = self.run_shift if table == "runs" else self.chapter_shift
        values = [value + shifts[name] if name in shifts else value for name, value in row.items()]
        statement = f"INSERT OR IGNORE INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        self._target.execute(f"{statement} {UPDATE_POD}" if table == "pods" else statement, values)

    def _sound_rows(self, table: str) -> Iterator[dict[str, Any]]:
        """Yield the rows that have the right types, since SQLite keeps no checksums."""
        shape, (body, body_type) = tuple.__class_getitem__(_ROW_TYPES[table]), _BODIES.get(table, ("", None))
        names = columns_in(self._target, table)
        if table == "usage":
            names = [*USAGE_KEY, *(each.name for each in USAGE_COLUMNS)]
        for found in self._readable_rows(table):
            row = {name: found.get(name) for name in names}
            try:
                msgspec.convert(tuple(row.values()), shape)
                if (encoded := row.get(body)) is not None:
                    msgspec.json.decode(encoded, type=body_type)
            except (msgspec.DecodeError, ValueError):
                self.incomplete.add(table)
            else:
                yield row

    def _readable_rows(self, table: str) -> Iterator[dict[str, Any]]:
        """Yield the rows from the table's start and, if damage stops that, then those from its end."""
        for direction in ("ASC", "DESC"):
            order = ", ".join(f"{key} {direction}" for key in _KEYS.get(table, ("rowid",)))
            with suppress(sqlite3.Error, ValueError):
                rows = self._source.execute(f"SELECT * FROM {table} ORDER BY {order}")
                names = [each[0] for each in rows.description]
                yield from (dict(zip(names, row, strict=True)) for row in rows)
                return
            self.incomplete.add(table)

    def _account_for_losses(self) -> None:
        """Delete the rows whose parent was lost, which the next one with its ID would inherit, and note a doubt."""
        db = self._target
        db.execute(
            """INSERT OR IGNORE INTO runs SELECT run, min(start_wall_s), max(end_wall_s), ? FROM usage
            WHERE step_s = ? AND run > ? GROUP BY run""",
            (STARTED, STEPS_S[-1], self.run_shift),
        )
        for table in ("doubts", "pods", "findings", "marks", "pins", "usage", "chapters"):
            db.execute(f"DELETE FROM {table} WHERE run NOT IN (SELECT id FROM runs)")
        db.execute("DELETE FROM chunks WHERE chapter NOT IN (SELECT id FROM chapters)")
        if lost := sorted({_LOST_WITH[table] for table in self.incomplete & _LOST_WITH.keys()}):
            db.execute(
                "INSERT OR REPLACE INTO doubts SELECT id, start_wall_s, end_wall_s, ?, '' FROM runs WHERE id > ?",
                (f"the history's file was damaged, so {' and '.join(lost)} may be missing", self.run_shift),
            )
