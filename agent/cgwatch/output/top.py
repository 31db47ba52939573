"""The table of `cgwatch top`."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from cgwatch.model.finding import Severity, Subject
from cgwatch.model.text import format_bytes, format_cores
from cgwatch.model.view import ContainerView, NodeView
from cgwatch.output.document import DOCUMENT_VERSION
from cgwatch.output.terminal import SEVERITY_STYLES, json_number, open_console, print_json, table, text
from cgwatch.topics.cpu import diagnose, format_share
from cgwatch.topics.cpu.window import CpuMeter

if TYPE_CHECKING:
    from rich.table import Table
    from rich.text import Text

_HISTORY_LENGTH = 12
_BARS = "_▁▂▃▄▅▆▇█"
_PLAIN_BARS = "_12345678"  # the same eighths
_LEAST_NAME_WIDTH = 28
_SHED_FIRST = ("MEM-LIMIT", "PERIODS", "MEMORY", "HISTORY")


class TopRow(Struct, frozen=True):
    """None is unknown; a limit is infinite where there is none."""

    subject: Subject
    node: str | None
    stall_share: float | None
    throttled_periods_ratio: float | None
    use_cores: float | None
    limit_cores: float | None
    working_set_bytes: int | None
    memory_limit_bytes: float | None
    cause: str | None
    severity: Severity | None  # of its open finding on the CPU
    muted: bool
    stall_history: tuple[float, ...]  # one for each frame, oldest first


def _most_first(value: float | None) -> float:
    return math.inf if value is None else -value


SORTS: dict[str, Callable[[TopRow], tuple[float, ...]]] = {
    "stall": lambda row: (_most_first(row.stall_share and round(row.stall_share, 3)), _most_first(row.use_cores)),
    "cpu": lambda row: (_most_first(row.use_cores),),
    "periods": lambda row: (_most_first(row.throttled_periods_ratio),),
    "memory": lambda row: (_most_first(row.working_set_bytes),),
    "name": lambda row: (),
}


class Board:
    """One node's rows. Call `follow` after every frame, so that each row has its history."""

    def __init__(self) -> None:
        self._histories: dict[ContainerView, deque[float]] = {}

    def follow(self, node: NodeView) -> None:
        histories = {}
        for _, container in node.running():
            histories[container] = history = self._histories.get(container) or deque(maxlen=_HISTORY_LENGTH)
            if CpuMeter.of(container).stalled_s is not None and (
                latest := CpuMeter.of(container).window(node.previous_s, node.now_s)
            ):
                history.append(round(latest.stall_share, 3))
        self._histories = histories

    def rows(self, node: NodeView) -> list[TopRow]:
        rows = []
        for pod, container in node.running():
            assert container.track is not None
            diagnosis = diagnose(pod, container, node)
            window = diagnosis.window
            finding = node.open.get((diagnosis.reason, "cpu", container.subject)) if diagnosis.reason else None
            rows.append(
                TopRow(
                    subject=structs.replace(container.subject, cgroup=container.track.cgroup.path),
                    node=node.settings.node_name or node.host.name,
                    stall_share=diagnosis.stall_share,
                    throttled_periods_ratio=window.throttled_ratio if window else None,
                    use_cores=window.use_cores if window else None,
                    limit_cores=diagnosis.limit_cores,
                    working_set_bytes=container.track.sample.working_set_bytes,
                    memory_limit_bytes=container.track.memory_limit_bytes,
                    cause=diagnosis.label,
                    severity=finding.severity if finding else None,
                    muted=finding.muted if finding else False,
                    stall_history=tuple(self._histories.get(container, ())),
                )
            )
        return rows


def sort_rows(rows: Iterable[TopRow], sort: str = "stall", reverse: bool = False) -> list[TopRow]:
    return sorted(rows, key=lambda row: (*SORTS[sort](row), str(row.subject)), reverse=reverse)


def print_top(rows: Iterable[TopRow], output: str = "table", sort: str = "stall") -> None:
    """The rows may be those of several nodes."""
    ordered = sort_rows(rows, sort)
    if output == "json":
        print_json({"version": DOCUMENT_VERSION, "containers": [_document(row) for row in ordered]})
    elif ordered:
        console = open_console()
        console.print(top_table(ordered, console.width, plain=not console.is_terminal or console.options.ascii_only))
    else:
        print("No running containers were found.")


def top_table(rows: Sequence[TopRow], width: int, plain: bool) -> "Table":
    """One line a row: a narrow terminal loses the lesser columns, then the start of long names."""
    cells = [_cells(row, _PLAIN_BARS if plain else _BARS) for row in rows]
    headings = ["CONTAINER", "STALL", "HISTORY", "CAUSE", "CPU", "LIMIT", "PERIODS", "MEMORY", "MEM-LIMIT"]
    if len({row.node for row in rows}) > 1:
        headings.append("NODE")
    widths = {heading: max([len(heading), *(each[heading].cell_len for each in cells)]) for heading in headings}

    def room_for_names() -> int:
        return width - sum(widths[heading] + 2 for heading in headings[1:])

    for heading in _SHED_FIRST:
        if room_for_names() < min(widths["CONTAINER"], _LEAST_NAME_WIDTH):
            headings.remove(heading)
    room = max(len("CONTAINER"), room_for_names())
    for each in cells:
        if len(name := each["CONTAINER"].plain) > room:
            each["CONTAINER"] = text(".." + name[2 - room :])
    numbers = ("STALL", "CPU", "LIMIT", "PERIODS", "MEMORY", "MEM-LIMIT")
    return table(headings, ([each[heading] for heading in headings] for each in cells), right=numbers)


def _cells(row: TopRow, bars: str) -> dict[str, "Text"]:
    style = SEVERITY_STYLES[row.severity] if row.severity and not row.muted else ""
    history = "".join(bars[math.ceil(share * 8) if share >= 0.01 else 0] for share in row.stall_history)
    ratio, memory_limit = row.throttled_periods_ratio, row.memory_limit_bytes
    return {
        "CONTAINER": text(str(row.subject)),
        "STALL": text("?" if row.stall_share is None else format_share(row.stall_share), style),
        "HISTORY": text(history or "-", style),
        "CAUSE": text((row.cause or "-") + ("(muted)" if row.muted else ""), style),
        "CPU": text("?" if row.use_cores is None else format_cores(row.use_cores)),
        "LIMIT": text(_limit(row.limit_cores, format_cores)),
        "PERIODS": text("-" if ratio is None else format_share(ratio)),
        "MEMORY": text("?" if row.working_set_bytes is None else format_bytes(row.working_set_bytes)),
        "MEM-LIMIT": text(_limit(memory_limit, lambda size_bytes: format_bytes(int(size_bytes)))),
        "NODE": text(row.node or "?"),
    }


def _limit(value: float | None, formatted: Callable[[float], str]) -> str:
    return "?" if value is None else "none" if math.isinf(value) else formatted(value)


def _document(row: TopRow) -> dict[str, object]:
    fields = structs.asdict(row)
    return structs.asdict(fields.pop("subject")) | {key: json_number(value) for key, value in fields.items()}
