"""The exit status of a command, and what the results of all commands have in common."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from cgwatch.api.check import CheckDocument, CoveringDocument, covering
from cgwatch.api.common import Silence
from cgwatch.model.doubt import Doubt
from cgwatch.model.finding import Graded, Severity, is_alarm

EXIT_CLEAR = 0
EXIT_FINDING = 1
EXIT_UNKNOWN = 2
EXIT_PENDING = 3
_WORST_FIRST = (EXIT_FINDING, EXIT_UNKNOWN, EXIT_PENDING, EXIT_CLEAR)


class CommandResult(Struct, kw_only=True):
    """The part that every command's result has. Each command adds what it found."""

    answered_status: int = EXIT_CLEAR  # by the nodes that answered
    documents: Sequence[CheckDocument] = ()  # one for each of those nodes, with its reach and its doubts
    silences: Sequence[Silence] = ()

    @property
    def doubts(self) -> list[Doubt]:
        return [doubt for document in self.documents for doubt in document.doubts]

    @property
    def covered(self) -> CoveringDocument:
        return covering(self.documents, self.silences)

    @property
    def status(self) -> int:
        """The exit status. A doubt or a silent node forbids an all-clear."""
        is_unsure = self.answered_status == EXIT_CLEAR and (self.silences or self.doubts)
        return EXIT_UNKNOWN if is_unsure else self.answered_status


def exit_status(found: Iterable[Graded], doubts: Sequence[object] = (), fail_on: Severity = "warning") -> int:
    """1 for a finding, else 2 for a doubt, else 0."""
    if any(is_alarm(each, fail_on) for each in found):
        return EXIT_FINDING
    return EXIT_UNKNOWN if doubts else EXIT_CLEAR


def outcome_status(outcome: str, found: Iterable[Graded] = (), doubts: Sequence[object] = ()) -> int:
    """For the outcome of a resize, or of a plan for one. One that landed may still leave a finding or a doubt."""
    if outcome in ("landed", "restart", "allowed"):
        return exit_status(found, doubts)
    return {"pending": EXIT_PENDING, "deferred": EXIT_PENDING, "unknown": EXIT_UNKNOWN}.get(outcome, EXIT_FINDING)


def worst_status(statuses: Iterable[int]) -> int:
    """The one status for several pods or nodes."""
    return min(statuses, key=_WORST_FIRST.index, default=EXIT_CLEAR)
