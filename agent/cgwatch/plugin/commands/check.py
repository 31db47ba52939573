"""`kubectl cgwatch check`: the agents have been looking all along, so it takes no time."""

import argparse
from collections import Counter

from cgwatch.cli.check import add_verdict_options, exit_status, narrowed
from cgwatch.cli.main import EXIT_CLEAR, EXIT_FINDING
from cgwatch.cli.options import add_output
from cgwatch.model.text import counted
from cgwatch.output.document import DOCUMENT_VERSION, Document
from cgwatch.output.findings import print_document
from cgwatch.output.terminal import open_console, print_json, text
from cgwatch.plugin.fanout import Answers
from cgwatch.plugin.fleet import Fleet, add_selection
from cgwatch.plugin.selection import Selection


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    add_verdict_options(parser)
    add_output(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    answers = fleet.reports()
    documents = [_selected(narrowed(document, args), fleet.selection) for document in answers.by_node.values()]
    if args.output == "json":
        print_json({"version": DOCUMENT_VERSION, "nodes": documents, "unanswered": answers.silences})
    else:
        _print(documents, answers)
    statuses = {exit_status(document, args) for document in documents}
    return answers.conclude(EXIT_FINDING if EXIT_FINDING in statuses else max(statuses, default=EXIT_CLEAR))


def _selected(document: Document, selection: Selection) -> Document:
    document.containers = [each for each in document.containers if selection.holds(each.namespace, each.pod)]
    document.findings = [each for each in document.findings if selection.holds(each.namespace, each.pod)]
    return document


def _print(documents: list[Document], answers: Answers[Document]) -> None:
    """Of several nodes, only those with something to say, and then one line for all."""
    console = open_console()
    if len(documents) == 1 and not answers.silences:
        print_document(console, documents[0])
        return
    for document in documents:
        if document.findings or document.node.pod_data == "stale" or any(each.failed for each in document.skipped):
            print_document(console, document)
            console.print()
    if documents:
        console.print(text(_summary(documents, len(documents) + len(answers.silences)), "bold"))


def _summary(documents: list[Document], asked: int) -> str:
    counts = Counter("muted" if each.muted else each.severity for document in documents for each in document.findings)
    found = ", ".join(f"{count} {name}" for name, count in counts.items()) or "no findings"
    containers = counted(sum(len(document.containers) for document in documents), "container")
    return f"{len(documents)} of {counted(asked, 'node')} answered, for {containers}: {found}."
