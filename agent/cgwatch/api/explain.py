"""What `explain -o json` prints."""

from collections.abc import Sequence

from msgspec import UNSET, UnsetType

from cgwatch.api.check import CoveringDocument
from cgwatch.api.common import FindingEntry, Time, entry_of, finding_entry, time_of
from cgwatch.api.history import HistoryEntry, history_entry
from cgwatch.history.timeline import Timeline
from cgwatch.model.explanation import ContainerExplanation, ResourceEntry
from cgwatch.model.past import Past


class ExplainedContainer(ResourceEntry, frozen=True, kw_only=True):
    """A container's worst resource, with the others inside it. `lost_to` is about all of them."""

    other_resources: list[ResourceEntry]


class ExplainedFinding(FindingEntry, frozen=True, kw_only=True):
    """A finding, with the time at which it closed."""

    closed: Time | None


class ExplainDocument(CoveringDocument, kw_only=True):
    """Why a pod is slow or died, worst container first. `history` is there with `--since`."""

    containers: list[ExplainedContainer]
    findings: list[ExplainedFinding]
    history: HistoryEntry | UnsetType = UNSET


def explain_document(
    containers: Sequence[ContainerExplanation], timeline: Timeline, pasts: Sequence[Past], covered: CoveringDocument
) -> ExplainDocument:
    return entry_of(
        ExplainDocument,
        covered,
        containers=[_container(each) for each in containers],
        findings=[
            entry_of(ExplainedFinding, finding_entry(each.finding), closed=time_of(each.closed_wall_s))
            for each in timeline.episodes
        ],
        history=history_entry(pasts) if pasts else UNSET,
    )


def _container(container: ContainerExplanation) -> ExplainedContainer:
    worst, *others = (entry_of(ResourceEntry, each) for each in container.resources)
    return entry_of(ExplainedContainer, worst, lost_to=container.lost_to, other_resources=others)
