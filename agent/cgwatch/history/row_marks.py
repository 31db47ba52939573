"""The marks that two reports in a row imply, for a live look or a recording. An agent's history keeps its own."""

import math
from collections.abc import Iterator

from cgwatch.model.finding import Subject
from cgwatch.model.past import Mark
from cgwatch.model.report import Report, Row
from cgwatch.model.text import counted, format_bytes, format_cores


class RowMarks:
    def __init__(self) -> None:
        self._rows: dict[Subject, Row] = {}  # the latest of each container, also while it waits for a restart
        self._pods: set[Subject] | None = None

    def of(self, report: Report) -> Iterator[Mark]:
        """What happened since the report before."""
        pods = {row.subject for row in report.pods if row.subject.pod}
        if self._pods is not None:
            yield from (Mark(report.wall_s, "created", each, "created") for each in sorted(pods - self._pods, key=str))
            yield from (Mark(report.wall_s, "deleted", each, "deleted") for each in sorted(self._pods - pods, key=str))
        self._pods = pods
        for row in report.containers:
            before, self._rows[row.subject] = self._rows.get(row.subject), row
            if before is not None and before is not row:
                yield from (Mark(report.wall_s, kind, row.subject, message) for kind, message in _changes(before, row))
        yield from (Mark(report.wall_s, "receipt", each.subject, each.message) for each in report.receipts)


def _changes(before: Row, after: Row) -> Iterator[tuple[str, str]]:
    kills = 0 if before.oom_kills is None or after.oom_kills is None else after.oom_kills - before.oom_kills
    if kills > 0:
        yield "oom-kill", "OOM-killed" + (f", {counted(kills, 'process')}" if kills > 1 else "")
    elif before.cgroup != after.cgroup:
        yield "exit", "restarted"
    limits = (
        ("CPU", before.cpu_limit_cores, after.cpu_limit_cores, format_cores),
        ("memory", before.memory_limit_bytes, after.memory_limit_bytes, _size),
    )
    for resource, old, new, spell in limits:
        # A new cgroup has no limits for a moment, until the runtime sets them.
        if None not in (old, new) and old != new and before.sample.cpu_usage_us and after.sample.cpu_usage_us:
            yield "resize", f"{resource} limit {spell(old)} -> {spell(new)}"


def _size(size_bytes: float | None) -> str:
    return "unlimited" if size_bytes == math.inf else format_bytes(None if size_bytes is None else round(size_bytes))
