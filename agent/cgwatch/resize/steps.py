"""What a run asks its driver to do, and what the driver tells it. No action evicts or deletes."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from cgwatch.model.action import Edit
from cgwatch.model.pod import Pod
from cgwatch.model.verification import PlanOutcome
from cgwatch.resize.reading import Sighting
from cgwatch.resize.record import ANNOTATION
from cgwatch.resize.result import Ending, Proposal


class ListPods(Struct, frozen=True):
    """Fetch the run's pods from the API server. The answer is a list of them."""


class Predict(Struct, frozen=True):
    """Ask the pod's node and the API server what this resize would do. The answer is an Outlook."""

    pod: Pod
    edits: tuple[Edit, ...]


class Annotate(Struct, frozen=True):
    """Set the undo annotation, or remove it, if the pod still has this resourceVersion. The answer is the Pod."""

    pod: Pod
    text: str | None
    others: dict[str, str | None] = {}  # more annotations to set or remove with it

    @property
    def annotations(self) -> dict[str, str | None]:
        return {ANNOTATION: self.text} | self.others


class Patch(Struct, frozen=True):
    """Resize the pod, if it still has this resourceVersion. The answer is the Pod."""

    pod: Pod
    edits: tuple[Edit, ...]


class Wait(Struct, frozen=True):
    """Come back with the next sighting, or within a second or two."""


Step = ListPods | Predict | Annotate | Patch | Wait | Proposal | Ending
"""A Proposal is answered with True to go ahead. An Ending is the last step."""


class Outlook(Struct, frozen=True):
    outcome: PlanOutcome
    detail: str = ""


class Failure(Struct, frozen=True):
    """The answer to any step that the API server did not carry out. After `unavailable`, it may have done so."""

    kind: Literal["conflict", "refused", "unavailable"]
    detail: str = ""


StepAnswer = list[Pod] | Pod | Outlook | Failure | bool | None


class Observation(Struct, frozen=True):
    wall_s: float
    answer: StepAnswer = None  # to the step before
    sightings: Sequence[Sighting] = ()  # all since the observation before, oldest first, from the nodes in `Run.nodes`
