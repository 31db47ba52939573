"""The findings of several nodes as one list."""

from collections.abc import Sequence

from cgwatch.api.check import CheckDocument
from cgwatch.api.common import FindingEntry
from cgwatch.model.text import counted
from cgwatch.output.findings import down_text, print_document, print_finding, tally
from cgwatch.output.reach import reach_line
from cgwatch.output.terminal import open_console, text
from cgwatch.topics.catalog import by_harm

_NAMED_NODES = 5
_MOST_FINDINGS = 30


def print_fleet_findings(
    documents: Sequence[CheckDocument], asked: int, each_pod: bool, unplaced: Sequence[FindingEntry] = ()
) -> None:
    """Print the findings of several nodes, worst first. One that many nodes or replicas share is printed once."""
    console = open_console()
    if len(documents) == asked == 1 and not unplaced:
        print_document(console, documents[0])
        return
    alike: dict[tuple[object, ...], list[tuple[FindingEntry, str]]] = {}
    for document in documents:
        for each in document.findings:
            alike.setdefault(_likeness(each, each_pod), []).append((each, document.node.name or "?"))
    for each in unplaced:
        alike.setdefault(_likeness(each, each_pod), []).append((each, "no node"))
    groups = [sorted(group, key=lambda pair: by_harm(pair[0])) for group in alike.values()]
    groups.sort(key=lambda group: (by_harm(group[0][0]), -len(group)))
    for group in groups if each_pod else groups[:_MOST_FINDINGS]:
        finding, nodes = group[0][0], list(dict.fromkeys(node for _, node in group))
        print_finding(console, finding)
        spread = f"On {_some(nodes)}."
        if finding.workload and len(group) > 1:
            spread = f"The worst of {len(group)} pods of {finding.workload.kind} {finding.workload.name}. {spread}"
        console.print(text(f"  {spread}", "dim"), end="\n\n")
    if not each_pod and len(groups) > _MOST_FINDINGS:
        console.print(text(f"{counted(len(groups) - _MOST_FINDINGS, 'lesser finding')} left out: --all lists them."))
    if partial := [document.node.name or "?" for document in documents if document.doubts or document.skipped]:
        console.print(text(f"Not all was checked on {_some(partial)}: `check node/NAME` says why."))
    for notice in dict.fromkeys(each for document in documents for each in document.notices):
        noticed = [document.node.name or "?" for document in documents if notice in document.notices]
        console.print(text(f"Note, on {_some(noticed)}: {notice}.", "yellow"))
    if documents or unplaced:
        summary = _summary(documents, asked, unplaced)
        console.print(text(f"{summary} {reach_line(documents, open_only=True)}".strip(), "bold"))


def _likeness(finding: FindingEntry, each_pod: bool) -> tuple[object, ...]:
    kind = finding.reason, finding.resource, finding.cause, finding.muted
    if finding.workload and not each_pod:
        return *kind, finding.namespace, finding.workload, finding.container
    return *kind, finding.severity, str(finding), finding.message, finding.fix and finding.fix.text


def _some(nodes: list[str]) -> str:
    more = len(nodes) - _NAMED_NODES
    return ", ".join(nodes[:_NAMED_NODES]) + (f" and {counted(more, 'other node')}" if more > 0 else "")


def _summary(documents: Sequence[CheckDocument], asked: int, unplaced: Sequence[FindingEntry]) -> str:
    findings = [*(each for document in documents for each in document.findings), *unplaced]
    found = tally(findings) or "no findings"
    containers = counted(sum(len(document.containers) for document in documents), "container")
    reach = f"{len(documents)} of {counted(asked, 'node')} answered, for {containers}" if asked else "No pod has a node"
    return f"{reach}: {found}.{down_text(findings)}"
