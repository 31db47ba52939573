"""The plots of `cgwatch explain`: a fast capture period by period and close up, or a container's history."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise

from rich.text import Text

from cgwatch.history.timeline import Point, merged
from cgwatch.model.text import format_duration, format_time
from cgwatch.output.plot import Column, Glyphs, draw
from cgwatch.topics.cpu.explain.measurement import Measurement
from cgwatch.topics.cpu.explain.timeline import Timeline

_CLOSE_UP_US = 10_000  # a column; any less, and the scheduler's tick shows as ripple
_CLOSE_UP_COLUMNS = 50
_LEAD_IN_COLUMNS = 6


def capture_plots(measured: Measurement, width: int, glyphs: Glyphs) -> list[tuple[str, list[Text]]]:
    """Each with its title."""
    timeline, whose = measured.timeline, "The pod's" if measured.of_pod else "CPU"
    # Columns that start where periods do never show more than the quota.
    start_us = timeline.edges_us[0] + (measured.phase_us - timeline.edges_us[0]) % measured.period_us
    periods = int((timeline.edges_us[-1] - start_us) // measured.period_us)
    periods_a_column = -(-periods // width) or 1
    column_us, count = periods_a_column * measured.period_us, periods // periods_a_column
    overview = _columns(measured, start_us, column_us, count)
    plots = [(f"{whose} use, {_span(column_us)} a column", draw(overview, "0s", _span(column_us * count), glyphs))]
    if stalled := measured.replay.demand.spells:
        worst = max(stalled, key=lambda spell: spell.stalled_us)
        count = min(width, _CLOSE_UP_COLUMNS, timeline.span_us // _CLOSE_UP_US)
        latest_us = timeline.edges_us[-1] - count * _CLOSE_UP_US
        from_us = max(timeline.edges_us[0], min(worst.start_us - _LEAD_IN_COLUMNS * _CLOSE_UP_US, latest_us))
        close_up = draw(_columns(measured, from_us, _CLOSE_UP_US, count), "0ms", _span(count * _CLOSE_UP_US), glyphs)
        plots.append((f"Close up, where it stalled longest, {_span(_CLOSE_UP_US)} a column", close_up))
    return plots


def history_plot(points: Sequence[Point], width: int, glyphs: Glyphs) -> tuple[str, list[Text]]:
    start_s, end_s = points[0].start_wall_s, points[-1].end_wall_s
    count = min(width, len(points))
    column_s = (end_s - start_s) / count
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
        mean = merged(inside) if inside else None
        columns.append(Column(mean.use_cores, mean.cpu_limit_cores, mean.stall) if mean else Column(None, None, None))
    lines = draw(columns, format_time(start_s)[11:], format_time(end_s)[11:], glyphs)
    return f"CPU use, {format_duration(column_s)} a column", lines


def _columns(measured: Measurement, start_us: float, column_us: int, count: int) -> list[Column]:
    timeline = measured.timeline
    edges_us = [start_us + index * column_us for index in range(count + 1)]
    used_us = _resampled(timeline, _on_time(timeline, measured.replay.ample_millicores / 1000), edges_us)
    pairs = zip(used_us, _resampled(timeline, timeline.stalled_us, edges_us), strict=True)
    return [Column(used / column_us, measured.limit_cores, stalled / column_us) for used, stalled in pairs]


def _on_time(timeline: Timeline, most_cores: float) -> list[float]:
    """The kernel counts use up to a tick late. What an interval cannot have held goes back to the one before."""
    used_us, late_us = [], 0.0
    for index in reversed(range(len(timeline.used_us))):
        late_us += timeline.used_us[index]
        used_us.append(min(late_us, most_cores * (timeline.length_us(index) - timeline.stalled_us[index])))
        late_us -= used_us[-1]
    return used_us[::-1]


def _resampled(timeline: Timeline, amounts: Sequence[float], edges_us: Sequence[float]) -> list[float]:
    sums = [0.0, *accumulate(amounts)]

    def total(edge_us: float) -> float:
        index = min(max(bisect_left(timeline.edges_us, edge_us) - 1, 0), len(amounts) - 1)
        return sums[index] + amounts[index] * (edge_us - timeline.edges_us[index]) / timeline.length_us(index)

    return [after - before for before, after in pairwise(map(total, edges_us))]


def _span(span_us: float) -> str:
    return f"{span_us / 1e6:.2g}s" if span_us >= 1e6 else format_duration(span_us / 1e6)
