"""What an answer covers and what it is unsure of, for one node or for several."""

from collections.abc import Sequence

from cgwatch.api.check import covering
from cgwatch.model.text import counted, format_duration
from cgwatch.output.document import Document
from cgwatch.topics.catalog import TITLES


def reach_json(documents: Sequence[Document]) -> dict[str, object]:
    """The fields that every command's JSON has."""
    doubts = [
        {"kind": doubt.kind, "why": doubt.why, "reasons": doubt.reasons, "node": document.node.name}
        for document in documents
        for doubt in document.doubts
    ]
    return {"reach": covering(documents).reach, "doubts": doubts}


def reach_line(documents: Sequence[Document], open_only: bool = False) -> str:
    """Empty if it is not known. With `open_only`, the answer is about the end of the span and not all of it."""
    if (reach := covering(documents).reach) is None:
        return ""
    what = ", ".join(TITLES.get(name, name) for name in reach.resources) or "nothing"
    whom = counted(reach.containers, "container") + (f" in {counted(reach.pods, 'pod')}" if reach.pods else "")
    when = f"at {reach.end}"
    if reach.span_s:
        span = format_duration(reach.span_s)
        when = f"{when}, after watching for {span}" if open_only else f"over the {span} up to {reach.end}"
    return f"Checked {what}: {whom}, {when}."
