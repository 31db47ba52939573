"""A container's history as inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from cgwatch.history.timeline import Point, thinned
from cgwatch.model.curve import Curve
from cgwatch.output.html.axis import Axis
from cgwatch.output.html.markup import tag
from cgwatch.output.plot import FORMATS
from cgwatch.topics.catalog import PLOTS

_WIDTH, _HEIGHT = 340, 130
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 336, 8, 110
_MOST_POINTS = 140
_HEADROOM = 1.1

_Value = Callable[[Point], float | None]


@dataclass(frozen=True)
class _Kind:
    name: str
    caption: str
    value: _Value
    limit: _Value
    label: Callable[[float], str]
    top: float | None = None


def _kind(topic: str, curve: Curve) -> _Kind:
    return _Kind(
        topic,
        curve.title,
        lambda point: point.values.get(curve.counter),
        lambda point: curve.limit(point.values),
        FORMATS[curve.unit],
    )


_KINDS = (
    _Kind("stall", "Share of time stalled", lambda point: point.stall, lambda _: None, "{:.0%}".format, top=1.0),
    *(_kind(topic, curve) for topic, curves in PLOTS.items() for curve in curves),
)


@dataclass(frozen=True)
class _Scale:
    axis: Axis
    top: float

    def x(self, wall_s: float) -> float:
        return _LEFT + self.axis.share(wall_s) * (_RIGHT - _LEFT)

    def y(self, value: float) -> float:
        return _BOTTOM - value / self.top * (_BOTTOM - _TOP)


def charts(points: Sequence[Point], axis: Axis) -> Element:
    """Draw one container's charts on the page's time axis, so that containers can be compared."""
    runs = [[point for point, _ in run] for run in _runs([(point, 0.0) for point in points])]
    shown = [point for run in runs for point in thinned(run, max(1, _MOST_POINTS * len(run) // len(points)))]
    return tag("div", *(_chart(kind, shown, axis) for kind in _KINDS), class_="charts")


def _chart(kind: _Kind, points: Sequence[Point], axis: Axis) -> Element:
    values, limits = _known(points, kind.value), _known(points, kind.limit)
    if not values:
        return tag("figure", tag("figcaption", kind.caption), tag("p", "Unknown.", class_="quiet"))
    peak = max(value for _, value in values + limits)
    scale = _Scale(axis, kind.top or _HEADROOM * peak or 1.0)
    marked = kind.top or (limits[-1][1] if limits else peak)
    lines = [_steps(run, scale) for run in _runs(values)]
    areas = (
        f"{line}V{_BOTTOM}H{scale.x(run[0][0].start_wall_s):.1f}Z"
        for line, run in zip(lines, _runs(values), strict=True)
    )
    svg = tag(
        "svg",
        tag("path", d=f"M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}", class_="axis"),
        tag("path", d="".join(areas), class_="area"),
        tag("path", d="".join(lines), class_="line"),
        tag("path", d="".join(_steps(run, scale) for run in _runs(limits)), class_="limit") if limits else None,
        tag("text", kind.label(marked), x=_LEFT - 5, y=scale.y(marked) + 4, text_anchor="end") if marked else None,
        tag("text", "0", x=_LEFT - 5, y=_BOTTOM + 3, text_anchor="end"),
        tag("text", axis.time(axis.start_wall_s), x=_LEFT, y=_HEIGHT - 5),
        tag("text", axis.time(axis.end_wall_s), x=_RIGHT, y=_HEIGHT - 5, text_anchor="end"),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        class_=kind.name,
        role="img",
        aria_label=f"{kind.caption}: at most {kind.label(max(value for _, value in values))}",
    )
    key = tag("span", "limit", class_="key") if limits else None
    return tag("figure", tag("figcaption", kind.caption, key), svg)


def _known(points: Sequence[Point], value_of: _Value) -> list[tuple[Point, float]]:
    return [(point, value) for point in points if (value := value_of(point)) is not None and value < math.inf]


def _runs(values: list[tuple[Point, float]]) -> list[list[tuple[Point, float]]]:
    """Split the values where one is unknown or the container was not running, so that no line is drawn there."""
    runs: list[list[tuple[Point, float]]] = []
    for point, value in values:
        if not runs or abs(point.start_wall_s - runs[-1][-1][0].end_wall_s) > point.span_s / 2:
            runs.append([])
        runs[-1].append((point, value))
    return runs


def _steps(run: list[tuple[Point, float]], scale: _Scale) -> str:
    start = f"M{scale.x(run[0][0].start_wall_s):.1f} {scale.y(run[0][1]):.1f}"
    return start + "".join(f"V{scale.y(value):.1f}H{scale.x(point.end_wall_s):.1f}" for point, value in run)
