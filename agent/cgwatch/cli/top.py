"""`cgwatch top`."""

import argparse
import sys
from collections.abc import Iterator

from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.options import add_output, duration
from cgwatch.cli.session import add_inputs, open_session
from cgwatch.output.top import SORTS, Board, TopRow, print_top
from cgwatch.sources.session import Session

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
    with open_session(args) as session:
        if is_live(args) and session.source.endless:
            from cgwatch.output.top_live import show_live

            show_live(follow_rows(session, args.duration, args.namespace), args.sort)
        else:
            print_top(last_rows(session, args.duration, args.namespace), args.output, args.sort)
    return EXIT_CLEAR


def follow_rows(session: Session, duration_s: float | None, namespace: str | None = None) -> Iterator[list[TopRow]]:
    """The rows after each frame."""
    board = Board()
    for _ in session.reports(duration_s):
        board.follow(session.node)
        yield _within(board.rows(session.node), namespace)


def last_rows(session: Session, duration_s: float | None, namespace: str | None = None) -> list[TopRow]:
    board = Board()
    for _ in session.reports(_LOOK_S if duration_s is None else duration_s):
        board.follow(session.node)
    return _within(board.rows(session.node), namespace)


def _within(rows: list[TopRow], namespace: str | None) -> list[TopRow]:
    return [row for row in rows if namespace in (None, row.subject.namespace)]
