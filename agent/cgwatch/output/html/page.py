"""The page that `cgwatch report` writes: findings first, then every container, then plots."""

import math
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element

import msgspec

from cgwatch import __version__
from cgwatch.history.timeline import Episode, Point, Series, Timeline, merged
from cgwatch.model.diagnosis import MINOR_SHARE, Diagnosis
from cgwatch.model.finding import SEVERITY_RANK, Subject
from cgwatch.model.report import Report
from cgwatch.model.text import counted, format_bytes, format_cores, format_duration, format_share, format_time
from cgwatch.output.html.charts import charts
from cgwatch.output.html.markup import Node, document, tag

_MOST_PLOTTED = 30  # keeps a full node's page small enough for a ticket
_HEADINGS = ("Container", "Stalled", "CPU use", "CPU limit", "Peak memory", "Memory limit", "OOM kills", "At its worst")

_Diagnoses = Mapping[Subject, Sequence[Diagnosis]]


def render(report: Report, history: Timeline, worst: _Diagnoses, reach: str, warnings: Sequence[str] = ()) -> str:
    """`report` is the last of those that `history` was given, and `worst` has each container's worst moments."""
    episodes = sorted(history.episodes, key=_urgency)
    flagged = {episode.finding.subject for episode in episodes if not episode.finding.muted}
    ranked = sorted(history.series.values(), key=lambda series: _interest(series, flagged))
    plotted = [series for series in ranked if series.points][:_MOST_PLOTTED]
    anchors = {series.row.subject: f"plot-{index}" for index, series in enumerate(plotted)}
    title = f"cgwatch report: {report.host.name or 'unnamed node'}"
    return document(
        title,
        files(__package__).joinpath("page.css").read_text("utf-8"),
        tag("h1", title),
        _facts(report, history),
        *(tag("p", warning, class_="notice") for warning in warnings),
        tag("h2", "Findings"),
        tag("p", _tally(episodes, report), id="tally"),
        tag("p", reach, class_="quiet", id="reach"),
        *(_finding(episode, anchors) for episode in episodes),
        *_skipped(report),
        tag("h2", "Containers"),
        _table(ranked, worst, anchors, report),
        *_plots(plotted, len(ranked), anchors, history),
        tag("footer", f"Written by cgwatch {__version__}. Limits are those that the kernel enforces. Times are UTC."),
    )


def _urgency(episode: Episode) -> tuple[bool, bool, int, float]:
    finding = episode.finding
    return (finding.muted, episode.closed_wall_s is not None, -SEVERITY_RANK[finding.severity], episode.opened_wall_s)


def _interest(series: Series, flagged: set[Subject]) -> tuple[bool, float, float, str]:
    whole = _whole(series)
    subject = series.row.subject
    return (subject not in flagged, -round(whole.stall or 0.0, 2), -(whole.use_cores or 0.0), str(subject))


def _whole(series: Series) -> Point:
    row, wall_s = series.row, series.seen_wall_s
    latest = Point(
        wall_s, wall_s, None, None, row.cpu_limit_cores, row.sample.working_set_bytes, row.memory_limit_bytes
    )
    return merged([*series.points, latest])


def _facts(report: Report, history: Timeline) -> Element:
    host, info = report.host, report.node_info
    span_s = history.end_wall_s - history.start_wall_s
    drivers = f"kubelet {report.kubelet_driver or 'unknown'}, runtime {report.runtime_driver or 'unknown'}"
    facts = {
        "Time": format_time(history.start_wall_s) + (f", for {format_duration(span_s)}" if span_s > 0 else ""),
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


def _tally(episodes: Sequence[Episode], report: Report) -> str:
    heard = [episode for episode in episodes if not episode.finding.muted]
    still_open = sum(episode.closed_wall_s is None for episode in heard)
    counts = {"open": still_open, "closed": len(heard) - still_open, "muted": len(episodes) - len(heard)}
    tally = ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "None"
    pending = f" Suspected at the end, but not yet confirmed: {', '.join(sorted(report.pending))}."
    return f"{tally}.{pending if report.pending else ''}"


def _finding(episode: Episode, anchors: dict[Subject, str]) -> Element:
    finding, closed_wall_s = episode.finding, episode.closed_wall_s
    kind = finding.reason + "".join(f" · {part}" for part in (finding.resource, finding.cause) if part)
    when = f"Open since {format_time(episode.opened_wall_s)}{episode.easing}"
    if closed_wall_s is not None:
        when = f"Closed at {format_time(closed_wall_s)}, after {format_duration(closed_wall_s - episode.opened_wall_s)}"
    workload = finding.subject.workload
    state = "muted " if finding.muted else "" if closed_wall_s is None else "closed "
    badge = state + finding.severity
    evidence = [(name, _plain(value)) for name, value in finding.evidence.items() if value is not None]
    return tag(
        "article",
        tag("h3", tag("span", badge, class_="severity"), f" {kind}: ", _name(finding.subject, anchors)),
        tag("p", when + (f" · {workload.kind} {workload.name}" if workload else ""), class_="quiet"),
        tag("p", finding.message),
        tag("p", f"Unconfirmed: {finding.unconfirmed}.", class_="quiet") if finding.unconfirmed else None,
        _pairs(evidence, "evidence") if evidence else None,
        tag("p", tag("strong", "Fix: "), finding.fix.text) if finding.fix else None,
        tag("pre", finding.fix.command) if finding.fix and finding.fix.command else None,
        class_=finding.severity + (" over" if state else ""),
    )


def _plain(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _name(subject: Subject, anchors: dict[Subject, str]) -> Node:
    return tag("a", str(subject), href=f"#{anchors[subject]}") if subject in anchors else str(subject)


def _skipped(report: Report) -> list[Element]:
    if not report.skipped:
        return []
    items = (
        tag("li", tag("strong", ", ".join(each.reasons) or each.check), f": {each.why}") for each in report.skipped
    )
    return [tag("h2", "Could not be checked"), tag("ul", *items, id="skipped")]


def _table(ranked: Sequence[Series], worst: _Diagnoses, anchors: dict[Subject, str], report: Report) -> Element:
    if not ranked:
        return tag("p", "None was found.")
    running = {row.subject for row in report.containers}
    rows = []
    for series in ranked:
        subject, whole = series.row.subject, _whole(series)
        cells = (
            "unknown" if whole.stall is None else f"{whole.stall:.1%}",
            format_cores(whole.use_cores),
            format_cores(whole.cpu_limit_cores),
            _size(whole.working_set_bytes),
            _size(whole.memory_limit_bytes),
            "unknown" if series.row.oom_kills is None else str(series.row.oom_kills),
            _at_worst(worst.get(subject, ())),
        )
        name = tag("td", _name(subject, anchors), None if subject in running else tag("span", " gone", class_="quiet"))
        rows.append(tag("tr", name, *(tag("td", cell) for cell in cells)))
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in _HEADINGS)))
    return tag("div", tag("table", head, tag("tbody", *rows)), class_="wide")


def _at_worst(diagnoses: Sequence[Diagnosis]) -> str:
    parts = [
        f"{each.resource} {format_share(each.stall_share)}" + (f" ({each.label})" if each.label else "")
        for each in diagnoses
        if each.severity or (each.stall_share or 0.0) >= MINOR_SHARE
    ]
    return ", ".join(parts) or "-"


def _size(size_bytes: float | None) -> str:
    return "unlimited" if size_bytes == math.inf else format_bytes(None if size_bytes is None else round(size_bytes))


def _plots(plotted: Sequence[Series], count: int, anchors: dict[Subject, str], history: Timeline) -> list[Node]:
    if not plotted:
        return [tag("p", "One reading gives no rates, so there are no plots.", class_="quiet") if count else None]
    sections = (
        tag(
            "section",
            tag("h3", str(series.row.subject)),
            charts(series.points, history.start_wall_s, history.end_wall_s),
            id=anchors[series.row.subject],
        )
        for series in plotted
    )
    cut = f"The first {len(plotted)} of {counted(count, 'container')}, in the order of the table."
    return [tag("h2", "Over time"), tag("p", cut, class_="quiet") if len(plotted) < count else None, *sections]
