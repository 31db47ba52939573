"""The timeline of the whole page: the highest stall and use of any container, the findings, and the events."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from cgwatch.history.timeline import STALLS, Series, Stretch, Timeline
from cgwatch.model.curve import Curve
from cgwatch.model.finding import SEVERITY_RANK
from cgwatch.output.html.axis import Axis
from cgwatch.output.html.content import Page
from cgwatch.output.html.markup import tag
from cgwatch.output.html.plot import LEGEND, bar, figure, mark_lines, plot
from cgwatch.topics.catalog import PLOTS, TITLES


def timeline_figure(page: Page, axis: Axis) -> Element:
    history, series = page.timeline, [each.series for each in page.containers]
    gaps = (bar("unknown", axis.share(gap.start_wall_s), axis.share(gap.end_wall_s), gap.why) for gap in history.gaps)
    strip = tag("div", *_finding_bars(history, axis), *gaps, *mark_lines(history.marks, axis), class_="track")
    return tag(
        "div",
        figure("strip", [tag("b", "Findings and events")], axis, strip),
        *(_stall_lane(page, resource, axis) for resource in STALLS.values()),
        *(lane for curves in PLOTS.values() for each in curves if each.has_lane for lane in _lanes(each, series, axis)),
        tag(
            "p",
            "These plots show the highest container at each moment. A stall is drawn as its finding measures it, over "
            f"the window that ends at that moment. Point at a plot, or focus it and use the arrow keys. {LEGEND}",
            class_="quiet",
        ),
        id="timeline",
    )


def _stall_lane(page: Page, resource: str, axis: Axis) -> Element:
    stalls = [
        each._replace(whose=name)
        for line in page.containers
        for name in [str(line.series.subject)]
        for each in line.stall_curves.get(resource, ())
    ]
    title = f"Stalled on {TITLES[resource]}"
    if not any(each.value for each in stalls):
        return tag("p", tag("b", title), " never" if stalls else " not measured", class_="empty")
    return plot(title, "share", axis, stalls, style=f"stall stall-{resource}")


def _lanes(curve: Curve, series: Sequence[Series], axis: Axis) -> Iterator[Element]:
    """Yield a lane for the curve and, if any container has a limit, one for the share of that."""
    used, fullness = [], []
    for each in series:
        name = str(each.subject)
        for point in (one for one in each.points if curve.counter in one.values):
            used.append(Stretch(point.start_wall_s, point.end_wall_s, point.values[curve.counter], name))
            if (limit := curve.limit(point.values)) and limit < float("inf"):
                fullness.append(used[-1]._replace(value=used[-1].value / limit))
    if used:
        yield plot(curve.title, curve.unit, axis, used)
    if fullness:
        yield plot(f"Share of {curve.limit_title.lower()}", "share", axis, fullness)


def _finding_bars(history: Timeline, axis: Axis) -> Iterator[Element]:
    """Yield a bar for each finding that is not muted. The worst come last, so they are drawn on top."""
    for episode in sorted(history.episodes, key=lambda each: SEVERITY_RANK[each.finding.severity]):
        finding, end_wall_s = episode.finding, episode.closed_wall_s or axis.end_wall_s
        if not finding.muted:
            title = f"{finding.severity} {finding.reason}: {finding.subject}"
            yield bar(f"bar {finding.severity}", axis.share(episode.opened_wall_s), axis.share(end_wall_s), title)
