"""The table of `cgwatch top`."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, structs

from cgwatch.api.check import CheckDocument, covering
from cgwatch.api.common import DOCUMENT_VERSION
from cgwatch.model.diagnosis import MINOR_SHARE, Diagnosis
from cgwatch.model.finding import Severity, Subject
from cgwatch.model.pod import Resources
from cgwatch.model.report import Report, Row
from cgwatch.model.text import counted, format_bytes, format_cores, format_share
from cgwatch.output.reach import reach_line
from cgwatch.output.terminal import SEVERITY_STYLES, json_number, open_console, print_json, table, text

if TYPE_CHECKING:
    from rich.table import Table
    from rich.text import Text

_HISTORY_LENGTH = 12
_BARS = "_▁▂▃▄▅▆▇█"
_PLAIN_BARS = "_12345678"  # the same eighths
_LEAST_NAME_WIDTH = 28
_NUMBERS = ("CPU", "REQUEST", "LIMIT", "PERIODS", "MEMORY", "MEM-REQ", "MEM-LIMIT", "RESTARTS", "KILLS")
_SHED_FIRST = ("MEM-REQ", "PERIODS", "MEM-LIMIT", "RESTARTS", "REQUEST", "HISTORY", "KILLS", "MEMORY")
_SORTED_COLUMNS = {"periods": "PERIODS", "memory": "MEMORY"}


class TopRow(Struct, frozen=True):
    """None is unknown; a limit is infinite where there is none."""

    subject: Subject
    node: str | None
    stall_share: float | None  # this, the cause and the severity are those of its worst resource
    throttled_periods_ratio: float | None
    use_cores: float | None
    limit_cores: float | None
    working_set_bytes: int | None
    memory_limit_bytes: float | None
    cause: str | None
    severity: Severity | None  # of the open finding
    muted: bool
    stall_history: tuple[float, ...]  # one for each frame, oldest first
    resource: str
    stall_shares: dict[str, float | None]  # by resource
    oom_kills: int | None
    restarts: int | None
    request_cores: float | None  # None where there is none
    memory_request_bytes: int | None
    is_stopped: bool = False  # it was killed, or is refused tasks: worse than any stall

    @property
    def lost_share(self) -> float:
        """The stall by its worst resource, and by each other that is more than noise."""
        others = (share or 0.0 for name, share in self.stall_shares.items() if name != self.resource)
        return min(1.0, (self.stall_share or 0.0) + sum(share for share in others if share >= MINOR_SHARE))


def _most_first(value: float | None) -> float:
    return math.inf if value is None else -value


SORTS: dict[str, Callable[[TopRow], tuple[float, ...]]] = {
    "stall": lambda row: (
        not row.is_stopped,
        row.stall_share is None,
        -round(row.lost_share, 3),
        _most_first(row.use_cores),
    ),
    "cpu": lambda row: (_most_first(row.use_cores),),
    "periods": lambda row: (_most_first(row.throttled_periods_ratio),),
    "memory": lambda row: (_most_first(row.working_set_bytes),),
    "name": lambda row: (),
}


class NodeTop(NamedTuple):
    rows: list[TopRow]
    document: CheckDocument


class Board:
    """One node's rows. Add every report, so that each row has its history."""

    def __init__(self) -> None:
        self._histories: dict[str, deque[float]] = {}  # by cgroup

    def add(self, report: Report) -> None:
        histories = {}
        for row in report.containers:
            histories[row.cgroup] = history = self._histories.get(row.cgroup) or deque(maxlen=_HISTORY_LENGTH)
            shares = [each.latest_stall_share for each in report.diagnoses.get(row.subject, ())]
            if known := [share for share in shares if share is not None]:
                history.append(round(min(1.0, sum(known)), 3))
        self._histories = histories

    def rows(self, report: Report) -> list[TopRow]:
        rows = ((row, report.diagnoses.get(row.subject)) for row in report.containers)
        running = {row.subject for row in report.containers}
        return [self._row(row, diagnoses, report.host.name) for row, diagnoses in rows if diagnoses] + [
            _killed_row(diagnoses[0], report.host.name)
            for subject, diagnoses in report.diagnoses.items()
            if subject not in running and _is_stopped(diagnoses[0])
        ]

    def _row(self, row: Row, diagnoses: Sequence[Diagnosis], node: str | None) -> TopRow:
        worst, declared = diagnoses[0], (row.spec.status or row.spec.spec) if row.spec else Resources()
        figures = {key: value for each in diagnoses for key, value in each.evidence.items() if isinstance(value, float)}
        return TopRow(
            subject=structs.replace(row.subject, cgroup=row.cgroup),
            node=node,
            stall_share=worst.stall_share,
            throttled_periods_ratio=figures.get("throttled_periods_ratio"),
            use_cores=figures.get("use_cores"),
            limit_cores=row.cpu_limit_cores,
            working_set_bytes=row.sample.working_set_bytes,
            memory_limit_bytes=row.memory_limit_bytes,
            cause=worst.label,
            severity=worst.finding.severity if worst.finding else None,
            muted=worst.muted,
            stall_history=tuple(self._histories.get(row.cgroup, ())),
            resource=worst.resource,
            stall_shares={each.resource: each.stall_share and round(each.stall_share, 4) for each in diagnoses},
            oom_kills=row.oom_kills,
            restarts=row.spec.restart_count if row.spec else None,
            request_cores=declared.cpu_request_millicores and declared.cpu_request_millicores / 1000,
            memory_request_bytes=declared.memory_request_bytes,
            is_stopped=_is_stopped(worst),
        )


def _is_stopped(diagnosis: Diagnosis) -> bool:
    return diagnosis.stops_work and diagnosis.severity != "info" and not diagnosis.muted


def _killed_row(diagnosis: Diagnosis, node: str | None) -> TopRow:
    """For a container that has not run again since its OOM kill."""
    kills, limit_bytes = diagnosis.evidence.get("kills"), diagnosis.evidence.get("limit_bytes")
    return TopRow(
        subject=diagnosis.subject,
        node=node,
        stall_share=None,
        throttled_periods_ratio=None,
        use_cores=None,
        limit_cores=None,
        working_set_bytes=None,
        memory_limit_bytes=limit_bytes if isinstance(limit_bytes, int) else None,
        cause=diagnosis.label,
        severity=diagnosis.severity,
        muted=False,
        stall_history=(),
        resource=diagnosis.resource,
        stall_shares={},
        oom_kills=kills if isinstance(kills, int) else None,
        restarts=None,
        request_cores=None,
        memory_request_bytes=None,
        is_stopped=True,
    )


def headline(rows: Sequence[TopRow]) -> str:
    """It counts the rows that show a stall, whether or not that is a finding yet."""
    stalled = sum(row.lost_share >= MINOR_SHARE for row in rows)
    alarms = sum(row.severity in ("warning", "critical") and not row.muted for row in rows)
    return f"{counted(len(rows), 'container')}, {stalled} stalled, {alarms} with a warning"


def sort_rows(rows: Iterable[TopRow], sort: str = "stall", reverse: bool = False) -> list[TopRow]:
    return sorted(rows, key=lambda row: (*SORTS[sort](row), str(row.subject)), reverse=reverse)


def print_top(nodes: Sequence[NodeTop], output: str = "table", sort: str = "stall") -> None:
    ordered, documents = (
        sort_rows((row for node in nodes for row in node.rows), sort),
        [node.document for node in nodes],
    )
    if output == "json":
        containers = [_document(row) for row in ordered]
        print_json({"version": DOCUMENT_VERSION, "containers": containers, **structs.asdict(covering(documents))})
    elif ordered:
        console = open_console()
        console.print(top_table(ordered, console.width, not console.is_terminal or console.options.ascii_only, sort))
        open_console(stderr=True).print(text(f"{headline(ordered)}. {reach_line(documents)}", "dim"))
    else:
        print("No running containers were found.")


def top_table(rows: Sequence[TopRow], width: int, plain: bool, sort: str = "stall") -> "Table":
    """One line a row: a narrow terminal loses the lesser columns but the sorted one, then the start of long names."""
    cells = [_cells(row, _PLAIN_BARS if plain else _BARS) for row in rows]
    headings = ["CONTAINER", "STALL", "HISTORY", "CAUSE", *_NUMBERS]
    if len({row.node for row in rows}) > 1:
        headings.append("NODE")
    widths = {heading: max([len(heading), *(each[heading].cell_len for each in cells)]) for heading in headings}

    def room_for_names() -> int:
        return width - sum(widths[heading] + 2 for heading in headings[1:])

    for heading in _SHED_FIRST:
        if heading != _SORTED_COLUMNS.get(sort) and room_for_names() < min(widths["CONTAINER"], _LEAST_NAME_WIDTH):
            headings.remove(heading)
    room = max(len("CONTAINER"), room_for_names())
    for each in cells:
        if len(name := each["CONTAINER"].plain) > room:
            each["CONTAINER"] = text(".." + name[2 - room :])
    return table(headings, ([each[heading] for heading in headings] for each in cells), right=("STALL", *_NUMBERS))


def _cells(row: TopRow, bars: str) -> dict[str, "Text"]:
    style = SEVERITY_STYLES[row.severity] if row.severity and not row.muted else ""
    history = "".join(bars[math.ceil(share * 8) if share >= MINOR_SHARE else 0] for share in row.stall_history)
    ratio, memory_limit = row.throttled_periods_ratio, row.memory_limit_bytes
    return {
        "CONTAINER": text(str(row.subject)),
        "STALL": text("?" if row.stall_share is None else format_share(row.lost_share), style),
        "HISTORY": text(history or "-", style),
        "CAUSE": text(
            (row.cause or (row.resource if row.lost_share >= MINOR_SHARE else "-")) + ("(muted)" if row.muted else ""),
            style,
        ),
        "CPU": text("?" if row.use_cores is None else format_cores(row.use_cores)),
        "LIMIT": text(_limit(row.limit_cores, format_cores)),
        "PERIODS": text("-" if ratio is None else format_share(ratio)),
        "MEMORY": text("?" if row.working_set_bytes is None else format_bytes(row.working_set_bytes)),
        "MEM-LIMIT": text(_limit(memory_limit, lambda size_bytes: format_bytes(int(size_bytes)))),
        "REQUEST": text(format_cores(row.request_cores) if row.request_cores else "-"),
        "MEM-REQ": text(format_bytes(row.memory_request_bytes) if row.memory_request_bytes else "-"),
        "RESTARTS": text("-" if row.restarts is None else str(row.restarts)),
        "KILLS": text("?" if row.oom_kills is None else str(row.oom_kills)),
        "NODE": text(row.node or "?"),
    }


def _limit(value: float | None, formatted: Callable[[float], str]) -> str:
    return "?" if value is None else "none" if math.isinf(value) else formatted(value)


def _document(row: TopRow) -> dict[str, object]:
    fields = structs.asdict(row)
    return structs.asdict(fields.pop("subject")) | {key: json_number(value) for key, value in fields.items()}
