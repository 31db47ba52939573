"""`top`: a row for each container, with its stall and its use."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from cgwatch.api.check import CheckDocument
from cgwatch.api.top import TopRow
from cgwatch.app.reader import FOR_PLOTS, NodeReader
from cgwatch.app.scope import PodFilter, stalls_in
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.app.status import CommandResult
from cgwatch.app.top_rows import Board, past_rows
from cgwatch.history.past import report_of
from cgwatch.model.doubt import TOO_SHORT
from cgwatch.model.past import Past
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.sources.fanout import Answers

_LOOK_S = 5.0  # long enough for an inspection to name the cause


_NodeTable = tuple[list[TopRow], CheckDocument]


class TopResult(CommandResult, kw_only=True):
    """A stall is what `top` is for, so only a doubt changes its status."""

    rows: list[TopRow]
    pasts: Sequence[Past] = ()
    is_live: bool = False  # more results may follow


def top(site: Site, when: When) -> TopResult:
    if when.is_past:
        pasts, scope = site.pasts(when, FOR_PLOTS), stalls_in(lambda *_: True)
        tables = {name: (past_rows(it), scope.of_report(report_of(it))) for name, it in pasts.by_node.items()}
        return replace(_result(site, Answers(tables, pasts.silences)), pasts=list(pasts.by_node.values()))
    holds, duration_s = site.selection.holds, _LOOK_S if when.duration_s is None else when.duration_s
    return _result(site, site.ask(lambda reader: next(_tables(holds, duration_s, False, reader))[0]))


def follow_top(site: Site, when: When) -> Iterator[TopResult]:
    """A result whenever a node has a new frame. A recording or a copy of a node gives only one."""
    for answers in site.follow(partial(_tables, site.selection.holds, when.duration_s, True)):
        tables = Answers({name: table for name, (table, _) in answers.by_node.items()}, answers.silences)
        yield replace(_result(site, tables), is_live=all(is_live for _, is_live in answers.by_node.values()))


def _result(site: Site, answers: Answers[_NodeTable]) -> TopResult:
    rows = [row for node_rows, _ in answers.by_node.values() for row in node_rows]
    documents = [document for _, document in answers.by_node.values()]
    return site.addressed(TopResult(rows=rows, documents=documents, silences=answers.silences))


def _tables(
    holds: PodFilter, duration_s: float | None, each_frame: bool, reader: NodeReader
) -> Iterator[tuple[_NodeTable, bool]]:
    """Yield the node's table, and whether the node goes on."""
    board, scope = Board(), stalls_in(holds)

    def table_of(report: Report) -> _NodeTable:
        if look.endless:  # the table shows a stall at once, and does not wait for it to be a finding
            report = replace(report, doubts=tuple(each for each in report.doubts if each.kind != TOO_SHORT))
        rows = [row for row in board.rows(report) if holds(row.namespace, row.pod)]
        return (rows, scope.of_report(report))

    with reader.look(Question(diagnose="all")) as look:
        for report in look.reports(duration_s):
            board.add(report)
            if each_frame and look.endless:
                yield table_of(report), True
        last = table_of(look.conclude())
    yield last, look.endless
