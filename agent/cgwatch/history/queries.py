"""Answers a PastQuery from the store, in pieces of bounded size. `history.past.joined` puts them together."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from cgwatch.history.batch import EXPIRED, NOT_WRITTEN, STARTED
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
from cgwatch.topics.catalog import COUNTERS

_PAGE = 50
_USAGE_PAGE = 500
_SLACK_S = 2.0
_USAGE = ", ".join(
    name if scale == 1 else f"CASE {name} WHEN 'max' THEN 'max' ELSE {name} / {float(scale)} END"
    for name, scale, _ in USAGE_COLUMNS
)
_FILTER_BYTES = 65536
_decode_pod = msgspec.json.Decoder(Pod).decode
_decode_mark = msgspec.json.Decoder(Mark).decode


class HistoryReading:
    """One answer. `live_run` is the run that is being written, and `report` the agent's latest."""

    def __init__(self, db: sqlite3.Connection, query: PastQuery, live_run: int | None, report: Report) -> None:
        now_wall_s, self._report = report.wall_s, report
        self._db = db
        self._query = query
        self._live_run = live_run
        self._until_wall_s = now_wall_s if query.until_wall_s is None else min(now_wall_s, query.until_wall_s)
        # After a step back, what was written before it seems to lie ahead. It still belongs in a span up to now.
        until = math.inf if query.until_wall_s is None else query.until_wall_s
        self._values: dict[str, object] = {"since": query.since_wall_s, "until": until}
        self._owners: set[str] | None = None  # those that the query is about; None for all
        self._ends_wall_s: dict[int, float] = {}  # by run

    def pieces(self) -> Iterator[Past]:
        """Yield the answer's pieces. No cursor is open between two, so the store may be written meanwhile.

        Raises sqlite3.Error, or msgspec.DecodeError on a garbled row.
        """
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
            counters=tuple(each.name for each in COUNTERS),
            notes=self._clock_steps(runs),
        )
        query = self._query
        if query.namespace or query.kind or query.selector:
            self._owners = {"", query.name}
        names = {""}
        for pods in self._pods():
            if self._owners:
                names.update(f"{each.pod.namespace}/{each.pod.name}" for each in pods)
                self._owners.update(each.pod.uid for each in pods)
            yield replace(empty, pods=pods)
        yield replace(empty, gaps=[each for each in self._gaps(runs) if not self._owners or each.about in names])
        yield from (replace(empty, findings=findings) for findings in self._findings())
        for rows in self._owned_pages("marks", "body", "wall_s BETWEEN :since AND :until"):
            yield replace(empty, marks=[_decode_mark(body) for (body,) in rows])
        yield from (replace(empty, chapters=chapters) for chapters in self._chapters())
        if step_s:
            yield from (replace(empty, containers=containers) for containers in self._usage(step_s))

    def _pages(self, table: str, columns: str, condition: str, **more: object) -> Iterator[list[Any]]:
        query = f"SELECT rowid, {columns} FROM {table} WHERE rowid > :after AND {condition} ORDER BY 1 LIMIT {_PAGE}"
        after = 0
        while rows := self._db.execute(query, self._values | more | {"after": after}).fetchall():
            after = rows[-1][0]
            yield [row[1:] for row in rows]

    def _owned_pages(self, table: str, columns: str, condition: str) -> Iterator[list[Any]]:
        """Yield the pages of those rows that belong to the query's pods or to the node."""
        for rows in self._pages(table, f"owner, {columns}", condition):
            if owned := [row[1:] for row in rows if self._owners is None or row[0] in self._owners]:
                yield owned

    def _gaps(self, runs: list[tuple[int, float, float, str]]) -> list[Gap]:
        gaps, known_wall_s, until_wall_s = [], self._query.since_wall_s, self._until_wall_s
        for index, (_, start_wall_s, end_wall_s, _) in enumerate(sorted(runs, key=lambda each: each[1])):
            if known_wall_s < (gap_end_wall_s := min(start_wall_s, until_wall_s)):
                why = _cause_of_gap(known_wall_s, gap_end_wall_s, runs) if index else EXPIRED
                gaps.append(Gap(known_wall_s, gap_end_wall_s, why))
            known_wall_s = max(known_wall_s, end_wall_s)
        if self._live_run is None or known_wall_s < until_wall_s - _SLACK_S:
            gaps.append(Gap(known_wall_s, until_wall_s, NOT_WRITTEN))
        for rows in self._pages("doubts", "start_wall_s, end_wall_s, why, about", "end_wall_s >= :since"):
            for start, end, why, about in rows:
                gaps.append(Gap(max(start, self._query.since_wall_s), min(end, until_wall_s), why, True, about or ""))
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
        query, last_run = self._query, max(self._ends_wall_s, default=0)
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
                PastPod(_decode_pod(body), first, gone or self._ends_wall_s.get(run, first), is_gone)
                for run, first, gone, body in rows
                for is_gone in [gone is not None or run < last_run]
            )
            yield [each for each in pods if query.holds(each.pod)]

    def _findings(self) -> Iterator[list[PastFinding]]:
        for rows in self._owned_pages(
            "findings",
            "run, body",
            """opened_wall_s <= :until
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
        columns = "id, run, start_wall_s, end_wall_s, pods"
        for rows in self._pages("chapters", columns, "end_wall_s >= :since AND start_wall_s <= :until"):
            chapters = (
                ChapterEntry(key, run, start, end, pods and msgspec.json.decode(pods, type=tuple[str, ...]))
                for key, run, start, end, pods in rows
            )
            yield [each for each in chapters if self._owners is None or each.holds_any(self._owners)]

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
        pages = self._owned_pages("containers", "id, subject, cgroup", "1")
        known = {key: (subject, cgroup) for rows in pages for key, subject, cgroup in rows}
        # SQLite would index a list of IDs again for each page. This filter costs nothing, and lets few others through.
        wanted = bytearray(_FILTER_BYTES)
        for key in known:
            wanted[key % _FILTER_BYTES] = 1
        values = self._values | {"step_s": step_s, "wanted": wanted}
        for run in self._ends_wall_s if known else ():
            after = {"run": run, "bucket": self._query.since_wall_s - step_s, "container": 1 << 62}
            while rows := self._db.execute(
                f"""SELECT bucket_wall_s, container, {_USAGE} FROM usage WHERE step_s = :step_s AND run = :run
                AND (bucket_wall_s, container) > (:bucket, :container) AND bucket_wall_s <= :until
                AND substr(:wanted, container % {_FILTER_BYTES} + 1, 1) = x'01'
                AND end_wall_s >= :since AND start_wall_s < :until
                ORDER BY bucket_wall_s, container LIMIT {_USAGE_PAGE}""",
                values | after,
            ).fetchall():
                after |= {"bucket": rows[-1][0], "container": rows[-1][1]}
                usage: defaultdict[int, list[Usage]] = defaultdict(list)
                for row in rows:
                    if row[1] in known:
                        usage[row[1]].append(msgspec.convert((*row[2:7], row[7:]), Usage))
                yield [
                    PastContainer(msgspec.json.decode(known[key][0], type=Subject), known[key][1], each)
                    for key, each in usage.items()
                ]


def _cause_of_gap(start_wall_s: float, end_wall_s: float, runs: list[tuple[int, float, float, str]]) -> str:
    """Return the cause of the first break between two runs that spans this time.

    After a step back, the run that follows a gap on the clock need not be the one that ended it.
    """
    middle_wall_s = (start_wall_s + end_wall_s) / 2
    return next((after[3] for before, after in pairwise(runs) if before[2] <= middle_wall_s <= after[1]), STARTED)
