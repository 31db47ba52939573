"""A claim's sizes and the verdict on them, as a table or JSON."""

from cgwatch.api.common import finding_entry
from cgwatch.model.text import format_bytes
from cgwatch.model.volume import VolumeClaim
from cgwatch.output.findings import print_finding
from cgwatch.output.terminal import open_console, table, text
from cgwatch.topics.volume import VolumeResult

_HEADINGS = ("REQUEST", "VOLUME", "STATUS", "FILESYSTEM", "USED", "CLASS", "EXPANDABLE", "NODE")
_STYLES = {"landed": "green", "allowed": "green", "pending": "yellow", "failed": "bold red", "refused": "bold red"}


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
