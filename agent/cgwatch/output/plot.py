"""Use against its limit, drawn in characters, with the stalls underneath."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.text import Text

from cgwatch.history.timeline import Point, merged
from cgwatch.model.curve import Curve
from cgwatch.model.explanation import Plot, PlotColumn
from cgwatch.model.text import format_bytes, format_cores, format_duration, format_share, format_time

MARGIN = 9  # columns to the left of the bars
_ROWS = 6
FORMATS: dict[str, Callable[[float | None], str]] = {
    "cores": format_cores,
    "bytes": format_bytes,
    "count": lambda count: "unknown" if count is None else f"{count:.0f}" if count >= 10 else f"{count:.2g}",
    "share": format_share,
}


class Glyphs(NamedTuple):
    bars: str  # from empty to full
    limit: str
    axis: str


BLOCKS = Glyphs(" ▁▂▃▄▅▆▇█", "╌", "│")
ASCII = Glyphs(" .:#", "-", "|")


def history_plot(points: Sequence[Point], curve: Curve | None, width: int) -> Plot:
    """Return the curve, or with None the time lost, in at most this many columns."""
    start_s, end_s = points[0].start_wall_s, points[-1].end_wall_s
    count = min(width, len(points))
    column_s = (end_s - start_s) / count or 1.0
    columns = []
    for index in range(count):
        # A point belongs to every column that it covers a good part of; one that none covers stays blank.
        low_s, high_s = start_s + (index + 0.25) * column_s, start_s + (index + 0.75) * column_s
        inside = [
            point
            for point in points
            if (point.start_wall_s < high_s and point.end_wall_s > low_s)
            or 0 <= (point.start_wall_s + point.end_wall_s) / 2 - start_s - index * column_s < column_s
        ]
        if not inside:
            columns.append(PlotColumn(None, None, None))
        elif (mean := merged(inside)) and curve:
            columns.append(PlotColumn(mean.values.get(curve.counter), curve.limit(mean.values), mean.stall))
        else:
            columns.append(PlotColumn(mean.stall, None, None))
    return Plot(curve.title if curve else "Time lost", curve.unit if curve else "share", column_s, columns, start_s)


def drawn(plot: Plot, width: int, glyphs: Glyphs) -> tuple[str, list[Text]]:
    """Return a plot's title and lines. Neighbouring columns are merged until it fits the width."""
    size = -(-len(plot.columns) // width) or 1
    groups = (plot.columns[first : first + size] for first in range(0, len(plot.columns) - size + 1, size))
    columns = [PlotColumn(*map(_mean, zip(*group, strict=True))) for group in groups]
    span_s = len(columns) * size * plot.column_s
    ends = "0s", _span(span_s)
    if plot.start_wall_s is not None:
        ends = format_time(plot.start_wall_s)[11:], format_time(plot.start_wall_s + span_s)[11:]
    return f"{plot.title}, {_span(size * plot.column_s)} a column", draw(columns, *ends, glyphs, FORMATS[plot.unit])


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _span(span_s: float) -> str:
    return f"{span_s:.2g}s" if 0.995 <= span_s < 10 else format_duration(span_s)


def draw(
    columns: Sequence[PlotColumn], left: str, right: str, glyphs: Glyphs, shown: Callable[[float], str] = format_cores
) -> list[Text]:
    """Return a line of text for each row of the plot. `left` and `right` label the ends of the time axis."""
    limits = [column.limit for column in columns if column.limit and column.limit < math.inf]
    peak = max([0.001, *(column.use or 0.0 for column in columns)])
    row_height = _row_height(peak, limits)
    labels = {_ROWS - 1: shown(row_height * _ROWS)}
    if limits:
        labels[_limit_row(limits[-1], row_height)] = "limit"
    lines = []
    for row in reversed(range(_ROWS)):
        line = Text(f"{labels.get(row, ''):>{MARGIN - 2}} {glyphs.axis}")
        for column in columns:
            line.append(*_cell(column, row, row_height, glyphs))
        lines.append(line)
    stalls = Text(f"{'stalled':>{MARGIN - 2}} {glyphs.axis}")
    stalls.append("".join(_bar(column.stall or 0.0, glyphs) for column in columns), "red")
    lines += [stalls] * any(column.stall is not None for column in columns)
    lines.append(Text(" " * MARGIN + left + right.rjust(max(len(columns) - len(left), len(right) + 1))))
    for line in lines:
        line.rstrip()
    return lines


def _row_height(peak: float, limits: Sequence[float]) -> float:
    """Return the value that one row stands for.

    If possible the latest limit falls between two rows, so that a bar at the limit just touches it.
    """
    if not limits:
        return peak / _ROWS
    top = max(peak, max(limits) * _ROWS / (_ROWS - 1))
    rows_below = math.floor(limits[-1] / top * _ROWS + 1e-9)
    return limits[-1] / rows_below if rows_below else top / _ROWS


def _limit_row(limit: float, row_height: float) -> int:
    return min(_ROWS - 1, math.floor(limit / row_height + 1e-9))


def _cell(column: PlotColumn, row: int, row_height: float, glyphs: Glyphs) -> tuple[str, str]:
    fill = (column.use or 0.0) / row_height - row
    limit = column.limit
    if limit and limit < math.inf and row == _limit_row(limit, row_height) and fill < 0.5:
        return glyphs.limit, "yellow"
    return _bar(fill, glyphs), "cyan"


def _bar(fill: float, glyphs: Glyphs) -> str:
    steps = len(glyphs.bars) - 1
    return glyphs.bars[0 if fill < 0.02 else min(steps, max(1, round(fill * steps)))]
