"""`cgwatch advise`."""

import argparse
from collections.abc import Iterable

from cgwatch.cli.main import EXIT_CLEAR, EXIT_FINDING, EXIT_UNKNOWN
from cgwatch.cli.options import add_duration_or_since, add_output
from cgwatch.cli.session import add_inputs, open_session
from cgwatch.output.advice import Replica, Replicas, advice_rows, is_harmed, print_advice
from cgwatch.sources.session import Session


def configure(parser: argparse.ArgumentParser) -> None:
    add_view_options(parser)
    parser.add_argument("-n", "--namespace", help="only this namespace")
    add_inputs(parser)


def add_view_options(parser: argparse.ArgumentParser) -> None:
    add_duration_or_since(parser)
    add_output(parser, "csv")


def run(args: argparse.Namespace) -> int:
    with open_session(args, since_s=args.since) as session:
        return advise(collect_replicas(session, args.duration, args.namespace), args.output)


def collect_replicas(session: Session, duration_s: float, namespace: str | None = None) -> list[Replica]:
    replicas = Replicas()
    for _ in session.reports(duration_s):
        replicas.follow(session.node)
    return [each for each in replicas.all() if namespace in (None, each.diagnosis.subject.namespace)]


def advise(replicas: Iterable[Replica], output: str) -> int:
    """Print the replicas of one node or of several, and return the exit status."""
    rows = advice_rows(replicas)
    print_advice(rows, output)
    if rows and all(row.stall_share is None for row in rows):
        return EXIT_UNKNOWN
    return EXIT_FINDING if any(map(is_harmed, rows)) else EXIT_CLEAR
