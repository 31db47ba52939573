"""One plot over time, with ticks, marks for events, and the values that the page's script shows on hover and focus.

Only the shapes are SVG, stretched to fit. Labels are HTML, so they keep their size in a narrow window.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from xml.etree.ElementTree import Element

from cgwatch.history.timeline import Stretch
from cgwatch.model.past import Mark
from cgwatch.model.text import compact_json
from cgwatch.output.html.axis import Axis
from cgwatch.output.html.events import lane_of
from cgwatch.output.html.markup import Content, tag
from cgwatch.output.plot import FORMATS

_COLUMNS = 240
_SHARE_TOPS = (0.1, 0.2, 0.5, 1.0)
_SYMBOLS = {"kills": "✕", "exits": "↻", "resizes": "↕", "rollouts": "●"}
LEGEND = "✕ OOM kill or eviction, ↻ exit, ↕ resize, ● pod created or deleted. Hatched: not seen, or not running."

_Columns = Sequence[Stretch | None]
"""The highest stretch in each slice of time. None is unknown."""


def plot(
    title: str,
    unit: str,
    axis: Axis,
    values: Iterable[Stretch],
    limits: Iterable[Stretch] = (),
    marks: Sequence[Mark] = (),
    style: str = "use",
) -> Element:
    """Draw the values against their limits. Where several share a column the highest is drawn, so no peak is lost."""
    columns, bounds, spell = _columns(values, axis), _columns(limits, axis), FORMATS[unit]
    peak = max(filter(None, columns), key=lambda each: each.value, default=None)
    known_limits = [each.value for each in bounds if each]
    top = _round_top(max([peak.value if peak else 0.0, *known_limits]), unit)
    summary = f"peak {_reading(peak, None, spell)}" if peak else "not measured"
    shapes = tag(
        "svg",
        tag("path", d="".join(f"M{axis.share(at_s) * _COLUMNS:.1f} 0V100" for at_s, _ in axis.ticks()), class_="grid"),
        tag("path", d=f"M0 0H{_COLUMNS}M0 50H{_COLUMNS}", class_="grid"),
        tag("path", d="".join(f"M{x} 100V{y:g}{steps}V100Z" for x, y, steps in _steps(columns, top)), class_="area"),
        tag("path", d="".join(f"M{x} {y:g}{steps}" for x, y, steps in _steps(bounds, top)), class_="limit"),
        viewBox=f"0 0 {_COLUMNS} 100",
        preserveAspectRatio="none",
        aria_hidden="true",
    )
    unknown = (bar("unknown", x / _COLUMNS, (x + len(run)) / _COLUMNS) for x, run in _runs(columns) if run[0] is None)
    readings = [_reading(value, limit, spell) for value, limit in zip(columns, bounds, strict=True)]
    for mark in marks:
        readings[_column_at(mark.wall_s, axis)] += f" · {mark.message}"
    track = tag(
        "div",
        *unknown,
        shapes,
        *mark_lines(marks, axis),
        class_="track",
        tabindex="0",
        role="img",
        aria_label=f"{title}: {summary}",
        data_readings=compact_json([[text, len(list(same))] for text, same in groupby(readings)]),
        data_axis=compact_json([round(axis.start_wall_s, 3), round(axis.span_s, 3), axis.is_relative]),
    )
    key = tag("span", f"limit {spell(known_limits[-1])}", class_="key") if known_limits else None
    scale = tag("div", *(tag("span", each) for each in (spell(top), spell(top / 2), "0")), class_="scale")
    caption = tag("b", title), " ", tag("span", summary), " ", key
    return figure(f"plot {style}", caption, axis, tag("output", aria_live="polite"), scale, track)


def figure(style: str, caption: Sequence[Content], axis: Axis, *body: Element) -> Element:
    """Return a figure with a caption above and the ticks of the time axis below."""
    ticks = (tag("span", label, style=f"left:{axis.share(at_s):.2%}") for at_s, label in axis.ticks())
    return tag("figure", tag("figcaption", *caption), *body, tag("div", *ticks, class_="ticks"), class_=style)


def bar(style: str, start_share: float, end_share: float, title: str = "not seen") -> Element:
    return tag("i", class_=style, style=f"left:{start_share:.2%};width:{end_share - start_share:.2%}", title=title)


def mark_lines(marks: Iterable[Mark], axis: Axis) -> Iterator[Element]:
    """Yield a line for each mark. Of those in one column the gravest is drawn last, and so on top."""
    by_place = {(lane_of(each), _column_at(each.wall_s, axis)): each for each in marks}
    for (lane, _), mark in sorted(by_place.items(), key=lambda item: -list(_SYMBOLS).index(item[0][0])):
        title, left = f"{axis.time(mark.wall_s)} {mark.subject}: {mark.message}", f"left:{axis.share(mark.wall_s):.2%}"
        yield tag("i", class_=f"mark {lane}", style=left, title=title, data_symbol=_SYMBOLS[lane])


def _column_at(wall_s: float, axis: Axis) -> int:
    return min(_COLUMNS - 1, int(axis.share(wall_s) * _COLUMNS))


def _columns(stretches: Iterable[Stretch], axis: Axis) -> _Columns:
    columns: list[Stretch | None] = [None] * _COLUMNS
    for each in (one for one in stretches if one.value < math.inf):
        first = min(_COLUMNS - 1, round(axis.share(each.start_wall_s) * _COLUMNS))
        for index in range(first, max(first + 1, round(axis.share(each.end_wall_s) * _COLUMNS))):
            if (known := columns[index]) is None or each.value > known.value:
                columns[index] = each
    return columns


def _runs(columns: _Columns) -> Iterator[tuple[int, _Columns]]:
    """Yield each run of known or of unknown columns, after the index of its first."""
    first = 0
    for _, group in groupby(columns, key=lambda each: each is None):
        run = list(group)
        yield first, run
        first += len(run)


def _steps(columns: _Columns, top: float) -> Iterator[tuple[int, float, str]]:
    """Yield the start of each run of known columns, and the SVG path from there."""
    for first, run in _runs(columns):
        if heights := [round(100 * (1 - min(1.0, each.value / top)), 1) for each in run if each]:
            yield first, heights[0], "".join(f"V{y:g}h{len(list(same))}" for y, same in groupby(heights))


def _reading(value: Stretch | None, limit: Stretch | None, spell: Callable[[float], str]) -> str:
    if value is None:
        return "not seen"
    whose = f", {value.whose}" if value.whose and value.value else ""
    return spell(value.value) + (f" of {spell(limit.value)}" if limit else "") + whose


def _round_top(peak: float, unit: str) -> float:
    """Return a round number at or above the peak, whose half is round too."""
    if unit == "share":
        return next((each for each in _SHARE_TOPS if each >= peak), 1.0)
    base, least = (2, 2.0**20) if unit == "bytes" else (10, 0.01 if unit == "cores" else 1.0)
    wanted = max(least, 1.02 * peak)
    power = float(base ** math.floor(math.log(wanted, base)))
    return next(
        power * each for each in ((1.25, 1.5, 2) if base == 2 else (1.2, 2, 4, 6, 10)) if power * each >= wanted
    )
