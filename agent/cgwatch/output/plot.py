"""CPU use against its limit, drawn in characters, with the stalls underneath."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from cgwatch.model.text import format_cores

MARGIN = 9  # columns to the left of the bars
_ROWS = 6


class Column(NamedTuple):
    """None is unknown, and stays blank."""

    use_cores: float | None
    limit_cores: float | None
    stall: float | None


class Glyphs(NamedTuple):
    bars: str  # from empty to full
    limit: str
    axis: str


BLOCKS = Glyphs(" ▁▂▃▄▅▆▇█", "╌", "│")
ASCII = Glyphs(" .:#", "-", "|")


def draw(columns: Sequence[Column], left: str, right: str, glyphs: Glyphs = BLOCKS) -> list[Text]:
    """One line for each row. `left` and `right` label the ends of the time axis."""
    limits = [column.limit_cores for column in columns if column.limit_cores and column.limit_cores < math.inf]
    peak_cores = max([0.001, *(column.use_cores or 0.0 for column in columns)])
    row_cores = _row_cores(peak_cores, limits)
    labels = {_ROWS - 1: format_cores(row_cores * _ROWS)}
    if limits:
        labels[_limit_row(limits[-1], row_cores)] = "limit"
    lines = []
    for row in reversed(range(_ROWS)):
        line = Text(f"{labels.get(row, ''):>{MARGIN - 2}} {glyphs.axis}")
        for column in columns:
            line.append(*_cell(column, row, row_cores, glyphs))
        lines.append(line)
    stalls = Text(f"{'stalled':>{MARGIN - 2}} {glyphs.axis}")
    stalls.append("".join(_bar(column.stall or 0.0, glyphs) for column in columns), "red")
    lines += [stalls, Text(" " * MARGIN + left + right.rjust(max(len(columns) - len(left), len(right) + 1)))]
    for line in lines:
        line.rstrip()
    return lines


def _row_cores(peak_cores: float, limits: Sequence[float]) -> float:
    """Where it can, the latest limit lies on the floor of a row, so that a bar which uses it all just touches it."""
    if not limits:
        return peak_cores / _ROWS
    top_cores = max(peak_cores, max(limits) * _ROWS / (_ROWS - 1))
    rows_below = math.floor(limits[-1] / top_cores * _ROWS + 1e-9)
    return limits[-1] / rows_below if rows_below else top_cores / _ROWS


def _limit_row(limit_cores: float, row_cores: float) -> int:
    return min(_ROWS - 1, math.floor(limit_cores / row_cores + 1e-9))


def _cell(column: Column, row: int, row_cores: float, glyphs: Glyphs) -> tuple[str, str]:
    fill = (column.use_cores or 0.0) / row_cores - row
    limit_cores = column.limit_cores
    if limit_cores and limit_cores < math.inf and row == _limit_row(limit_cores, row_cores) and fill < 0.5:
        return glyphs.limit, "yellow"
    return _bar(fill, glyphs), "cyan"


def _bar(fill: float, glyphs: Glyphs) -> str:
    steps = len(glyphs.bars) - 1
    return glyphs.bars[0 if fill < 0.02 else min(steps, max(1, round(fill * steps)))]
