"""Findings for a person at a terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from cgwatch.api.check import CheckDocument
from cgwatch.api.common import FindingEntry, down_among
from cgwatch.model.finding import Finding, Fix
from cgwatch.model.text import counted, printable
from cgwatch.output.reach import reach_line
from cgwatch.output.terminal import SEVERITY_STYLES, text

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_LINE_BYTES = 80  # what node-problem-detector keeps of a plugin's output


def print_document(console: "Console", document: CheckDocument) -> None:
    console.print(text(_heading(document), "bold"))
    for name, value in (document.node.capabilities or {}).items():
        console.print(text(f"  {name.replace('_', ' ')}: {_plain(value)}"))
    for finding in document.findings:
        console.print()
        print_finding(console, finding)
    if notes := _notes(document):
        console.print()
        console.print(text("Not checked:", "bold"))
        for note in notes:
            print_indented(console, text(note, "dim"))
    for notice in document.notices:
        console.print()
        console.print(text(f"Note: {notice}.", "yellow"))
    console.print()
    console.print(text(f"{_summary(document)} {reach_line([document], open_only=True)}".strip()))


def print_finding(console: "Console", finding: FindingEntry) -> None:
    title = text(finding.severity.upper(), "dim" if finding.muted else SEVERITY_STYLES[finding.severity])
    details = [each for each in (finding.resource, finding.cause, "muted" if finding.muted else None) if each]
    title.append(text(f" {finding.reason} {finding}", "bold"))
    title.append(text(f" ({', '.join(details)})" if details else "", "dim"))
    title.append(text(f" since {finding.since}" if finding.since else "", "dim"))
    console.print(title)
    print_indented(console, text(finding.message))
    if finding.unconfirmed:
        print_indented(console, text(f"Unconfirmed, so shown as it was last seen: {finding.unconfirmed}.", "dim"))
    if finding.fix:
        print_fix(console, finding.fix, "Fix: ")


def print_fix(console: "Console", fix: Fix, label: str = "") -> None:
    print_indented(console, text(label + fix.text))
    if fix.command:  # on one line, whatever the terminal's width, or it would not paste
        console.print(text(f"    {fix.command}", "green"), soft_wrap=True)


def tally(findings: Iterable[Finding | FindingEntry]) -> str:
    """Count findings by severity, as in "1 critical, 2 muted". Empty if there are none."""
    counts = Counter("muted" if each.muted else each.severity for each in findings)
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def down_text(findings: Iterable[FindingEntry]) -> str:
    """Return a sentence, after a space, that counts the pods which are down or not ready. Empty if there are none."""
    count = len({(each.namespace, each.pod or each.workload) for each in down_among(findings)})
    return f" No all-clear: {counted(count, 'pod')} {'is' if count == 1 else 'are'} down or not ready." if count else ""


def one_line(failing: Sequence[FindingEntry], doubt: str | None) -> str:
    """Return at most 80 bytes: the worst finding, or else the doubt, or else "OK"."""
    if not failing:
        return _cut(f"Unknown: {doubt}") if doubt else "OK"
    first = failing[0]
    where = "" if str(first) == "node" else f" {first}"
    more = f" (+{len(failing) - 1})" if len(failing) > 1 else ""
    return _cut(f"{first.reason}{where}{more}: {first.message}")


def _cut(message: str) -> str:
    line = printable(message).encode()
    return (line if len(line) <= _LINE_BYTES else line[: _LINE_BYTES - 3] + b"...").decode(errors="ignore")


def print_indented(console: "Console", content: "RenderableType") -> None:
    """Print text or a table indented by two, also where it wraps, and without the blanks that rich pads it with."""
    from rich.padding import Padding

    for segments in console.render_lines(Padding(content, (0, 0, 0, 2), expand=False), pad=False):
        line = text("").append_tokens((segment.text, segment.style) for segment in segments)
        line.rstrip()
        console.print(line, soft_wrap=True)


def _heading(document: CheckDocument) -> str:
    node = document.node
    facts = [f"cgroup v{node.cgroup_version}"]
    if node.kubelet_driver or node.runtime_driver:
        facts.append(f"kubelet driver {node.kubelet_driver or 'unknown'}, runtime {node.runtime_driver or 'unknown'}")
    if node.capabilities is None:
        facts.append(counted(len(document.containers), "limited cgroup" if node.pod_data == "none" else "container"))
    return f"{node.name or 'This node'}: {', '.join(facts)}"


def _notes(document: CheckDocument) -> list[str]:
    told = {each.why for each in document.skipped}
    notes = [
        f"{each.why[:1].upper()}{each.why[1:]} ({', '.join(each.reasons) or each.check})" for each in document.skipped
    ]
    notes = [f"{each.why[:1].upper()}{each.why[1:]}" for each in document.doubts if each.why not in told] + notes
    if document.pending:
        notes.append(
            f"{', '.join(document.pending)}: suspected, but not yet for long enough; look again, or for longer"
        )
    return notes


def _summary(document: CheckDocument) -> str:
    if document.findings:
        return f"Findings: {tally(document.findings)}.{down_text(document.findings)}"
    return "No findings, but no all-clear: see above." if document.doubts else "No findings."


def _plain(value: object) -> str:
    if isinstance(value, list):
        return "; ".join(map(_plain, value)) or "none"
    if isinstance(value, dict):
        return ", ".join(f"{name} {_plain(item)}" for name, item in value.items())
    return "unknown" if value is None else "yes" if value is True else "no" if value is False else str(value)
