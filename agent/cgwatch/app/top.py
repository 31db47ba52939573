"""`top`: a row for each container, with its stall and its use."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from cgwatch.api.top import TopRow
from cgwatch.app.fleet import names_pods
from cgwatch.app.reader import FOR_PLOTS, NodeReader
from cgwatch.app.scope import PodFilter, stalls_in
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.app.status import CommandResult
from cgwatch.app.top_rows import BARS, Board, past_rows
from cgwatch.history.past import report_of
from cgwatch.model.doubt import TOO_SHORT
from cgwatch.model.past import Past
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.sources.fanout import Answers

_LOOK_S = 5.0  # long enough for an inspection to name the cause


class TopResult(CommandResult, kw_only=True):
    """A stall is what `top` is for, so only a doubt changes its status."""

    rows: list[TopRow]
    pasts: Sequence[Past] = ()
    is_live: bool = False  # more results may follow


def top(site: Site, when: When) -> TopResult:
    if when.is_past:
        query = site.past_query(FOR_PLOTS)
        answers = site.ask(lambda reader: _past_table(reader.past(when, query)), site.past_nodes())
        if names_pods(query) and not any(each.rows for each in answers.by_node.values()):
            site.pasts(when)  # which says why there is nothing
        return _joined(site, answers)
    holds, duration_s = site.selection.holds, _LOOK_S if when.duration_s is None else when.duration_s
    return _joined(site, site.ask(lambda reader: next(_tables(holds, duration_s, False, reader))))


def follow_top(site: Site, when: When) -> Iterator[TopResult]:
    """A result whenever a node has a new frame. A recording or a copy of a node gives only one."""
    return (_joined(site, each) for each in site.follow(partial(_tables, site.selection.holds, when.duration_s, True)))


def _joined(site: Site, answers: Answers[TopResult]) -> TopResult:
    nodes = answers.by_node.values()
    rows, documents = [row for each in nodes for row in each.rows], [each.documents[0] for each in nodes]
    is_live, pasts = all(each.is_live for each in nodes), [past for each in nodes for past in each.pasts]
    result = TopResult(rows=rows, documents=documents, silences=answers.silences, pasts=pasts, is_live=is_live)
    return site.addressed(result)


def _past_table(past: Past) -> TopResult:
    """Return one node's rows, with only the span of its past. All pasts of a cluster would take gigabytes."""
    span = Past(node=past.node, since_wall_s=past.since_wall_s, until_wall_s=past.until_wall_s)
    document = stalls_in(lambda *_: True).of_report(report_of(past))
    return TopResult(rows=past_rows(past), documents=[document], pasts=[span])


def _tables(holds: PodFilter, duration_s: float | None, each_frame: bool, reader: NodeReader) -> Iterator[TopResult]:
    board, scope = Board(), stalls_in(holds)

    def table_of(report: Report) -> TopResult:
        if look.endless:  # the table shows a stall at once, and does not wait for it to be a finding
            report = replace(report, doubts=tuple(each for each in report.doubts if each.kind != TOO_SHORT))
        rows = [row for row in board.rows(report) if holds(row.namespace, row.pod)]
        return TopResult(rows=rows, documents=[scope.of_report(report)], is_live=look.endless)

    with reader.look(Question(diagnose="all", last_frames=BARS)) as look:
        for report in look.reports(duration_s):
            board.add(report)
            if each_frame and look.endless:
                yield table_of(report)
        last = table_of(look.conclude())
    yield last
