"""The plots of a fast capture: period by period, and close up."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise

from cgwatch.model.explanation import Plot, PlotColumn
from cgwatch.topics.cpu.explain.measurement import Measurement
from cgwatch.topics.cpu.explain.timeline import CpuIntervals

_CLOSE_UP_US = 10_000  # a column; any less, and the scheduler's tick shows as ripple
_CLOSE_UP_COLUMNS = 50
_LEAD_IN_COLUMNS = 6


def capture_plots(measured: Measurement) -> list[Plot]:
    timeline, period_us = measured.timeline, measured.period_us
    # Columns that start where periods do never show more than the quota.
    start_us = timeline.edges_us[0] + (measured.phase_us - timeline.edges_us[0]) % period_us
    overview = _columns(measured, start_us, period_us, int((timeline.edges_us[-1] - start_us) // period_us))
    plots = [Plot("The pod's use" if measured.of_pod else "CPU use", "cores", period_us / 1e6, overview)]
    if stalled := measured.replay.demand.runs:
        worst = max(stalled, key=lambda run: run.stalled_us)
        count = min(_CLOSE_UP_COLUMNS, timeline.span_us // _CLOSE_UP_US)
        latest_us = timeline.edges_us[-1] - count * _CLOSE_UP_US
        from_us = max(timeline.edges_us[0], min(worst.start_us - _LEAD_IN_COLUMNS * _CLOSE_UP_US, latest_us))
        close_up = _columns(measured, from_us, _CLOSE_UP_US, count)
        plots.append(Plot("Close up, where it stalled longest", "cores", _CLOSE_UP_US / 1e6, close_up))
    return plots


def _columns(measured: Measurement, start_us: float, column_us: int, count: int) -> list[PlotColumn]:
    timeline = measured.timeline
    edges_us = [start_us + index * column_us for index in range(count + 1)]
    used_us = _resampled(timeline, _on_time(timeline, measured.replay.ample_millicores / 1000), edges_us)
    pairs = zip(used_us, _resampled(timeline, timeline.stalled_us, edges_us), strict=True)
    return [PlotColumn(used / column_us, measured.limit_cores, stalled / column_us) for used, stalled in pairs]


def _on_time(timeline: CpuIntervals, most_cores: float) -> list[float]:
    """The kernel counts use up to a tick late. What an interval cannot have held goes back to the one before."""
    used_us, late_us = [], 0.0
    for index in reversed(range(len(timeline.used_us))):
        late_us += timeline.used_us[index]
        used_us.append(min(late_us, most_cores * (timeline.length_us(index) - timeline.stalled_us[index])))
        late_us -= used_us[-1]
    return used_us[::-1]


def _resampled(timeline: CpuIntervals, amounts: Sequence[float], edges_us: Sequence[float]) -> list[float]:
    sums = [0.0, *accumulate(amounts)]

    def total(edge_us: float) -> float:
        index = min(max(bisect_left(timeline.edges_us, edge_us) - 1, 0), len(amounts) - 1)
        return sums[index] + amounts[index] * (edge_us - timeline.edges_us[index]) / timeline.length_us(index)

    return [after - before for before, after in pairwise(map(total, edges_us))]
