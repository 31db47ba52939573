"""`explain`: why one pod is slow or died, and what to change."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cgwatch.api.check import CheckDocument, NodeEntry
from cgwatch.app.caps import within_caps
from cgwatch.app.down import off_the_nodes, unscheduled, with_testimony
from cgwatch.app.fleet import NO_POD_NAMED, Fleet, names_pods, title_of, worst_past_pod
from cgwatch.app.reader import FOR_PLOTS, NodeReader, find_pod
from cgwatch.app.scope import Scope, reasons_of, unmeasured
from cgwatch.app.site import PodAt, Site
from cgwatch.app.span import When
from cgwatch.app.status import EXIT_UNKNOWN, CommandResult, exit_status, worst_status
from cgwatch.history.marks import resized
from cgwatch.history.past import report_of, superseded
from cgwatch.history.summary import FineSummary
from cgwatch.history.timeline import Episode, Timeline
from cgwatch.kube.origins import limit_origins
from cgwatch.model.doubt import COVERAGE, NOT_JUDGED, SHORT_HISTORY, Doubt, Reach
from cgwatch.model.errors import UserError
from cgwatch.model.explanation import ContainerExplanation, Explanation
from cgwatch.model.finding import DOWN, is_alarm
from cgwatch.model.frame import Focus
from cgwatch.model.past import Past, PastPod, PastQuery
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.model.text import format_time
from cgwatch.sources.look import Look

SAMPLE_S = 8.0
_PATIENCE_S = 10.0  # for a capture that waits behind someone else's


@dataclass(frozen=True)
class ExplainRequest:
    when: When
    container: str | None = None
    target_share: float | None = None  # the stall to size a limit for


class ExplainResult(CommandResult, kw_only=True):
    explanations: tuple[ContainerExplanation, ...]
    timeline: Timeline
    pod_document: CheckDocument  # of the pod that is explained
    is_of_past: bool
    pasts: Sequence[Past] = ()  # from the agents' history
    title: str | None = None  # of the pods in `pasts`, where a whole cluster was searched for them
    changes_since: Sequence[str] = ()  # sentences on what newer pods have already


def explain(site: Site, request: ExplainRequest) -> ExplainResult:
    if request.when.is_past and isinstance(site, Fleet):
        return site.addressed(within_caps(site, _explain_worst_past_pod(site, request)))
    site.selects_down_pods = True
    if not isinstance(site, Fleet):
        result = _explain_pod(site, request, site.one_pod())
    elif site.selection.pods == ():
        return site.addressed(_explain_off_the_nodes(site))
    else:
        result = _with_origins(site, with_testimony(site, _explain_worst_pod(site, request)))
    return site.addressed(within_caps(site, result))


def _explain_worst_pod(fleet: Fleet, request: ExplainRequest) -> ExplainResult:
    """Explain one pod, and add what was not seen of the others. One healthy replica is no all-clear for them."""
    worst = fleet.worst_pod()
    result, reports = _explain_pod(fleet, request, worst), fleet.replica_reports
    scope = Scope(reasons_of("workload"), fleet.selection.holds)
    others = [scope.of_document(report) for node, report in reports.by_node.items() if node != worst.node]
    own = replace(result.pod_document, doubts=[*result.doubts, *_missing_replicas(fleet)])
    return replace(result, documents=[own, *others], silences=reports.silences)


def _missing_replicas(fleet: Fleet) -> Iterator[Doubt]:
    """Yield a doubt if some of the pods that were asked about have no node, or cannot be created."""
    if found := [each for each in off_the_nodes(fleet) if not each.muted]:
        more = f" `check` lists {len(found) - 1} more." if found[1:] else ""
        yield Doubt(NOT_JUDGED, f"{found[0].subject}: {found[0].message}{more}", (DOWN,))


def _explain_off_the_nodes(fleet: Fleet) -> ExplainResult:
    """Explain why none of the pods that were named has a node, or why their workload has no pod at all."""
    waiting = fleet.selection.unplaced
    found = [unscheduled(waiting[0])] if waiting else off_the_nodes(fleet)
    if not found:
        raise UserError(fleet.selection.why_empty)
    finding, now_wall_s = found[0], time.time()
    now = format_time(now_wall_s)
    reach = Reach(("exits",), now, now, 0.0, pods=int(finding.subject.pod is not None), containers=0)
    document = CheckDocument(now, NodeEntry(None, 0, None, None), [], [], reach)
    return ExplainResult(
        answered_status=EXIT_UNKNOWN,
        explanations=(),
        timeline=Timeline(episodes=[Episode(finding, finding.since_wall_s or now_wall_s, finding.severity)]),
        pod_document=document,
        is_of_past=False,
    )


def _with_origins(fleet: Fleet, result: ExplainResult) -> ExplainResult:
    """Return the result with notes on who set the limits of its worst container, if something ails that."""
    if not result.explanations or not is_alarm(worst := result.explanations[0].resources[0]):
        return result
    first, *others = result.explanations
    notes = limit_origins(fleet.kubectl, str(worst.namespace), str(worst.pod), str(worst.container), time.time())
    resources = (replace(worst, notes=[*worst.notes, *notes]), *first.resources[1:])
    return replace(result, explanations=(replace(first, resources=resources), *others))


def _explain_worst_past_pod(fleet: Fleet, request: ExplainRequest) -> ExplainResult:
    """The worst pod in detail, with the history of all the pods that the target had in that span."""
    query = fleet.past_query()
    if not names_pods(query):
        raise UserError(NO_POD_NAMED)
    answers = fleet.pasts(request.when, FOR_PLOTS)
    node, worst = worst_past_pod(answers.by_node)
    explained = _explain_pod(fleet, request, PodAt(node, worst.pod.namespace, worst.pod.name))
    pasts = [each for each in answers.by_node.values() if each.pods]
    # A workload may have had pods in the gap of any node.
    documents = [
        Scope().of_report(report_of(each)) for each in (pasts if query.kind == "Pod" else answers.by_node.values())
    ]
    told = [doubt for document in documents for doubt in document.doubts]
    own = [each for each in explained.pod_document.doubts if each.kind != SHORT_HISTORY and each not in told]
    documents.append(replace(explained.pod_document, doubts=own))
    findings = [each.finding for past in pasts for each in past.findings if each.finding.subject.pod]
    return replace(
        explained,
        answered_status=worst_status([explained.answered_status, exit_status(findings)]),
        documents=documents,
        silences=answers.silences,
        pasts=pasts,
        title=title_of(query),
        changes_since=list(_changes_since(worst, pasts)),
    )


def _changes_since(explained: PastPod, pasts: list[Past]) -> Iterator[str]:
    specs = {each.name: each.spec for each in explained.pod.containers}
    for subject, newest in superseded(pasts).items():
        if subject.pod_uid == explained.pod.uid:
            spec = next(each.spec for each in newest.containers if each.name == subject.container)
            change = f"{subject.container}: {resized(specs[str(subject.container)], spec)}"
            yield f"The change may have been made already. In the newest pod, {newest.name}, {change}."


def _explain_pod(site: Site, request: ExplainRequest, pod: PodAt) -> ExplainResult:
    focus = pod.focus(request.container, request.when.duration_s or SAMPLE_S)
    return site.ask_one(pod.node, partial(_look, request, focus))


def _look(request: ExplainRequest, focus: Focus, reader: NodeReader) -> ExplainResult:
    about = PastQuery(namespace=focus.namespace, kind="Pod", name=focus.pod or "", step_s=FOR_PLOTS)
    summary = FineSummary(focus.holds)
    with reader.look(
        Question(focus=focus, explain=True, target_share=request.target_share), request.when, about
    ) as look:
        if look.endless:
            _watch(look, focus, summary)
        else:
            for frame, report in look.steps():
                summary.add(frame, report)
        report = look.conclude()
    timeline = look.whole_timeline(summary.timeline())
    if look.past and not timeline.series and not look.past.pods:
        raise UserError(f"no pod {focus.pod} in this node's history{''.join(f'; {d.why}' for d in report.doubts[:1])}")
    if look.past and look.past.pods:
        find_pod(report, focus)
    elif not look.past:
        _insist_on_one_pod(report, timeline, focus, past=not look.endless)
    document = _of_pod(report, focus, len(timeline.series) if look.past else len(report.explanations))
    document = _measured(document, report, timeline)
    explanations = [each for container in report.explanations for each in container.resources]
    if not look.past:
        document = replace(document, doubts=[*document.doubts, *_not_serving(explanations)])
    return ExplainResult(
        answered_status=exit_status([*explanations, *(episode.finding for episode in timeline.episodes)]),
        documents=[document],
        explanations=report.explanations,
        timeline=timeline,
        pod_document=document,
        is_of_past=not (look.endless or report.is_copy),
        pasts=[look.past] if look.past else [],
    )


def _not_serving(explanations: Sequence[Explanation]) -> Iterator[Doubt]:
    """Yield a doubt for a running container that is not ready or keeps restarting, unless there is a warning."""
    for each in () if any(map(is_alarm, explanations)) else explanations:
        if each.reason == DOWN and each.running and not each.muted and each.evidence.get("is_down"):
            yield Doubt(NOT_JUDGED, f"{each.container} is not ready, or keeps restarting", (DOWN,))


def _measured(document: CheckDocument, report: Report, timeline: Timeline) -> CheckDocument:
    """Without an explanation there is only a finding that closed or is mere info, or usage without its frames."""
    explanations = [each for container in report.explanations for each in container.resources]
    if any(map(is_alarm, explanations)):  # a death has no stall to measure
        return document
    stalls = [point.stall for series in timeline.series.values() for point in series.points]
    shares = [each.stall_share for each in explanations] or stalls or [None]
    why = next((each.message for each in explanations if each.resource != "exits"), "none of its containers is running")
    return unmeasured(document, shares, why)


def _watch(look: Look, focus: Focus, summary: FineSummary) -> None:
    for frame, report in look.steps():
        summary.add(frame, report)
        look.show_progress(report.age_s, focus.capture_s)
        if not summary.series:
            find_pod(report, focus)  # one that is only crash-looping is worth the wait
        if report.age_s >= focus.capture_s + (_PATIENCE_S if report.is_waiting else 0.0):
            break


def _of_pod(report: Report, focus: Focus, container_count: int) -> CheckDocument:
    rows = tuple(row for row in report.containers if focus.holds(row.subject))
    # Another pod's missing cgroup is no doubt about one that has been explained and has gone.
    skipped = tuple(each for each in report.skipped if each.check != COVERAGE or not report.explanations)
    document = Scope(reasons_of("workload")).of_report(replace(report, containers=rows, skipped=skipped))
    reach = document.reach and replace(document.reach, containers=container_count, pods=1)
    return replace(document, reach=reach)


def _insist_on_one_pod(report: Report, timeline: Timeline, focus: Focus, past: bool) -> None:
    namespaces = sorted({str(each.subject.namespace) for each in report.explanations})
    if len(namespaces) > 1:
        raise UserError(f"there is a pod {focus.pod} in each of {', '.join(namespaces)}: choose one with -n")
    if not namespaces and not timeline.episodes:
        asked = find_pod(report, focus)
        states = (f"{c.name} is {c.waiting_reason or c.state}" for c in (asked.pod.containers if asked.pod else ()))
        hint = "" if past else "; --since looks at the past"
        raise UserError(f"no running container of {asked.subject} has a cgroup here ({', '.join(states)}){hint}")
