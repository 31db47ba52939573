"""`report`: one HTML page, of a node or of some pods on any nodes."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from cgwatch.api.common import Silence
from cgwatch.app.caps import within_caps
from cgwatch.app.fleet import names_pods, title_of
from cgwatch.app.reader import FOR_PLOTS, NodeReader
from cgwatch.app.scope import Scope
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.app.status import CommandResult, exit_status
from cgwatch.history.past import merged_timelines
from cgwatch.history.summary import FineSummary
from cgwatch.history.timeline import Timeline
from cgwatch.history.worst import WorstMoments
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.finding import Subject
from cgwatch.model.past import PastQuery
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.output.html.page import render
from cgwatch.output.reach import reach_line


class ReportResult(CommandResult, kw_only=True):
    html: str
    finding_count: int
    container_count: int


class NodePage(NamedTuple):
    """What a page shows of one node."""

    report: Report
    timeline: Timeline
    worst: dict[Subject, tuple[Diagnosis, ...]]
    warnings: list[str]


def report(site: Site, when: When) -> ReportResult:
    """The page shows one node, narrowed by -n. For pods that are named, a page of the past covers all their nodes."""
    if when.is_past and names_pods(query := site.past_query(FOR_PLOTS)):
        found = site.pasts(when)
        pages = site.ask(partial(_look, when, query), [node for node, past in found.by_node.items() if past.pods])
        if not pages.by_node:
            raise pages.failure("no agent of these pods answered")
        nodes = site.addressed(within_caps(site, list(pages.by_node.values())))
        return page_of(nodes, title_of(query), pages.silences + found.silences)
    about = PastQuery(namespace=site.typed_query.namespace and site.typed_query.parts()[2], step_s=FOR_PLOTS)
    page = site.ask_one(site.one_node(when).node, partial(_look, when, about))
    return page_of([site.addressed(within_caps(site, page))])


def _look(when: When, about: PastQuery, reader: NodeReader) -> NodePage:
    def keeps(subject: Subject) -> bool:
        return look.is_about(subject) and (subject.namespace is None or about.namespace in (None, subject.namespace))

    worst = WorstMoments()
    with reader.look(Question(diagnose="active"), when, about) as look:
        summary = FineSummary(keeps)
        for frame, report in look.steps(when.duration_s):
            summary.add(frame, report)
            worst.add(report)
        report = look.conclude()
    report = replace(report, containers=tuple(row for row in report.containers if keeps(row.subject)))
    warnings = [f"the recording is not whole. {look.damage}"] if look.damage else []
    warnings += look.past.notes if look.past else []
    moments = {subject: each for subject, each in worst.by_container().items() if keeps(subject)}
    return NodePage(report, look.whole_timeline(summary.timeline()), moments, warnings)


def page_of(nodes: Sequence[NodePage], title: str | None = None, silences: Sequence[Silence] = ()) -> ReportResult:
    """One node's page or, with a title, that of some pods on any nodes."""
    documents = [Scope().of_report(node.report) for node in nodes]
    timeline = merged_timelines([node.timeline for node in nodes])
    worst = {subject: each for node in nodes for subject, each in node.worst.items()}
    told = [why for node in nodes for why in node.warnings]
    told += [each.why for document in documents for each in document.doubts]
    notices = [f"{why[:1].upper()}{why[1:].rstrip('.')}." for why in dict.fromkeys((*told, *map(str, silences)))]
    page = render(None if title else nodes[0].report, timeline, worst, reach_line(documents), notices, title)
    findings = [episode.finding for episode in timeline.episodes if not episode.finding.muted]
    return ReportResult(
        answered_status=exit_status(findings),
        documents=documents,
        silences=silences,
        html=page,
        finding_count=len(findings),
        container_count=len(timeline.series),
    )
