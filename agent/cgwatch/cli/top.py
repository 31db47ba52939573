"""`cgwatch top`."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from cgwatch.cli.answer import exit_status, in_namespace, print_doubts, stalls_in
from cgwatch.cli.inputs import FOR_PLOTS, add_inputs, open_look, past_of
from cgwatch.cli.options import add_output, duration
from cgwatch.cli.span import add_span, asks_for_past
from cgwatch.model.doubt import TOO_SHORT
from cgwatch.model.past import Past, PastQuery
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.output.top import SORTS, Board, NodeTop, print_top

_LOOK_S = 5.0  # long enough for an inspection to name the cause


def configure(parser: argparse.ArgumentParser) -> None:
    add_view_options(parser)
    parser.add_argument("-n", "--namespace", help="only this namespace")
    add_inputs(parser)


def add_view_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--once", action="store_true", help="print one table and exit, as it does when piped")
    when = parser.add_mutually_exclusive_group()
    when.add_argument(
        "--duration", type=duration, help="how long to look (default: until you quit, or 5s for one table)"
    )
    add_span(parser, instead_of=when)
    parser.add_argument("--sort", choices=SORTS, default="stall", help="the order of rows (default: stall)")
    add_output(parser)


def is_live(args: argparse.Namespace) -> bool:
    return not args.once and args.output == "table" and sys.stdout.isatty()


def run(args: argparse.Namespace) -> int:
    if asks_for_past(args):
        return show_past([past_of(args, PastQuery(namespace=args.namespace, step_s=FOR_PLOTS))], args)
    updates = follow(args, in_namespace(args.namespace), is_live(args))
    first, is_last = next(updates)
    if is_last:
        return show([first], args)
    from cgwatch.output.top_live import show_live

    latest = show_live(([node] for node, _ in chain([(first, False)], updates)), args.sort)
    return status_of(latest)


def follow(
    args: argparse.Namespace, holds: Callable[[str | None, str | None], bool], live: bool
) -> Iterator[tuple[NodeTop, bool]]:
    """One node's table, and whether it is the last. Only if `live`, on a node that goes on, is there more than one."""
    board, scope = Board(), stalls_in(holds)

    def table_of(report: Report) -> NodeTop:
        if look.endless:  # the table shows a stall at once, and does not wait for it to be a finding
            report = replace(report, doubts=tuple(each for each in report.doubts if each.kind != TOO_SHORT))
        rows = [row for row in board.rows(report) if holds(row.subject.namespace, row.subject.pod)]
        return NodeTop(rows, scope.of_report(report))

    with open_look(args, Question(diagnose="all")) as look:
        live = live and look.endless
        for report in look.reports(_LOOK_S if args.duration is None and not live else args.duration):
            board.add(report)
            if live:
                yield table_of(report), False
        last = table_of(look.conclude())
    yield last, True


def show(nodes: Sequence[NodeTop], args: argparse.Namespace) -> int:
    """Print one table for one node or for several, and return the exit status."""
    print_top(nodes, args.output, args.sort)
    return status_of(nodes)


def show_past(pasts: Sequence[Past], args: argparse.Namespace) -> int:
    from cgwatch.history.past import report_of
    from cgwatch.output.past import span_line
    from cgwatch.output.top_past import past_rows

    nodes = [NodeTop(past_rows(each), stalls_in(in_namespace(None)).of_report(report_of(each))) for each in pasts]
    print_top(nodes, args.output, args.sort)
    if args.output == "table":
        print(f"{span_line(pasts)} STALL and CPU are means; HISTORY and MEMORY are peaks.", file=sys.stderr)
    return status_of(nodes)


def status_of(nodes: Sequence[NodeTop]) -> int:
    """A stall is what `top` is for, so only a doubt changes its status."""
    print_doubts(node.document for node in nodes)
    return exit_status((), [doubt for node in nodes for doubt in node.document.doubts])
