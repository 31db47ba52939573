"""The plots of one container: a stall for each resource, and each use against its limit."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from cgwatch.history.timeline import STALLS, Series, Stretch
from cgwatch.model.curve import Curve
from cgwatch.model.diagnosis import MINOR_SHARE
from cgwatch.model.explanation import Plot
from cgwatch.model.past import Mark
from cgwatch.output.html.axis import Axis
from cgwatch.output.html.content import ContainerLine
from cgwatch.output.html.markup import tag
from cgwatch.output.html.plot import plot
from cgwatch.topics.catalog import PLOTS, TITLES


def container_plots(line: ContainerLine, marks: Sequence[Mark], axis: Axis) -> list[Element]:
    """Return all of a container's plots, and a sentence on the stalls that would be empty plots."""
    peaks = {resource: max(each.value for each in own) for resource, own in line.stall_curves.items()}
    calm = [TITLES[each] for each in STALLS.values() if each in peaks and peaks[each] < MINOR_SHARE]
    unknown = [TITLES[each] for each in STALLS.values() if each not in peaks]
    notes = [f"{words}: {', '.join(own)}." for words, own in (("No stall on", calm), ("Not measured", unknown)) if own]
    plots = (each for resource in TITLES for each in resource_plots(line, resource, None, marks, axis))
    return [tag("div", *plots, class_="charts"), tag("p", " ".join(notes), class_="quiet")]


def resource_plots(
    line: ContainerLine, resource: str, reason: str | None, marks: Sequence[Mark], axis: Axis
) -> Iterator[Element]:
    """Yield the plots of one resource, or with a reason only those that explain it."""
    subject = line.series.subject
    own = [each for each in marks if each.subject.container in (None, subject.container)]
    stalls = line.stall_curves.get(resource, [])
    if any(each.value >= MINOR_SHARE for each in stalls):
        yield plot(f"Stalled on {TITLES[resource]}", "share", axis, stalls, marks=own, style=f"stall stall-{resource}")
    for curve in PLOTS.get(resource, ()):
        used = use_of(line.series, curve) if not reason or not curve.reasons or reason in curve.reasons else []
        if used and (not curve.is_rare or reason or any(each.value for each in used)):
            limits = (
                Stretch(point.start_wall_s, point.end_wall_s, limit)
                for point in line.series.points
                if (limit := curve.limit(point.values)) is not None
            )
            yield plot(curve.title, curve.unit, axis, used, limits, own)


def use_of(series: Series, curve: Curve) -> list[Stretch]:
    points = (each for each in series.points if curve.counter in each.values)
    return [Stretch(each.start_wall_s, each.end_wall_s, each.values[curve.counter]) for each in points]


def close_up(detail: Plot) -> Element:
    """Draw a plot that `explain` made, which has a time axis of its own."""
    start_s, step_s = detail.start_wall_s or 0.0, detail.column_s
    axis = Axis(start_s, start_s + step_s * len(detail.columns), is_relative=detail.start_wall_s is None)
    used, limits = (
        [
            Stretch(start_s + index * step_s, start_s + (index + 1) * step_s, value)
            for index, column in enumerate(detail.columns)
            if (value := getattr(column, name)) is not None
        ]
        for name in ("use", "limit")
    )
    return plot(detail.title, detail.unit, axis, used, limits)
