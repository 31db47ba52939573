"""What an answer covers and what it is unsure of, for one node or for several."""

from collections.abc import Sequence

from cgwatch.api.check import CheckDocument, covering
from cgwatch.model.text import counted, format_duration
from cgwatch.topics.catalog import TITLES


def reach_line(documents: Sequence[CheckDocument], open_only: bool = False) -> str:
    """Say what was checked, and when. Empty if no node answered.

    With `open_only`, the answer is about the end of the span and not all of it.
    """
    if (reach := covering(documents).reach) is None:
        return ""
    what = ", ".join(dict.fromkeys(TITLES.get(name, name) for name in reach.resources)) or "nothing"
    whom = counted(reach.containers, "container") + (f" in {counted(reach.pods, 'pod')}" if reach.pods else "")
    when = f"at {reach.end}"
    if reach.span_s:
        span = format_duration(reach.span_s)
        when = f"{when}, after watching for {span}" if open_only else f"over the {span} up to {reach.end}"
    return f"Checked {what}: {whom}, {when}."
