"""The page that `cgwatch report` writes: the verdict, the worst problem, a timeline, the rest, and each container."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element

from cgwatch import __version__
from cgwatch.model.diagnosis import MINOR_SHARE
from cgwatch.model.finding import Subject
from cgwatch.model.past import Mark
from cgwatch.model.text import counted, format_duration, format_share
from cgwatch.output.html.axis import Axis, utc
from cgwatch.output.html.card import card
from cgwatch.output.html.charts import container_plots, resource_plots
from cgwatch.output.html.content import ContainerLine, Page, PageProblem
from cgwatch.output.html.events import event_counts, events_of
from cgwatch.output.html.lanes import timeline_figure
from cgwatch.output.html.markup import Content, document, pairs, prose, table, tag
from cgwatch.output.plot import FORMATS
from cgwatch.topics.catalog import PLOTS, TITLES

_MOST_PLOTTED = 30  # containers, which keeps a full node's page small enough for a ticket
_MOST_UNFOLDED_EVENTS = 15


def render(page: Page) -> str:
    """Return the page's HTML: one file that asks for nothing else."""
    assets = files(__package__)
    stylesheet, script = (assets.joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    return document(f"cgwatch report: {page.title}", stylesheet, script, *_Layout(page).body())


class _Layout:
    def __init__(self, page: Page) -> None:
        self._page, self._axis = page, Axis(page.timeline.start_wall_s, page.timeline.end_wall_s)
        plotted = [each for each in page.containers if each.series.points][:_MOST_PLOTTED]
        self._plotted = {each.series.subject: each for each in plotted}
        self._anchors = {subject: f"plot-{index}" for index, subject in enumerate(self._plotted)}
        self._marks: defaultdict[str | None, list[Mark]] = defaultdict(list)  # by pod
        for mark in page.timeline.marks:
            self._marks[mark.subject.pod_uid or mark.subject.cgroup].append(mark)

    def body(self) -> Iterator[Content]:
        page, axis = self._page, self._axis
        worst = [each for each in page.problems if each.is_serious][:1]
        others, span = (
            [each for each in page.problems if each not in worst],
            f", for {format_duration(axis.span_s)}" if axis.span_s > 0 else "",
        )
        yield tag("h1", f"cgwatch report: {page.title} ", tag("span", f"{utc(axis.start_wall_s)} UTC{span}"))
        yield tag(
            "section",
            tag("p", page.verdict, id="verdict"),
            _sentences([*page.unseen, *(() if worst else page.skipped)], "unseen"),
            id="summary",
            class_=page.tone,
        )
        yield from map(self._card, worst)
        if self._plotted:
            yield from (tag("h2", "Timeline"), timeline_figure(page, axis))
        yield self._events()
        if others:
            yield tag("h2", "Other problems, the most harmful first" if worst else "Minor and muted findings")
            yield from map(self._card, others)
        if worst and page.skipped:
            yield from (tag("h2", "Not checked"), _sentences(page.skipped, "skipped"))
        yield from self._containers()
        yield tag(
            "footer",
            pairs(page.facts),
            tag("p", page.reach, id="reach"),
            tag("p", f"Written by cgwatch {__version__}. Limits are those that the kernel enforces. Times are UTC."),
        )

    def _card(self, problem: PageProblem) -> Element:
        plots, subject = [], problem.subject
        if line := self._plotted.get(subject):
            marks = self._marks[subject.pod_uid or subject.cgroup]
            resource = problem.resource or ""
            plots = list(resource_plots(line, resource, problem.reason, marks, self._axis))
            if not plots and problem.is_serious:  # an exit has no plot of its own, and any resource may have caused it
                names = [resource] if resource in PLOTS else list(TITLES)
                plots = [each for name in names for each in resource_plots(line, name, None, marks, self._axis)]
        return card(problem, self._name(subject), plots, self._axis)

    def _name(self, subject: Subject) -> Element:
        anchor = self._anchors.get(subject)
        return tag(
            "a" if anchor else "span", str(subject), class_="subject", **{"href": f"#{anchor}"} if anchor else {}
        )

    def _events(self) -> Element | None:
        if not (events := events_of(self._page.timeline.marks)):
            return None
        items = []
        for event in events:
            first, last = (self._axis.time(event.marks[index].wall_s) for index in (0, -1))
            name = self._name(event.subject) if event.subject else event.name
            when = tag("time", first if first == last else f"{first} to {last}")
            items.append(tag("li", when, " ", tag("span", name, f": {event.text}"), class_=event.lane))
        state = {"open": ""} if len(events) <= _MOST_UNFOLDED_EVENTS else {}
        return tag(
            "details", tag("summary", f"Events: {event_counts(events)}"), tag("ol", *items), id="events", **state
        )

    def _containers(self) -> Iterator[Element]:
        lines = self._page.containers
        if not lines:
            return
        rows = [dict(self._cells(each)) for each in lines]
        yield tag("h2", "Containers")
        yield table(list(rows[0]), [list(each.values()) for each in rows])
        note = "A stall is that of the worst moment if the container has a problem, and else the mean."
        if not self._plotted:
            note = "One sample gives no rates, so there are no plots."
        elif len(self._plotted) < len(lines):
            note += f" Plots follow for {len(self._plotted)} of {counted(len(lines), 'container')}."
        yield tag("p", note, class_="quiet")
        for subject, line in self._plotted.items():
            plots = container_plots(line, self._marks[subject.pod_uid or subject.cgroup], self._axis)
            yield tag("section", tag("h3", str(subject)), *plots, id=self._anchors[subject], class_="container")

    def _cells(self, line: ContainerLine) -> Iterator[tuple[str, Content]]:
        state = tag("span", f" ({line.state})", class_="quiet") if line.state else None
        yield "Container", tag("span", self._name(line.series.subject), state)
        if self._page.names_nodes:
            yield "Node", line.series.node or "unknown"
        shares, values = sorted(line.stall_shares.items(), key=lambda each: -each[1]), line.series.whole.values
        stalls = [f"{TITLES[resource]} {format_share(share)}" for resource, share in shares if share >= MINOR_SHARE]
        yield "Stalled", ", ".join(stalls) or ("no" if shares else "unknown")
        for curve in (each for curves in PLOTS.values() for each in curves):
            if curve.column:
                yield curve.column, FORMATS[curve.unit](values.get(curve.counter))
            if curve.column and curve.limit_counter:
                yield curve.limit_title, FORMATS[curve.unit](curve.limit(values))
        yield "OOM kills", "unknown" if line.oom_kills is None else str(line.oom_kills)


def _sentences(sentences: Sequence[str], name: str) -> Element | None:
    return tag("ul", *(tag("li", *prose(each)) for each in sentences), id=name) if sentences else None
