"""What `explain -o json` prints."""

from collections.abc import Sequence

from msgspec import structs

from cgwatch.history.timeline import Episode, History
from cgwatch.model.finding import Subject
from cgwatch.model.text import format_time
from cgwatch.output.document import DOCUMENT_VERSION, finding_entry
from cgwatch.topics.cpu.explain.explanation import Explanation


def explanations_json(explained: Sequence[tuple[Subject, Explanation]], history: History) -> dict[str, object]:
    return {
        "version": DOCUMENT_VERSION,
        "containers": [explanation for _, explanation in explained],
        "findings": [_finding(episode) for episode in history.episodes],
    }


def _finding(episode: Episode) -> dict[str, object]:
    """As `check` prints it, with the time at which it closed."""
    closed = None if episode.closed_wall_s is None else format_time(episode.closed_wall_s)
    return structs.asdict(finding_entry(episode.finding)) | {"closed": closed}
