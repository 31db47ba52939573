"""`advise`: a change for each stalled workload. Its replicas on all nodes make one row."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from cgwatch.api.advise import AdviceRow
from cgwatch.api.check import CheckDocument
from cgwatch.app.caps import within_caps
from cgwatch.app.fleet import names_pods
from cgwatch.app.reader import NodeReader
from cgwatch.app.scope import PodFilter, stalls_in, unmeasured
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.app.status import CommandResult, exit_status
from cgwatch.history.past import superseded
from cgwatch.history.worst import WorstMoments
from cgwatch.model.diagnosis import STARTING, Diagnosis, worst_first
from cgwatch.model.finding import Fix, Subject
from cgwatch.model.past import Past, PastQuery
from cgwatch.model.question import Question
from cgwatch.recommend.merge import is_resize_of, joined
from cgwatch.topics.catalog import Harm, harm_key


class AdviseResult(CommandResult, kw_only=True):
    rows: list[AdviceRow]
    fixes: list[tuple[str, Fix]]  # the commands to run, each after the name of its container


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
    replicas = [each for node in nodes for each in node.replicas if each[0].subject not in outdated]
    documents = [node.document for node in nodes]
    rows = _rows(within_caps(site, replicas))
    return site.addressed(
        AdviseResult(
            answered_status=exit_status(rows),
            documents=documents,
            silences=answers.silences,
            rows=rows,
            fixes=list(_one_fix_each(rows)),
        )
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


def _rows(replicas: Iterable[Sequence[Diagnosis]]) -> list[AdviceRow]:
    """Worst first. Each replica is a container's diagnoses, and they may be those of several nodes.

    A container has a row for its worst resource, and one for each other that harms it.
    """
    groups: dict[tuple[str | None, ...], dict[str, list[Diagnosis]]] = {}
    for diagnosis in (each for replica in replicas for each in replica):
        subject = diagnosis.subject
        by_resource = groups.setdefault((subject.namespace, *_workload_of(subject), subject.container), {})
        by_resource.setdefault(diagnosis.resource, []).append(diagnosis)
    rows = []
    for by_resource in groups.values():
        worst, *others = worst_first(max(group, key=_harm) for group in by_resource.values())
        rows += [
            _row(each, by_resource[each.resource])
            for each in (worst, *(each for each in others if each.severity not in (None, "info")))
        ]
    return sorted(rows, key=_worst_first)


def _harm(diagnosis: Diagnosis) -> tuple[bool, int, bool, bool, float]:
    is_settled, rank, is_decided, share = diagnosis.harm
    return is_settled, rank, not diagnosis.muted, is_decided, share


def _worst_first(row: AdviceRow) -> tuple[Harm, float, str]:
    name = f"{row.namespace}/{row.workload}/{row.container}"
    return harm_key(row, row.reason, row.stall_share), -round(row.stall_share or 0.0, 3), name


def _workload_of(subject: Subject) -> tuple[str | None, str | None]:
    if subject.workload:
        return subject.workload.kind, subject.workload.name
    return ("Pod", subject.pod) if subject.pod else (None, subject.cgroup)


def _row(worst: Diagnosis, group: Sequence[Diagnosis]) -> AdviceRow:
    subject, advice = worst.subject, None
    if worst.advice and worst.severity and worst.excuse != STARTING:
        # They share one template, so it must do for the one that needs most.
        alike = (each.advice for each in group if each.label == worst.label and each.harm[:2] == worst.harm[:2])
        advice = max(filter(None, alike), key=lambda each: each.value or 0)
    cores = advice.value / 1000 if advice and advice.value and worst.resource == "cpu" else None
    kind, name = _workload_of(subject)
    is_cpu, use_cores = worst.resource == "cpu", worst.evidence.get("use_cores")
    return AdviceRow(
        namespace=subject.namespace,
        workload_kind=kind,
        workload=name,
        container=subject.container,
        replicas=len(group),
        pod=subject.pod,
        limit_cores=worst.limit if is_cpu else None,
        use_cores=use_cores if isinstance(use_cores, float) else None,
        stall_share=worst.stall_share,
        severity=worst.severity,
        muted=worst.muted,
        reason=worst.reason,
        cause=worst.label,
        change=advice.summary if advice else None,
        suggested_limit_cores=cores if advice and advice.kind != "request" else None,
        suggested_request_cores=cores if advice and advice.kind == "request" else None,
        message=worst.message,
        fix=advice.fix if advice else None,
        resource=worst.resource,
        limit=worst.limit_text,
    )


def _one_fix_each(rows: Sequence[AdviceRow]) -> Iterator[tuple[str, Fix]]:
    """Yield each container's name with its fixes. Its resizes become one command, so that it takes one rollout."""
    by_name: dict[str, list[tuple[Fix, bool]]] = {}
    for row in rows:
        if row.fix and row.severity in ("warning", "critical") and not row.muted:
            name = "/".join(filter(None, (row.namespace, row.workload, row.container)))
            by_name.setdefault(name, []).append((row.fix, is_resize_of(row.fix, Subject(row.namespace, row.pod))))
    for name, own in by_name.items():
        resizes = [fix for fix, is_resize in own if is_resize]
        yield from ((name, fix) for fix in (joined(resizes)[:1] if len(resizes) > 1 else resizes))
        yield from ((name, fix) for fix, is_resize in own if not is_resize)
