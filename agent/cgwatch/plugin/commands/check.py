"""`kubectl cgwatch check`: the agents have been looking all along, so it takes no time."""

import argparse
from collections import Counter

from cgwatch.cli.answer import exit_status, worst_status
from cgwatch.cli.check import add_verdict_options, scope_of
from cgwatch.cli.options import add_output
from cgwatch.model.finding import SEVERITY_RANK
from cgwatch.model.text import counted
from cgwatch.output.document import DOCUMENT_VERSION, Document, FindingEntry
from cgwatch.output.findings import print_document, print_finding
from cgwatch.output.reach import reach_line
from cgwatch.output.terminal import open_console, print_json, text
from cgwatch.plugin.fleet import Fleet, add_selection

_NAMED_NODES = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    add_verdict_options(parser)
    add_output(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    answers = fleet.reports()
    documents = list(map(scope_of(args, fleet.selection.holds).of_document, answers.by_node.values()))
    if args.output == "json":
        print_json({"version": DOCUMENT_VERSION, "nodes": documents, "unanswered": answers.silences})
    else:
        _print(documents, len(documents) + len(answers.silences))
    return answers.conclude(worst_status(exit_status(each.findings, each.doubts, args.fail_on) for each in documents))


def _print(documents: list[Document], asked: int) -> None:
    """Of several nodes, one list, worst first. What many nodes say alike is said once."""
    console = open_console()
    if len(documents) == asked == 1:
        print_document(console, documents[0])
        return
    alike: dict[tuple[object, ...], tuple[FindingEntry, list[str]]] = {}
    for document in documents:
        for each in document.findings:
            key = (each.reason, each.severity, each.muted, each.where, each.message, each.fix)
            alike.setdefault(key, (each, []))[1].append(document.node.name or "?")
    for finding, nodes in sorted(alike.values(), key=lambda pair: (pair[0].muted, -SEVERITY_RANK[pair[0].severity])):
        print_finding(console, finding)
        console.print(text(f"  On {_some(nodes)}.", "dim"), end="\n\n")
    if partial := [document.node.name or "?" for document in documents if document.doubts or document.skipped]:
        console.print(text(f"Not all was checked on {_some(partial)}: `check node/NAME` says why."))
    if documents:
        console.print(text(f"{_summary(documents, asked)} {reach_line(documents, open_only=True)}".strip(), "bold"))


def _some(nodes: list[str]) -> str:
    more = len(nodes) - _NAMED_NODES
    return ", ".join(nodes[:_NAMED_NODES]) + (f" and {counted(more, 'other node')}" if more > 0 else "")


def _summary(documents: list[Document], asked: int) -> str:
    counts = Counter("muted" if each.muted else each.severity for document in documents for each in document.findings)
    found = ", ".join(f"{count} {name}" for name, count in counts.items()) or "no findings"
    containers = counted(sum(len(document.containers) for document in documents), "container")
    return f"{len(documents)} of {counted(asked, 'node')} answered, for {containers}: {found}."
