"""`cgwatch advise`."""

import argparse
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cgwatch.cli.answer import exit_status, in_namespace, print_doubts, stalls_in, unmeasured
from cgwatch.cli.inputs import add_inputs, open_look
from cgwatch.cli.options import add_duration_or_since, add_output
from cgwatch.history.past import superseded
from cgwatch.history.worst import WorstMoments
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.past import Past, PastQuery
from cgwatch.model.question import Question
from cgwatch.output.advice import AdviceRow, advice_rows, print_advice
from cgwatch.output.document import Document

_EVERYTHING = PastQuery()


class NodeAdvice(NamedTuple):
    replicas: list[tuple[Diagnosis, ...]]  # each container's worst moment, by resource
    document: Document
    past: Past | None = None


def configure(parser: argparse.ArgumentParser) -> None:
    add_view_options(parser)
    parser.add_argument("-n", "--namespace", help="only this namespace")
    add_inputs(parser)


def add_view_options(parser: argparse.ArgumentParser) -> None:
    add_duration_or_since(parser)
    add_output(parser, "csv")


def run(args: argparse.Namespace) -> int:
    return advise([look_at_node(args, in_namespace(args.namespace), PastQuery(namespace=args.namespace))], args.output)


def look_at_node(
    args: argparse.Namespace, holds: Callable[[str | None, str | None], bool], about: PastQuery = _EVERYTHING
) -> NodeAdvice:
    """`about` narrows a look at the past, which may know pods that `holds` cannot."""
    worst = WorstMoments()
    with open_look(args, Question(diagnose="active"), about) as look:
        for report in look.reports(args.duration):
            worst.add(report)
        document = stalls_in(holds).of_report(look.conclude())
    found = worst.by_container().items()
    replicas = [each for subject, each in found if holds(subject.namespace, subject.pod) and look.is_about(subject)]
    shares = [each.stall_share for replica in replicas for each in replica]
    return NodeAdvice(replicas, unmeasured(document, shares, replicas[0][0].message if replicas else ""), look.past)


def advise(nodes: Sequence[NodeAdvice], output: str, review: Callable[[AdviceRow], AdviceRow] | None = None) -> int:
    """Print the advice for one node or for several, and return the exit status."""
    outdated = superseded([node.past for node in nodes if node.past])  # somebody has acted on these already
    rows = advice_rows(each for node in nodes for each in node.replicas if each[0].subject not in outdated)
    documents = [node.document for node in nodes]
    rows = list(map(review, rows)) if review else rows
    print_advice(rows, documents, output)
    print_doubts(documents)
    return exit_status(rows, [doubt for document in documents for doubt in document.doubts])
