"""`report`: the content of one page, of a node or of some pods on any nodes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from cgwatch.api.common import Silence
from cgwatch.app.caps import within_caps
from cgwatch.app.down import with_testimony
from cgwatch.app.fleet import names_pods, title_of
from cgwatch.app.problems import in_order, problems_of, verdict
from cgwatch.app.reader import FOR_PLOTS, NodeReader
from cgwatch.app.scope import Scope
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.app.status import CommandResult, exit_status
from cgwatch.history.past import merged_timelines, superseded
from cgwatch.history.stall_curves import StallCurves
from cgwatch.history.summary import FineSummary
from cgwatch.history.timeline import Timeline
from cgwatch.model.errors import UserError
from cgwatch.model.finding import Graded, Subject
from cgwatch.model.past import Past, PastPod, PastQuery
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.output.html.content import ContainerLine, Page
from cgwatch.output.reach import reach_line

_MOST_NAMED_NODES = 5


class ReportResult(CommandResult, kw_only=True):
    page: Page


class NodePage(NamedTuple):
    """What was seen of one node."""

    report: Report
    timeline: Timeline
    stalls: StallCurves
    warnings: Sequence[str] = ()
    pods: Sequence[PastPod] | None = None  # from its history, if that is what was read

    @property
    def gone_uids(self) -> set[str]:
        deleted = {str(each.subject.pod_uid) for each in self.timeline.marks if each.kind == "deleted"}
        ended = (each for each in self.pods or () if each.is_gone and each.last_wall_s < self.timeline.end_wall_s)
        return deleted | {each.pod.uid for each in ended}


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
    page = site.ask_one(_node_of(site, when), partial(_look, when, about))
    page = page if when.is_past else with_testimony(site, page)
    return page_of([site.addressed(within_caps(site, page))])


def _node_of(site: Site, when: When) -> str:
    site.selects_down_pods = True
    if not when.is_past and (site.selection.pods == () or site.selection.why_empty):
        raise UserError(
            site.selection.why_empty or "none of these pods has a node, so there is no page; `explain` says why"
        )
    return site.one_node(when).node


def _look(when: When, about: PastQuery, reader: NodeReader) -> NodePage:
    def keeps(subject: Subject) -> bool:
        return look.is_about(subject) and (subject.namespace is None or about.namespace in (None, subject.namespace))

    stalls = StallCurves()
    with reader.look(Question(diagnose="active", explain=True), when, about) as look:
        summary = FineSummary(keeps)
        for frame, report in look.steps(when.duration_s):
            summary.add(frame, report)
            stalls.add(report)
        report = look.conclude()
    report = replace(
        report,
        containers=tuple(row for row in report.containers if keeps(row.subject)),
        explanations=tuple(each for each in report.explanations if keeps(each.subject)),
    )
    warnings = [f"the recording is not whole. {look.damage}"] if look.damage else []
    if past := look.past:
        warnings += past.notes
        stalls.add_stored(each for each in past.findings if past.since_wall_s <= each.worst_wall_s <= past.until_wall_s)
    return NodePage(report, look.whole_timeline(summary.timeline()), stalls, warnings, past.pods if past else None)


def page_of(nodes: Sequence[NodePage], title: str | None = None, silences: Sequence[Silence] = ()) -> ReportResult:
    """One node's page or, with a title, that of some pods on any nodes."""
    documents = [Scope().of_report(node.report) for node in nodes]
    timeline = merged_timelines([node.timeline for node in nodes])
    history = Past(
        node=None, since_wall_s=0.0, until_wall_s=0.0, pods=[pod for node in nodes for pod in node.pods or ()]
    )
    remarks = {
        subject: f"The change may have been made already: the newest pod, {newest.name}, has other resources."
        for subject, newest in superseded([history]).items()
    }
    problems = [
        each
        for node in nodes
        for each in problems_of(node.report, node.timeline, node.gone_uids, remarks, node.pods is not None)
    ]
    problems.sort(key=in_order)
    places = {each.subject: place for place, each in reversed(list(enumerate(problems)))}
    containers = sorted(
        (line for node in nodes for line in _containers(node)),
        key=lambda line: (places.get(line.series.subject, len(problems)), *_by_load(line)),
    )
    doubts = [each.why for document in documents for each in document.doubts]
    unseen = _sentences([*(why for node in nodes for why in _unseen(node, doubts)), *doubts, *map(str, silences)])
    skipped = _sentences(
        f"{each.why} ({', '.join(each.reasons) or each.check})"
        for document in documents
        for each in document.skipped
        if each.why not in doubts
    )
    sentence, tone = verdict(problems, bool(unseen or timeline.gaps), bool(skipped))
    page = Page(
        title=title or nodes[0].report.host.name or "unnamed node",
        verdict=sentence,
        tone=tone,
        unseen=unseen,
        skipped=skipped,
        reach=reach_line(documents),
        facts=_facts([node.report for node in nodes], title is not None),
        problems=problems,
        containers=containers,
        timeline=timeline,
        names_nodes=title is not None,
    )
    found: list[Graded] = [*problems, *(episode.finding for episode in timeline.episodes)]
    return ReportResult(
        answered_status=exit_status(found, doubts=[each for each in problems if each.is_down]),
        documents=documents,
        silences=silences,
        page=page,
    )


def _unseen(node: NodePage, doubts: Sequence[str]) -> Iterator[str]:
    """Yield what else than the report's doubts a reader must know before trusting a page without warnings."""
    yield from node.warnings
    if not node.timeline.series and not doubts:
        yield "no running container was found"
    elif node.report.is_copy:
        yield "this is a copy with one sample, so stalls and rates were not measured"
    if node.report.pending:
        yield f"suspected at the end, but not yet confirmed: {', '.join(sorted(node.report.pending))}"


def _sentences(phrases: Iterable[str]) -> list[str]:
    return [f"{each[:1].upper()}{each[1:].rstrip('.')}." for each in dict.fromkeys(phrases)]


def _containers(node: NodePage) -> Iterator[ContainerLine]:
    marked = Counter[Subject]()
    for mark in node.timeline.marks:
        marked[mark.subject] += mark.oom_kills
    explained, gone_uids = {each.subject: each.resources for each in node.report.explanations}, node.gone_uids
    for subject, series in node.timeline.series.items():
        at_worst = {each.resource: each.stall_share for each in explained.get(subject, ()) if each.stall_share}
        yield ContainerLine(
            series=series,
            state="pod deleted" if subject.pod_uid in gone_uids else "not running" if series.is_gone else "",
            stall_shares=(series.whole.stalls if series.points else {}) | at_worst,
            stall_curves=node.stalls.of(series),
            oom_kills=max(series.oom_kills or 0, marked[subject]) or series.oom_kills,  # its row may predate them
        )


def _by_load(line: ContainerLine) -> tuple[float, float, str]:
    use_cores = line.series.whole.values.get("cpu_used_s", 0.0)
    return -round(max(line.stall_shares.values(), default=0.0), 2), -use_cores, str(line.series.subject)


def _facts(reports: Sequence[Report], is_of_pods: bool) -> list[tuple[str, str]]:
    if is_of_pods:
        names = sorted(each.host.name or "unnamed" for each in reports)
        return [("Nodes", ", ".join(names) if len(names) <= _MOST_NAMED_NODES else str(len(names)))]
    report = reports[0]
    host, info = report.host, report.node_info
    drivers = f"kubelet {report.kubelet_driver or 'unknown'}, runtime {report.runtime_driver or 'unknown'}"
    facts = {
        "Kernel": host.kernel,
        "Cgroups": f"v{host.cgroup_version}",
        "Cgroup drivers": drivers if report.kubelet_driver or report.runtime_driver else None,
        "CPUs": str(host.cpu_count) if host.cpu_count else None,
        "Kubelet": info.kubelet_version if info else None,
        "Runtime": info.runtime_version if info else None,
    }
    return [(name, value) for name, value in facts.items() if value]
