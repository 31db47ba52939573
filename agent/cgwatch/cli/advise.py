"""`cgwatch advise`."""

import argparse
from collections.abc import Iterable, Sequence

from cgwatch.cli.main import EXIT_CLEAR, EXIT_FINDING, EXIT_UNKNOWN
from cgwatch.cli.options import add_duration_or_since, add_output
from cgwatch.cli.session import add_inputs, open_session
from cgwatch.model.view import NodeView
from cgwatch.output.advice import Replica, Replicas, advice_rows, is_harmed, print_advice
from cgwatch.sources.session import Session
from cgwatch.stderr import print_error


def configure(parser: argparse.ArgumentParser) -> None:
    add_view_options(parser)
    parser.add_argument("-n", "--namespace", help="only this namespace")
    add_inputs(parser)


def add_view_options(parser: argparse.ArgumentParser) -> None:
    add_duration_or_since(parser)
    add_output(parser, "csv")


def run(args: argparse.Namespace) -> int:
    with open_session(args, since_s=args.since) as session:
        replicas = collect_replicas(session, args.duration, args.namespace)
        return advise(replicas, args.output, doubts_about(session.node))


def collect_replicas(session: Session, duration_s: float, namespace: str | None = None) -> list[Replica]:
    replicas = Replicas()
    for _ in session.reports(duration_s):
        replicas.follow(session.node)
    return [each for each in replicas.all() if namespace in (None, each.diagnosis.subject.namespace)]


def doubts_about(node: NodeView) -> list[str]:
    """Why this node's replicas may not be all of them."""
    if node.pod_feed.state != "stale":
        return []
    where = f" on {node.host.name}" if node.host.name else ""
    return [f"the pod data is stale{where}, so newer containers are missing: {node.pod_feed.error}"]


def advise(replicas: Iterable[Replica], output: str, doubts: Sequence[str] = ()) -> int:
    """Print the replicas of one node or of several, and return the exit status."""
    rows = advice_rows(replicas)
    print_advice(rows, output)
    for doubt in doubts:
        print_error(doubt)
    if rows and all(row.stall_share is None for row in rows):
        return EXIT_UNKNOWN
    if any(map(is_harmed, rows)):
        return EXIT_FINDING
    return EXIT_UNKNOWN if doubts else EXIT_CLEAR
