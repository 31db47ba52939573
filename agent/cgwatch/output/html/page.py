"""The page that `cgwatch report` writes: a summary, one timeline, the findings, then each container."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element

from cgwatch import __version__
from cgwatch.history.timeline import Episode, Series, Timeline
from cgwatch.model.diagnosis import MINOR_SHARE, Diagnosis
from cgwatch.model.finding import SEVERITY_RANK, Subject
from cgwatch.model.past import Mark
from cgwatch.model.report import Report
from cgwatch.model.text import counted, format_duration, format_share
from cgwatch.output.html.axis import Axis, utc
from cgwatch.output.html.charts import charts
from cgwatch.output.html.events import Event, events_of, owner_name
from cgwatch.output.html.evidence import labelled
from cgwatch.output.html.lanes import timeline_figure
from cgwatch.output.html.markup import Content, document, tag
from cgwatch.output.html.summary import highlights, verdict
from cgwatch.output.plot import FORMATS
from cgwatch.topics.catalog import PLOTS, TITLES

# These keep a full node's page small enough for a ticket.
_MOST_PLOTTED = 30
_MOST_FINDINGS = 300
_MOST_EVENTS = 500
_MOST_UNFOLDED_EVENTS = 15
_MOST_NAMED = 5

_Diagnoses = Mapping[Subject, Sequence[Diagnosis]]
_Anchors = Mapping[Subject, str]


def render(
    report: Report | None,
    history: Timeline,
    worst: _Diagnoses,
    reach: str,
    warnings: Sequence[str] = (),
    title: str | None = None,
) -> str:
    """Return the page's HTML. `report` is the last one in `history`, and `worst` has each container's worst moments.

    The page of a workload across nodes has a `title` in place of a report.
    """
    axis, events = Axis(history.start_wall_s, history.end_wall_s), events_of(history.marks)
    episodes = sorted(history.episodes, key=_urgency)
    flagged = {episode.finding.subject for episode in episodes if not episode.finding.muted}
    ranked = sorted(history.series.values(), key=lambda series: _interest(series, flagged))
    plotted = [series for series in ranked if series.points][:_MOST_PLOTTED]
    anchors = {series.subject: f"plot-{index}" for index, series in enumerate(plotted)}
    nodes = sorted({series.node for series in ranked if series.node})
    title = f"cgwatch report: {title or (report and report.host.name) or 'unnamed node'}"
    sentence, tone = verdict(
        episodes, axis, is_doubtful=bool(warnings or history.gaps or not ranked or (report and report.pending))
    )
    return document(
        title,
        files(__package__).joinpath("page.css").read_text("utf-8"),
        tag("h1", title),
        tag(
            "section",
            tag("p", sentence, id="verdict"),
            tag("ul", *(tag("li", line) for line in highlights(history, events, axis))),
            id="summary",
            class_=tone,
        ),
        *(tag("p", notice, class_="notice") for notice in warnings),
        _facts(report, nodes, axis),
        *((tag("h2", "Timeline"), timeline_figure(history, axis)) if plotted else ()),
        _events(events, anchors, axis),
        tag("h2", "Findings"),
        tag("p", _tally(episodes, report), id="tally"),
        tag("p", reach, class_="quiet", id="reach"),
        *(_finding(episode, anchors, axis) for episode in episodes[:_MOST_FINDINGS]),
        *_skipped(report),
        tag("h2", "Containers"),
        _table(ranked, worst, history.marks, anchors, with_nodes=report is None or len(nodes) > 1),
        *_plots(plotted, len(ranked), anchors, axis),
        tag("footer", f"Written by cgwatch {__version__}. Limits are those that the kernel enforces. Times are UTC."),
    )


def _urgency(episode: Episode) -> tuple[bool, bool, int, float]:
    finding = episode.finding
    return (finding.muted, episode.closed_wall_s is not None, -SEVERITY_RANK[finding.severity], episode.opened_wall_s)


def _interest(series: Series, flagged: set[Subject]) -> tuple[bool, float, list[float], str]:
    whole = series.whole
    uses = [-whole.values.get(curve.counter, 0.0) for curves in PLOTS.values() for curve in curves]
    return series.subject not in flagged, -round(whole.stall or 0.0, 2), uses, str(series.subject)


def _facts(report: Report | None, nodes: Sequence[str], axis: Axis) -> Element:
    span = f", for {format_duration(axis.span_s)}" if axis.span_s > 0 else ""
    facts: dict[str, str | None] = {"Time": f"{utc(axis.start_wall_s)} UTC{span}"}
    if report is None or len(nodes) > 1:
        facts["Nodes"] = ", ".join(nodes) if len(nodes) <= _MOST_NAMED else str(len(nodes))
    else:
        host, info = report.host, report.node_info
        drivers = f"kubelet {report.kubelet_driver or 'unknown'}, runtime {report.runtime_driver or 'unknown'}"
        facts |= {
            "Kernel": host.kernel,
            "Cgroups": f"v{host.cgroup_version}",
            "Cgroup drivers": drivers if report.kubelet_driver or report.runtime_driver else None,
            "CPUs": str(host.cpu_count) if host.cpu_count else None,
            "Kubelet": info.kubelet_version if info else None,
            "Runtime": info.runtime_version if info else None,
        }
    return _pairs(((name, value) for name, value in facts.items() if value), "facts")


def _pairs(pairs: Iterable[tuple[str, str]], style: str) -> Element:
    return tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in pairs), class_=style)


def _events(events: Sequence[Event], anchors: _Anchors, axis: Axis) -> Element | None:
    """Return the list of events. If there are too many, rollouts are left out first."""
    if not events:
        return None
    shown = sorted(events, key=lambda event: event.lane == "rollouts")[:_MOST_EVENTS]
    items = []
    for event in sorted(shown, key=lambda event: event.marks[0].wall_s):
        first, last = (axis.time(event.marks[index].wall_s) for index in (0, -1))
        name = _name(event.subject, anchors) if event.subject else event.name
        when = tag("time", first if first == last else f"{first} to {last}")
        items.append(tag("li", when, " ", tag("span", name, f": {event.text}"), class_=event.lane))
    heading = ("" if len(shown) == len(events) else f"{len(shown)} of ") + counted(len(events), "event")
    state = {"open": ""} if len(events) <= _MOST_UNFOLDED_EVENTS else {}
    return tag("details", tag("summary", heading), tag("ol", *items), id="events", **state)


def _state(episode: Episode) -> str:
    if episode.finding.muted:
        return "muted"
    return "open" if episode.closed_wall_s is None else "cut off" if episode.is_cut_off else "closed"


def _tally(episodes: Sequence[Episode], report: Report | None) -> str:
    counts = Counter(map(_state, episodes))
    text = (", ".join(f"{count} {state}" for state, count in counts.items()) or "None") + "."
    if len(episodes) > _MOST_FINDINGS:
        text += f" The first {_MOST_FINDINGS} follow."
    if report and report.pending:
        text += f" Suspected at the end, but not yet confirmed: {', '.join(sorted(report.pending))}."
    return text


def _finding(episode: Episode, anchors: _Anchors, axis: Axis) -> Element:
    finding, closed_wall_s, state = episode.finding, episode.closed_wall_s, _state(episode)
    kind = finding.reason + "".join(f" · {part}" for part in (finding.resource, finding.cause) if part)
    opened = axis.time(episode.opened_wall_s)
    if closed_wall_s is None:
        when = f"Open since {opened}{episode.easing}"
    elif episode.is_cut_off:
        when = f"Opened at {opened}, and still open when the history broke off at {axis.time(closed_wall_s)}"
    else:
        lasted = format_duration(closed_wall_s - episode.opened_wall_s)
        when = f"Opened at {opened}. Closed at {axis.time(closed_wall_s)}, after {lasted}"
    badge = finding.severity if state == "open" else f"{state} {finding.severity}"
    evidence, fix = labelled(finding.evidence), finding.fix if closed_wall_s is None else None
    return tag(
        "article",
        tag("h3", tag("span", badge, class_="severity"), f" {kind}: ", _name(finding.subject, anchors)),
        tag("p", when + (f" · {owner_name(finding.subject)}" if finding.subject.workload else ""), class_="quiet"),
        tag("p", finding.message),
        tag("p", f"Unconfirmed: {finding.unconfirmed}.", class_="quiet") if finding.unconfirmed else None,
        tag("p", tag("strong", "Fix: "), fix.text) if fix else None,
        tag("pre", fix.command) if fix and fix.command else None,
        _pairs(evidence, "evidence") if evidence else None,
        class_=finding.severity + ("" if state == "open" else " over"),
    )


def _name(subject: Subject, anchors: _Anchors) -> Content:
    return tag("a", str(subject), href=f"#{anchors[subject]}") if subject in anchors else str(subject)


def _skipped(report: Report | None) -> list[Element]:
    if not (report and report.skipped):
        return []
    items = (
        tag("li", tag("strong", ", ".join(each.reasons) or each.check), f": {each.why}") for each in report.skipped
    )
    return [tag("h2", "Could not be checked"), tag("ul", *items, id="skipped")]


def _table(
    ranked: Sequence[Series], worst: _Diagnoses, marks: Sequence[Mark], anchors: _Anchors, with_nodes: bool
) -> Element:
    if not ranked:
        return tag("p", "None was found.")
    rows, marked = [], Counter(mark.subject for mark in marks if mark.kind == "oom-kill")
    for series in ranked:
        subject, whole = series.subject, series.whole
        kills = max(series.oom_kills or 0, marked[subject]) or series.oom_kills  # its row may predate them
        cells = {"Node": series.node or "unknown"} if with_nodes else {}
        cells |= {
            "Stalled": format_share(whole.stall),
            **dict(_use_cells(whole.values)),
            "OOM kills": "unknown" if kills is None else str(kills),
        }
        cells |= {"At its worst": _at_worst(worst.get(subject, ()))} if worst else {}
        name = tag("td", _name(subject, anchors), tag("span", " gone", class_="quiet") if series.is_gone else None)
        rows.append(tag("tr", name, *(tag("td", cell) for cell in cells.values())))
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in ("Container", *cells))))
    return tag("div", tag("table", head, tag("tbody", *rows)), class_="wide")


def _use_cells(values: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    for curve in (each for curves in PLOTS.values() for each in curves):
        if curve.column:
            yield curve.column, FORMATS[curve.unit](values.get(curve.counter))
        if curve.column and curve.limit_counter:
            yield curve.limit_title, FORMATS[curve.unit](curve.limit(values))


def _at_worst(diagnoses: Sequence[Diagnosis]) -> str:
    parts = [
        f"{TITLES.get(each.resource, each.resource)} {format_share(each.stall_share)}"
        + (f" ({each.label})" if each.label else "")
        for each in diagnoses
        if each.severity or (each.stall_share or 0.0) >= MINOR_SHARE
    ]
    return ", ".join(parts) or "-"


def _plots(plotted: Sequence[Series], count: int, anchors: _Anchors, axis: Axis) -> list[Content]:
    if not plotted:
        return [tag("p", "One reading gives no rates, so there are no plots.", class_="quiet") if count else None]
    sections = (
        tag(
            "section",
            tag("h3", str(series.subject)),
            charts(series.points, axis),
            id=anchors[series.subject],
        )
        for series in plotted
    )
    cut = f"The first {len(plotted)} of {counted(count, 'container')}, in the order of the table."
    return [
        tag("h2", "Each container over time"),
        tag("p", cut, class_="quiet") if len(plotted) < count else None,
        *sections,
    ]
