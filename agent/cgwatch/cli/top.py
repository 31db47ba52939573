"""`cgwatch top`."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from cgwatch.cli.answer import exit_status, in_namespace, print_doubts, stalls_in
from cgwatch.cli.inputs import add_inputs, open_look
from cgwatch.cli.options import add_output, duration
from cgwatch.model.doubt import TOO_SHORT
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
    parser.add_argument(
        "--duration", type=duration, help="how long to look (default: until you quit, or 5s for one table)"
    )
    parser.add_argument("--sort", choices=SORTS, default="stall", help="the order of rows (default: stall)")
    add_output(parser)


def is_live(args: argparse.Namespace) -> bool:
    return not args.once and args.output == "table" and sys.stdout.isatty()


def run(args: argparse.Namespace) -> int:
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


def status_of(nodes: Sequence[NodeTop]) -> int:
    """A stall is what `top` is for, so only a doubt changes its status."""
    print_doubts(node.document for node in nodes)
    return exit_status((), [doubt for node in nodes for doubt in node.document.doubts])
