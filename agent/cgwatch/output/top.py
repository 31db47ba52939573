"""The table of `cgwatch top`."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from cgwatch.api.check import CheckDocument
from cgwatch.api.top import TopRow
from cgwatch.model.diagnosis import MINOR_SHARE
from cgwatch.model.finding import is_alarm
from cgwatch.model.text import counted, format_bytes, format_cores, format_share
from cgwatch.output.reach import reach_line
from cgwatch.output.terminal import SEVERITY_STYLES, TextTable, open_console, text

if TYPE_CHECKING:
    from rich.text import Text

_BARS = "_▁▂▃▄▅▆▇█"
_PLAIN_BARS = "_12345678"  # the same eighths
_LEAST_NAME_WIDTH = 28
_MOST_PAST_ROWS = 250
_SCREEN_ROWS = 20
_NUMBERS = ("CPU", "REQUEST", "LIMIT", "PERIODS", "MEMORY", "MEM-REQ", "MEM-LIMIT", "RESTARTS", "KILLS")
_SHED_FIRST = ("MEM-REQ", "PERIODS", "MEM-LIMIT", "RESTARTS", "REQUEST", "HISTORY", "KILLS", "MEMORY")
_SORTED_COLUMNS = {"periods": "PERIODS", "memory": "MEMORY"}


def _most_first(value: float | None) -> float:
    return math.inf if value is None else -value


SORTS: dict[str, Callable[[TopRow], tuple[float, ...]]] = {
    "stall": lambda row: (
        not row.is_stopped,
        not row.is_measured,
        -round(row.lost_share, 3),
        _most_first(row.use_cores),
    ),
    "cpu": lambda row: (_most_first(row.use_cores),),
    "periods": lambda row: (_most_first(row.throttled_periods_ratio),),
    "memory": lambda row: (_most_first(row.working_set_bytes),),
    "name": lambda row: (),
}


def headline(rows: Sequence[TopRow]) -> str:
    """Count the rows, those that show a stall (a finding or not), and those with a warning."""
    stalled = sum(row.lost_share >= MINOR_SHARE for row in rows)
    alarms = sum(map(is_alarm, rows))
    return f"{counted(len(rows), 'container')}, {stalled} stalled, {alarms} with a warning"


def sort_rows(rows: Iterable[TopRow], sort: str = "stall", reverse: bool = False) -> list[TopRow]:
    return sorted(rows, key=lambda row: (*SORTS[sort](row), str(row)), reverse=reverse)


def worst_by_workload(ordered: Sequence[TopRow], sort: str) -> list[TopRow]:
    """Return one screen of rows: the worst replica of each workload's container, for the worst workloads.

    By stall or name, a warning or a kill counts as worst, since the mean over a long span hides a short incident.
    """
    if sort in ("stall", "name"):
        ordered = sorted(ordered, key=lambda row: (not is_alarm(row), not row.oom_kills, SORTS["stall"](row)))
    worst: dict[object, TopRow] = {}
    for row in ordered:
        worst.setdefault((row.namespace, row.workload or row.pod or row.cgroup, row.container), row)
    return sort_rows(list(worst.values())[:_SCREEN_ROWS], sort)


def print_top(ordered: Sequence[TopRow], documents: Sequence[CheckDocument], sort: str, is_past: bool) -> None:
    if ordered:
        console = open_console()
        shown = worst_by_workload(ordered, sort) if is_past and len(ordered) > _MOST_PAST_ROWS else ordered
        console.print(top_table(shown, console.width, not console.is_terminal or console.options.ascii_only, sort))
        rest = "" if shown is ordered else "; these are the worst, by workload, and -o json has all"
        open_console(stderr=True).print(text(f"{headline(ordered)}{rest}. {reach_line(documents)}", "dim"))
    else:
        print("No running containers were found.")


def top_table(rows: Sequence[TopRow], width: int, plain: bool, sort: str = "stall") -> TextTable:
    """Return a table with one line for each row.

    To fit `width` it drops minor columns, never the sorted one, and then shortens names.
    """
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
    return TextTable(headings, ([each[heading] for heading in headings] for each in cells), right=("STALL", *_NUMBERS))


def _cells(row: TopRow, bars: str) -> dict[str, "Text"]:
    style = SEVERITY_STYLES[row.severity] if row.severity and not row.muted else ""
    history = "".join(bars[math.ceil(share * 8) if share >= MINOR_SHARE else 0] for share in row.stall_history)
    return {
        "CONTAINER": text(str(row)),
        "STALL": text(format_share(row.lost_share) if row.is_measured else "?", style),
        "HISTORY": text(history or "-", style),
        "CAUSE": text(
            (row.cause or (row.resource if row.lost_share >= MINOR_SHARE else "-")) + ("(muted)" if row.muted else ""),
            style,
        ),
        "CPU": text(format_cores(row.use_cores, "?")),
        "LIMIT": text("none" if row.limit_cores == math.inf else format_cores(row.limit_cores, "?")),
        "PERIODS": text(format_share(row.throttled_periods_ratio, "-")),
        "MEMORY": text(format_bytes(row.working_set_bytes, "?")),
        "MEM-LIMIT": text("none" if row.memory_limit_bytes == math.inf else format_bytes(row.memory_limit_bytes, "?")),
        "REQUEST": text(format_cores(row.request_cores or None, "-")),
        "MEM-REQ": text(format_bytes(row.memory_request_bytes or None, "-")),
        "RESTARTS": text("-" if row.restarts is None else str(row.restarts)),
        "KILLS": text("?" if row.oom_kills is None else str(row.oom_kills)),
        "NODE": text(row.node or "?"),
    }
