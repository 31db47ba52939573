"""Answers a PastQuery from the store, in pieces of bounded size. `history.past.joined` puts them together."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from cgwatch.history.batch import EXPIRED, NOT_WRITTEN
from cgwatch.history.schema import USAGE_COLUMNS
from cgwatch.model.doubt import COVERAGE
from cgwatch.model.finding import Subject
from cgwatch.model.past import (
    STEPS_S,
    ChapterEntry,
    Gap,
    Mark,
    Past,
    PastContainer,
    PastFinding,
    PastPod,
    PastQuery,
    Usage,
)
from cgwatch.model.pod import Pod
from cgwatch.model.report import Report
from cgwatch.model.text import format_duration, format_time

_PAGE = 50
_USAGE_PAGE = 500
_SLACK_S = 2.0
_USAGE = ", ".join(f"{name} / {float(scale)}" if scale else name for name, scale, _ in USAGE_COLUMNS)
_OWNED = "(:owners ISNULL OR owner IN (SELECT value FROM json_each(:owners)))"


class Reading:
    """One answer. `live_run` is the run that is being written, and `report` the agent's latest."""

    def __init__(self, db: sqlite3.Connection, query: PastQuery, live_run: int | None, report: Report) -> None:
        now_wall_s, self._report = report.wall_s, report
        self._db = db
        self._query = query
        self._live_run = live_run
        self._until_wall_s = now_wall_s if query.until_wall_s is None else min(now_wall_s, query.until_wall_s)
        # After a step back, what was written before it seems to lie ahead. It still belongs in a span up to now.
        until = math.inf if query.until_wall_s is None else query.until_wall_s
        self._values: dict[str, object] = {"since": query.since_wall_s, "until": until, "owners": None}
        self._ends_wall_s: dict[int, float] = {}  # by run

    def pieces(self) -> Iterator[Past]:
        """Raises sqlite3.Error, or msgspec.DecodeError on a garbled row. No cursor is open between two pieces."""
        runs = self._db.execute("SELECT * FROM runs ORDER BY id").fetchall()
        self._ends_wall_s = {run: end_wall_s for run, _, end_wall_s, _ in runs}
        report = self._report
        empty = Past(node=report.host.name, since_wall_s=self._query.since_wall_s, until_wall_s=self._until_wall_s)
        step_s = self._step_s()
        skipped = tuple(each for each in report.skipped if not each.failed and each.check != COVERAGE)
        yield replace(
            empty,
            host=report.host,
            reasons=tuple(sorted(report.reasons)),
            skipped=skipped,
            step_s=step_s,
            gaps=self._gaps(runs),
            notes=self._clock_steps(runs),
        )
        owners = [""]
        for pods in self._pods():
            owners += [each.pod.uid for each in pods]
            yield replace(empty, pods=pods)
        query = self._query
        if query.namespace or query.kind or query.selector:
            self._values["owners"] = msgspec.json.encode([*owners, query.name]).decode()
        yield from (replace(empty, findings=findings) for findings in self._findings())
        for rows in self._pages("marks", "body", f"wall_s BETWEEN :since AND :until AND {_OWNED}"):
            yield replace(empty, marks=[msgspec.json.decode(body, type=Mark) for (body,) in rows])
        yield from (replace(empty, chapters=chapters) for chapters in self._chapters())
        if step_s:
            yield from (replace(empty, containers=containers) for containers in self._usage(step_s))

    def _pages(self, table: str, columns: str, condition: str, **more: object) -> Iterator[list[Any]]:
        query = f"SELECT rowid, {columns} FROM {table} WHERE rowid > :after AND {condition} ORDER BY 1 LIMIT {_PAGE}"
        after = 0
        while rows := self._db.execute(query, self._values | more | {"after": after}).fetchall():
            after = rows[-1][0]
            yield [row[1:] for row in rows]

    def _gaps(self, runs: list[tuple[int, float, float, str]]) -> list[Gap]:
        gaps, known_wall_s, until_wall_s = [], self._query.since_wall_s, self._until_wall_s
        for run, start_wall_s, end_wall_s, why in sorted(runs, key=lambda each: each[1]):
            gaps.append(Gap(known_wall_s, min(start_wall_s, until_wall_s), EXPIRED if run == runs[0][0] else why))
            known_wall_s = max(known_wall_s, end_wall_s)
        if self._live_run is None or known_wall_s < until_wall_s - _SLACK_S:
            gaps.append(Gap(known_wall_s, until_wall_s, NOT_WRITTEN))
        for rows in self._pages("doubts", "start_wall_s, end_wall_s, why", "end_wall_s >= :since"):
            since_wall_s = self._query.since_wall_s
            gaps += [Gap(max(start, since_wall_s), min(end, until_wall_s), why, True) for start, end, why in rows]
        lasting = (each for each in gaps if each.end_wall_s - each.start_wall_s > _SLACK_S)
        return sorted(lasting, key=lambda each: each.start_wall_s)

    def _clock_steps(self, runs: list[tuple[int, float, float, str]]) -> list[str]:
        """A step forward shows as a gap. One back leaves two stretches with the same times."""
        return [
            f"at {format_time(before[2])} the node's clock went back by {format_duration(before[2] - after[1])},"
            " so the times around then occur twice"
            for before, after in pairwise(runs)
            if after[1] < before[2] - _SLACK_S
            if before[2] >= self._query.since_wall_s and after[1] <= self._until_wall_s
        ]

    def _pods(self) -> Iterator[list[PastPod]]:
        query = self._query
        for rows in self._pages(
            "pods",
            "run, first_wall_s, gone_wall_s, body",
            """first_wall_s <= :until AND (:namespace ISNULL OR namespace = :namespace)
            AND coalesce(gone_wall_s, (SELECT end_wall_s FROM runs WHERE id = run)) >= :since
            AND (:kind ISNULL OR :kind = 'Job' OR :name IN (name, workload))""",
            namespace=query.namespace,
            kind=query.kind,
            name=query.name,
        ):
            pods = (
                PastPod(msgspec.json.decode(body, type=Pod), first, gone or self._ends_wall_s.get(run, first), is_gone)
                for run, first, gone, body in rows
                for is_gone in [gone is not None or run < max(self._ends_wall_s)]
            )
            yield [each for each in pods if query.holds(each.pod)]

    def _findings(self) -> Iterator[list[PastFinding]]:
        for rows in self._pages(
            "findings",
            "run, body",
            f"""opened_wall_s <= :until AND {_OWNED}
            AND coalesce(ended_wall_s, (SELECT end_wall_s FROM runs WHERE id = run)) >= :since""",
        ):
            findings = ((run, msgspec.json.decode(body, type=PastFinding)) for run, body in rows)
            yield [
                replace(each, ended_wall_s=self._ends_wall_s.get(run), is_cut_off=True)
                if each.ended_wall_s is None and run != self._live_run
                else each
                for run, each in findings
            ]

    def _chapters(self) -> Iterator[list[ChapterEntry]]:
        for rows in self._pages(
            "chapters",
            "id, run, start_wall_s, end_wall_s, pods",
            """end_wall_s >= :since AND start_wall_s <= :until AND (pods ISNULL OR :owners ISNULL OR EXISTS (
                SELECT 1 FROM json_each(CAST(pods AS TEXT)) WHERE value IN (SELECT value FROM json_each(:owners))))""",
        ):
            yield [
                ChapterEntry(key, run, start, end, pods and msgspec.json.decode(pods, type=tuple[str, ...]))
                for key, run, start, end, pods in rows
            ]

    def _step_s(self) -> int | None:
        """The coarsest step that is fine enough, or else the finest that goes back as far as the span does."""
        if (wanted_s := self._query.step_s) is None:
            return None
        first = self._db.execute(
            "SELECT id, max(start_wall_s, :since) FROM runs WHERE end_wall_s >= :since ORDER BY id LIMIT 1",
            self._values,
        ).fetchone()
        for step_s, coarser_s in pairwise(STEPS_S):
            fine, coarse = (self._first_usage(each) for each in (step_s, coarser_s))
            if wanted_s < coarser_s and (not first or not coarse or (fine and fine <= max(first, coarse))):
                return step_s
        return STEPS_S[-1]

    def _first_usage(self, step_s: int) -> tuple[int, float] | None:
        first: tuple[int, float] | None = self._db.execute(
            "SELECT run, start_wall_s - ? FROM usage WHERE step_s = ? ORDER BY run, bucket_wall_s LIMIT 1",
            (STEPS_S[0] if step_s == STEPS_S[0] else 0, step_s),
        ).fetchone()
        return first

    def _usage(self, step_s: int) -> Iterator[list[PastContainer]]:
        pages = self._pages("containers", "id, subject, cgroup", _OWNED)
        known = {key: (subject, cgroup) for rows in pages for key, subject, cgroup in rows}
        values = self._values | {"step_s": step_s, "ids": msgspec.json.encode(list(known)).decode()}
        for run in self._ends_wall_s if known else ():
            after = {"run": run, "bucket": self._query.since_wall_s - step_s, "container": 1 << 62}
            while rows := self._db.execute(
                f"""SELECT bucket_wall_s, container, {_USAGE} FROM usage WHERE step_s = :step_s AND run = :run
                AND (bucket_wall_s, container) > (:bucket, :container) AND bucket_wall_s <= :until
                AND +container IN (SELECT value FROM json_each(:ids)) AND end_wall_s >= :since AND start_wall_s < :until
                ORDER BY bucket_wall_s, container LIMIT {_USAGE_PAGE}""",
                values | after,
            ).fetchall():
                after |= {"bucket": rows[-1][0], "container": rows[-1][1]}
                usage: defaultdict[int, list[Usage]] = defaultdict(list)
                for row in rows:
                    usage[row[1]].append(msgspec.convert(row[2:], Usage))
                yield [
                    PastContainer(msgspec.json.decode(known[key][0], type=Subject), known[key][1], each)
                    for key, each in usage.items()
                ]
