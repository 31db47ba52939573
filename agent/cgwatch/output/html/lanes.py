"""The one timeline: a lane each for stalls, use, findings and events, over one axis.

Only the shapes are SVG, stretched to fit. Labels are HTML, so they keep their size in a narrow window.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from xml.etree.ElementTree import Element

from cgwatch.history.timeline import STALLS, Point, Series, Timeline
from cgwatch.model.curve import Curve
from cgwatch.model.finding import SEVERITY_RANK, Subject
from cgwatch.model.text import format_share
from cgwatch.output.html.axis import Axis
from cgwatch.output.html.events import LANES, lane_of
from cgwatch.output.html.markup import Content, tag
from cgwatch.output.plot import FORMATS
from cgwatch.topics.catalog import PLOTS, TITLES

_COLUMNS = 300
_LAST_TICK_SHARE = 0.9  # its label needs room
_STALL_TOPS = (0.1, 0.25, 0.5, 1.0)

_Column = tuple[float, Subject] | None
"""The highest value in a slice of time, and whose it was. None is unknown."""


def timeline_figure(history: Timeline, axis: Axis) -> Element:
    series = list(history.series.values())
    ticks = (
        tag("span", label, style=f"left:{axis.share(wall_s):.2%}")
        for wall_s, label in axis.ticks()
        if axis.share(wall_s) < _LAST_TICK_SHARE
    )
    return tag(
        "figure",
        *_stall_lanes(series, axis),
        *(lane for curves in PLOTS.values() for each in curves if each.has_lane for lane in _lanes(each, series, axis)),
        _lane("findings", "Findings", "", *_finding_bars(history, axis), *_gaps(history, axis)),
        *(_mark_lane(name, history, axis) for name in LANES),
        tag("div", tag("div"), tag("div", *ticks, class_="ticks"), class_="lane"),
        tag(
            "figcaption",
            "Plots show the worst container at each moment. Hatched: not seen, or none ran. Times are UTC.",
        ),
        id="timeline",
    )


def _stall_lanes(series: Sequence[Series], axis: Axis) -> Iterator[Element]:
    """Yield a lane for each resource's stall. All have one scale, so that heights can be compared."""

    def stall_of(resource: str) -> Callable[[Point], float | None]:
        return lambda point: point.stalls.get(resource)

    columns = {resource: _highest(series, axis, stall_of(resource)) for resource in STALLS.values()}
    peak = max((each[0] for own in columns.values() for each in own if each), default=0.0)
    top = next(each for each in _STALL_TOPS if each >= min(peak, 1.0))
    for resource, own in columns.items():
        yield _plot(f"stall stall-{resource}", f"Stalled on {TITLES[resource]}", own, top, format_share)


def _lanes(curve: Curve, series: Sequence[Series], axis: Axis) -> Iterator[Element]:
    """Yield a lane for the curve and, if any container has a limit, one for the share of that."""

    def fullness(point: Point) -> float | None:
        limit, used = curve.limit(point.values), point.values.get(curve.counter)
        return used / limit if limit and used is not None else None

    columns = _highest(series, axis, lambda point: point.values.get(curve.counter))
    top = 2.0 ** math.ceil(math.log2(max([1.0, *(each[0] for each in columns if each)])))
    yield _plot("use", curve.title, columns, top, FORMATS[curve.unit])
    if any((curve.limit(point.values) or math.inf) < math.inf for each in series for point in each.points):
        yield _plot("use", f"Share of {curve.limit_title.lower()}", _highest(series, axis, fullness), 1.0, format_share)


def _highest(series: Sequence[Series], axis: Axis, value_of: Callable[[Point], float | None]) -> list[_Column]:
    columns: list[_Column] = [None] * _COLUMNS
    for each in series:
        for point in each.points:
            if (value := value_of(point)) is None:
                continue
            first = min(_COLUMNS - 1, round(axis.share(point.start_wall_s) * _COLUMNS))
            for index in range(first, max(first + 1, round(axis.share(point.end_wall_s) * _COLUMNS))):
                if (known := columns[index]) is None or value > known[0]:
                    columns[index] = value, each.subject
    return columns


def _plot(name: str, label: str, columns: list[_Column], top: float, spell: Callable[[float], str]) -> Element:
    shapes, unknown, left = [], [], 0
    for is_known, group in groupby(columns, key=lambda each: each is not None):
        run = list(group)
        if is_known:
            heights = (round(100 * (1 - min(1.0, each[0] / top)), 1) for each in run if each)
            steps = "".join(f"V{height:g}h{len(list(same))}" for height, same in groupby(heights))
            shapes.append(f"M{left} 100{steps}V100Z")
        else:
            unknown.append(_bar("unknown", left / _COLUMNS, (left + len(run)) / _COLUMNS, "unknown"))
        left += len(run)
    peak = max(filter(None, columns), key=lambda each: each[0], default=None)
    note = "unknown" if peak is None else f"peak {spell(peak[0])}"
    whose = f", by {peak[1]}" if peak and peak[0] else ""
    svg = tag(
        "svg",
        tag("title", note + whose),
        tag("path", d="".join(shapes)),
        viewBox=f"0 0 {_COLUMNS} 100",
        preserveAspectRatio="none",
        role="img",
        aria_label=f"{label}: {note}{whose}",
    )
    return _lane(f"{name} plot", label, note, svg, *unknown, tag("small", spell(top)) if peak else None)


def _finding_bars(history: Timeline, axis: Axis) -> Iterator[Element]:
    """Yield a bar for each finding that is not muted. The worst come last, so they are drawn on top."""
    for episode in sorted(history.episodes, key=lambda each: SEVERITY_RANK[each.finding.severity]):
        finding, end_wall_s = episode.finding, episode.closed_wall_s or axis.end_wall_s
        if not finding.muted:
            title = f"{finding.reason}: {finding.subject}"
            yield _bar(finding.severity, axis.share(episode.opened_wall_s), axis.share(end_wall_s), title)


def _mark_lane(name: str, history: Timeline, axis: Axis) -> Element | None:
    own = [mark for mark in history.marks if lane_of(mark) == name]
    if not own and name == "exits":
        return None
    by_place = {round(axis.share(mark.wall_s) * _COLUMNS): mark for mark in own}
    marks = (
        tag(
            "i",
            class_="mark",
            style=f"left:{axis.share(mark.wall_s):.2%}",
            title=f"{axis.time(mark.wall_s)} {mark.subject}: {mark.message}",
        )
        for mark in by_place.values()
    )
    return _lane(name, LANES[name], "", *_gaps(history, axis), *marks)


def _gaps(history: Timeline, axis: Axis) -> Iterator[Element]:
    return (_bar("unknown", axis.share(gap.start_wall_s), axis.share(gap.end_wall_s), gap.why) for gap in history.gaps)


def _bar(style: str, start_share: float, end_share: float, title: str) -> Element:
    return tag("i", class_=style, style=f"left:{start_share:.2%};width:{end_share - start_share:.2%}", title=title)


def _lane(style: str, label: str, note: str, *content: Content) -> Element:
    heading = tag("div", label, " ", tag("span", note, class_="quiet") if note else None, class_="label")
    return tag("div", heading, tag("div", *content, class_="track"), class_=f"lane {style}")
