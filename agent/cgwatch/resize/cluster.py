"""All that a fix may do to a cluster. There is no way here to evict or delete."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from cgwatch.model.action import Edit
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Pod
from cgwatch.model.verification import Landing, PlanOutcome
from cgwatch.resize.reading import Reading


class InterferenceError(UserError):
    """Somebody else changed or deleted the pod."""


class Outlook(NamedTuple):
    outcome: PlanOutcome
    why: str = ""


class Cluster(Protocol):
    """Each method raises UserError if the API server or the agent does not answer."""

    def fetch(self, pod: Pod) -> Pod | None:
        """As it is now; None if it is gone."""

    def dry_run(self, pod: Pod, edits: Sequence[Edit]) -> str | None:
        """Why the API server would refuse this resize."""

    def plan(self, pod: Pod, edits: Sequence[Edit]) -> Outlook:
        """What `verify --plan` says."""

    def resize(self, pod: Pod, edits: Sequence[Edit]) -> Pod:
        """Record the old values, then resize. Raises InterferenceError if the pod's values are no longer `pod`'s."""

    def forget(self, pod: Pod) -> None:
        """Remove the record of the old values."""

    def prove(self, pod: Pod, taking_back: bool = False, until_ready: bool = False) -> Landing:
        """Wait for the kernel to hold this spec. A refusal by the kubelet ends the wait, unless `taking_back`."""

    def measure(self, pods: Sequence[Pod], is_over: Callable[[Pod, Reading], bool] | None = None) -> list[Reading]:
        """All at the same time."""

    def say(self, line: str) -> None: ...

    def confirm(self, question: str) -> bool: ...
