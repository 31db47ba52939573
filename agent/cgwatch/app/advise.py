"""`advise`: a change for each stalled workload. Its replicas on all nodes make one row."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from cgwatch.api.check import CheckDocument
from cgwatch.app.fleet import Fleet, names_pods
from cgwatch.app.reader import NodeReader
from cgwatch.app.scope import PodFilter, stalls_in, unmeasured
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.app.status import CommandResult, exit_status
from cgwatch.history.past import superseded
from cgwatch.history.worst import WorstMoments
from cgwatch.kube.agents import is_forbidden
from cgwatch.kube.bounds import read_bounds
from cgwatch.kube.kubectl import KubectlError
from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.past import Past, PastQuery
from cgwatch.model.question import Question
from cgwatch.output.advice import AdviceRow, advice_rows, resizes_itself, with_fix
from cgwatch.recommend.bounds import Bounds, bounded


class AdviseResult(CommandResult, kw_only=True):
    rows: list[AdviceRow]


class _NodeAdvice(NamedTuple):
    replicas: list[tuple[Diagnosis, ...]]  # each container's worst moment, by resource
    document: CheckDocument
    past: Past | None = None


def advise(site: Site, when: When) -> AdviseResult:
    if when.is_past:  # the query narrows it, since the history knows pods that are gone
        query = site.past_query()
        answers = site.ask(
            partial(_look, when, query, lambda namespace, _: query.namespace in (None, namespace)), site.past_nodes()
        )
        if names_pods(query) and not any(each.document.containers for each in answers.by_node.values()):
            site.pasts(when)  # which says why there is nothing
    else:
        answers = site.ask(partial(_look, when, PastQuery(), site.selection.holds))
    nodes = answers.by_node.values()
    outdated = superseded([node.past for node in nodes if node.past])  # somebody has acted on these already
    rows = advice_rows(each for node in nodes for each in node.replicas if each[0].subject not in outdated)
    documents = [node.document for node in nodes]
    rows = list(map(_reviewer(site), rows)) if isinstance(site, Fleet) else rows
    return site.addressed(
        AdviseResult(answered_status=exit_status(rows), documents=documents, silences=answers.silences, rows=rows)
    )


def _look(when: When, about: PastQuery, holds: PodFilter, reader: NodeReader) -> _NodeAdvice:
    worst = WorstMoments()
    with reader.look(Question(diagnose="active"), when, about) as look:
        for report in look.reports(when.duration_s):
            worst.add(report)
        document = stalls_in(holds).of_report(look.conclude())
    found = worst.by_container().items()
    replicas = [each for subject, each in found if holds(subject.namespace, subject.pod) and look.is_about(subject)]
    shares = [each.stall_share for replica in replicas for each in replica]
    return _NodeAdvice(replicas, unmeasured(document, shares, replicas[0][0].message if replicas else ""), look.past)


def _reviewer(fleet: Fleet) -> Callable[[AdviceRow], AdviceRow]:
    """Holds each resize to its namespace's LimitRanges and quotas, which no agent may read."""
    bounds_in = cache(partial(read_bounds, fleet.kubectl))

    def review(row: AdviceRow) -> AdviceRow:
        if not (row.fix and row.namespace and resizes_itself(row)) or bounds_in(row.namespace) == Bounds():
            return row
        try:
            item = fleet.kubectl.get("pod", row.pod, f"--namespace={row.namespace}")
        except KubectlError as error:
            if not is_forbidden(error):
                raise
            return row
        return (
            with_fix(row, *bounded(row.fix, convert_pod(item), bounds_in(row.namespace), row.replicas)) if item else row
        )

    return review
