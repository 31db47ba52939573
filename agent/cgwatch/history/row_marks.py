"""The marks that a run of reports implies, for a live look or a recording. An agent's history keeps its own."""

import math
from collections.abc import Iterator
from datetime import datetime

from cgwatch.model.field import FIELDS
from cgwatch.model.finding import Subject
from cgwatch.model.past import Mark
from cgwatch.model.report import Report, Row
from cgwatch.model.sample import UNLIMITED
from cgwatch.model.verification import name_of, show_amount
from cgwatch.rules.expected import amount


class RowMarks:
    def __init__(self) -> None:
        self._start_wall_s = math.inf
        self._rows: dict[Subject, Row] = {}  # the latest of each container, also while it waits for a restart
        self._pods: set[Subject] | None = None
        self._kills: dict[Subject, tuple[object, object]] = {}  # their count and the time of the last

    def of(self, report: Report) -> Iterator[Mark]:
        """What happened since the report before."""
        self._start_wall_s = min(self._start_wall_s, report.wall_s)
        pods = {row.subject for row in report.pods if row.subject.pod}
        if self._pods is not None:
            yield from (Mark(report.wall_s, "created", each, "created") for each in sorted(pods - self._pods, key=str))
            yield from (Mark(report.wall_s, "deleted", each, "deleted") for each in sorted(self._pods - pods, key=str))
        self._pods = pods
        for row in report.containers:
            before, self._rows[row.subject] = self._rows.get(row.subject), row
            if before is not None and before is not row:
                yield from _changes(before, row, report.wall_s)
        yield from self._new_kills(report)
        yield from (Mark(report.wall_s, "receipt", each.subject, each.message) for each in report.receipts)

    def _new_kills(self, report: Report) -> Iterator[Mark]:
        """From the findings, since a container that dies as it starts never has a row."""
        for finding in report.findings:
            if finding.reason != "OOMKilled" or not (when := finding.evidence.get("last_kill")):
                continue
            count, known = finding.evidence.get("kills"), self._kills.get(finding.subject)
            self._kills[finding.subject] = count, when
            wall_s = datetime.fromisoformat(str(when)).timestamp()
            if known != (count, when) and wall_s >= math.floor(self._start_wall_s):
                yield Mark(wall_s, "oom-kill", finding.subject, "OOM-killed")


def _changes(before: Row, after: Row, wall_s: float) -> Iterator[Mark]:
    if not (before.spec and after.spec):
        return
    ended = after.spec.termination
    if ended and ended != before.spec.termination and ended.reason not in ("OOMKilled", "Completed"):
        yield Mark(ended.finished_wall_s or wall_s, "exit", after.subject, f"exited with status {ended.exit_code}")
    amounts = ((field, amount(before.spec.spec, field), amount(after.spec.spec, field)) for field in FIELDS)
    changes = [
        f"{name_of(field)} {show_amount(field, old or UNLIMITED)} -> {show_amount(field, new or UNLIMITED)}"
        for field, old, new in amounts
        if old != new
    ]
    if changes:
        yield Mark(wall_s, "resize", after.subject, ", ".join(changes))
