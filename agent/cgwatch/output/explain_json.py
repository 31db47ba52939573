"""What `explain -o json` prints."""

from collections.abc import Sequence

from msgspec import structs

from cgwatch.history.timeline import Episode, Timeline
from cgwatch.model.explanation import ContainerExplanation, Explanation
from cgwatch.model.text import format_time
from cgwatch.output.document import DOCUMENT_VERSION, Document, finding_entry
from cgwatch.output.reach import reach_json


def explanations_json(
    containers: Sequence[ContainerExplanation], timeline: Timeline, document: Document
) -> dict[str, object]:
    return {
        "version": DOCUMENT_VERSION,
        "containers": [_container(each) for each in containers],
        "findings": [_finding(episode) for episode in timeline.episodes],
        **reach_json([document]),
    }


def _container(container: ContainerExplanation) -> dict[str, object]:
    """The explanation of the worst resource, with those of the others inside it."""
    worst, *others = map(_resource, container.resources)
    return worst | {"lost_to": container.lost_to, "other_resources": others}


def _resource(explanation: Explanation) -> dict[str, object]:
    return {key: value for key, value in structs.asdict(explanation).items() if key not in ("facts", "plots", "caveat")}


def _finding(episode: Episode) -> dict[str, object]:
    """As `check` prints it, with the time at which it closed."""
    closed = None if episode.closed_wall_s is None else format_time(episode.closed_wall_s)
    return structs.asdict(finding_entry(episode.finding)) | {"closed": closed}
