"""A claim's sizes and the verdict on them, as a table or JSON."""

from cgwatch.model.text import format_bytes
from cgwatch.model.volume import VolumeClaim
from cgwatch.output.document import DOCUMENT_VERSION, finding_entry
from cgwatch.output.findings import print_finding
from cgwatch.output.terminal import open_console, table, text
from cgwatch.topics.volume import VolumeResult

_HEADINGS = ("REQUEST", "VOLUME", "STATUS", "FILESYSTEM", "USED", "CLASS", "EXPANDABLE", "NODE")
_STYLES = {"landed": "green", "allowed": "green", "pending": "yellow", "failed": "bold red", "refused": "bold red"}


def volume_json(claim: VolumeClaim, verdict: VolumeResult) -> dict[str, object]:
    return {
        "version": DOCUMENT_VERSION,
        "namespace": claim.namespace,
        "claim": claim.name,
        "outcome": verdict.outcome,
        "message": verdict.message,
        "request_bytes": claim.request_bytes,
        "volume_bytes": claim.volume_bytes,
        "capacity_bytes": claim.capacity_bytes,
        "filesystem": claim.filesystem,
        "storage_class": claim.storage_class,
        "expandable": claim.expandable,
        "findings": [finding_entry(verdict.finding)] if verdict.finding else [],
        "notes": verdict.notes,
    }


def print_volume(claim: VolumeClaim, verdict: VolumeResult) -> None:
    filesystem = claim.filesystem
    sizes = [claim.request_bytes, claim.volume_bytes, claim.capacity_bytes]
    sizes += [filesystem.size_bytes, filesystem.used_bytes] if filesystem else [None, None]
    row = (
        *("-" if size is None else format_bytes(size) for size in sizes),
        claim.storage_class or "-",
        {True: "yes", False: "no", None: "-"}[claim.expandable],
        filesystem.node if filesystem else "-",
    )
    console = open_console()
    console.print(text(f"{claim.namespace}/pvc/{claim.name}", "bold"))
    console.print(table(_HEADINGS, [row]))
    console.print()
    outcome = text(f"{verdict.outcome.capitalize()}.", _STYLES.get(verdict.outcome, ""))
    if verdict.finding:
        console.print(outcome)
        print_finding(console, finding_entry(verdict.finding))
    else:
        console.print(outcome + text(f" {verdict.message}"))
    for note in verdict.notes:
        console.print()
        console.print(text("Note: ", "bold") + text(note.message))
        if note.fix:
            console.print(text(f"  Fix: {note.fix.text}"))
            if note.fix.command:
                console.print(text(f"    {note.fix.command}", "green"), soft_wrap=True)
