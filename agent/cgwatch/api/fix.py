"""What `fix -o json` prints."""

from msgspec import Struct

from cgwatch.api.common import Versioned
from cgwatch.model.field import Field
from cgwatch.model.finding import Fix
from cgwatch.model.pod import Workload
from cgwatch.resize.result import Outcome, Stall


class FixNote(Struct, frozen=True):
    """One fact of a run's message, with a code that programs can go by."""

    code: str
    pod: str | None
    container: str | None
    message: str


class FixCure(Struct, frozen=True):
    """The finding that one value is raised for."""

    container: str
    reason: str
    cause: str
    value: Field


class FixedWorkload(Struct, frozen=True, kw_only=True):
    namespace: str
    workload: Workload
    outcome: Outcome
    message: str
    notes: list[FixNote]  # the one that decided the outcome comes first
    cures: list[FixCure]
    pods: tuple[str, ...]  # those that have the change, or after an undo their old values
    stalls: tuple[Stall, ...]  # of the first pod
    template: Fix | None  # the same change for the workload
    template_patched: bool
    git_patch: str | None  # that change in YAML, if a controller syncs the workload from Git


class FixDocument(Versioned, kw_only=True):
    workloads: list[FixedWorkload]
