"""What a command was asked about, the part of a report that bears on that, and the exit status."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from cgwatch.cli.main import EXIT_CLEAR, EXIT_FINDING, EXIT_PENDING, EXIT_UNKNOWN
from cgwatch.model.doubt import ABOUT_PODS, NOT_JUDGED, SHORT_HISTORY, Doubt, Skipped, doubts_from
from cgwatch.model.finding import Severity, rank_of
from cgwatch.model.report import Report
from cgwatch.model.text import counted
from cgwatch.output.document import Document, to_document
from cgwatch.stderr import print_error
from cgwatch.topics.catalog import CHECKS, DIAGNOSED, checks_of, topics_of

_NAMED_SHORT_HISTORIES = 5
_WORST_FIRST = (EXIT_FINDING, EXIT_UNKNOWN, EXIT_PENDING, EXIT_CLEAR)


class Graded(Protocol):
    """A finding, or a row or an explanation that stands for one."""

    @property
    def severity(self) -> Severity | None: ...

    @property
    def muted(self) -> bool: ...


def is_alarm(graded: Graded, fail_on: Severity = "warning") -> bool:
    return not graded.muted and rank_of(graded.severity) >= rank_of(fail_on)


def exit_status(found: Iterable[Graded], doubts: Sequence[object], fail_on: Severity = "warning") -> int:
    """1 for a finding, else 2 for a doubt, else 0. Every command that looks at a node ends with this."""
    if any(is_alarm(each, fail_on) for each in found):
        return EXIT_FINDING
    return EXIT_UNKNOWN if doubts else EXIT_CLEAR


def outcome_status(outcome: str, found: Iterable[Graded] = (), doubts: Sequence[object] = ()) -> int:
    """For the outcome of a resize, or of a plan for one. One that landed may still leave a finding or a doubt."""
    if outcome in ("landed", "restart", "allowed"):
        return exit_status(found, doubts)
    return {"pending": EXIT_PENDING, "deferred": EXIT_PENDING, "unknown": EXIT_UNKNOWN}.get(outcome, EXIT_FINDING)


def worst_status(statuses: Iterable[int]) -> int:
    """Of several pods or nodes."""
    return min(statuses, key=_WORST_FIRST.index, default=EXIT_CLEAR)


def print_doubts(documents: Iterable[Document]) -> None:
    """On standard error, so that they are seen whatever the format of the output."""
    short: set[str | None] = set()
    for document in documents:
        where = f"{document.node.name}: " if document.node.name else ""
        for doubt in document.doubts:
            if doubt.kind == SHORT_HISTORY:
                short.add(document.node.name)
            if doubt.kind != SHORT_HISTORY or len(short) <= _NAMED_SHORT_HISTORIES:
                print_error(f"no all-clear: {where}{doubt.why}")
    if (more := len(short) - _NAMED_SHORT_HISTORIES) > 0:
        print_error(f"no all-clear: the history of {counted(more, 'more node')} has gaps; -o json lists them")


def reasons_of(*topics_or_scopes: str) -> frozenset[str]:
    checks = checks_of(*topics_or_scopes) if topics_or_scopes else CHECKS
    return frozenset(reason for check in checks for reason in check.reasons)


_ALL_REASONS = reasons_of()


@dataclass(frozen=True)
class Scope:
    reasons: frozenset[str] = _ALL_REASONS
    holds: Callable[[str | None, str | None], bool] = lambda namespace, pod: True
    needs_pods: bool = True
    strict: bool = False  # anything skipped or pending is a doubt, as node-problem-detector needs it
    unjudged: tuple[str, ...] = ()  # why some of what was asked for is not in it

    def of_report(self, report: Report) -> Document:
        return self.of_document(to_document(report))

    def of_document(self, whole: Document) -> Document:
        """Only what is in this scope. The doubts of an agent that is too old to list them are worked out here."""
        containers = [each for each in whole.containers if self.holds(each.namespace, each.pod)]
        skipped = [each for each in whole.skipped if self._bears(each.reasons)]
        pending = [reason for reason in whole.pending if reason in self.reasons]
        stale_why = whole.node.pod_data_error or "no cause is known" if whole.node.pod_data == "stale" else None
        doubts = (*whole.doubts, *doubts_from(stale_why, skipped, bool(containers)), *self._unjudged(skipped, pending))
        by_why: dict[str, Doubt] = {}
        for each in doubts:
            if self._bears(each.reasons) and (self.needs_pods or each.kind not in ABOUT_PODS):
                by_why.setdefault(each.why, each)
        reach = whole.reach and replace(
            whole.reach,
            resources=tuple(each for each in whole.reach.resources if each in topics_of(self.reasons)),
            pods=len({(each.namespace, each.pod) for each in containers if each.pod}),
            containers=len(containers),
        )
        findings = [each for each in whole.findings if each.reason in self.reasons]
        return replace(
            whole,
            containers=containers,
            findings=[each for each in findings if self.holds(each.namespace, each.pod)],
            skipped=skipped,
            pending=pending,
            doubts=list(by_why.values()),
            reach=reach,
        )

    def _bears(self, reasons: Sequence[str]) -> bool:
        return not reasons or not self.reasons.isdisjoint(reasons)

    def _unjudged(self, skipped: list[Skipped], pending: list[str]) -> list[Doubt]:
        if not self.strict:
            return []
        doubts = [Doubt(NOT_JUDGED, why) for why in self.unjudged]
        doubts += [Doubt(NOT_JUDGED, each.why, each.reasons) for each in skipped]
        return doubts + [Doubt(NOT_JUDGED, "a fault may be starting", tuple(pending))] * bool(pending)


def stalls_in(holds: Callable[[str | None, str | None], bool]) -> Scope:
    """The scope of the commands that show diagnoses."""
    return Scope(reasons_of(*DIAGNOSED), holds)


def in_namespace(wanted: str | None) -> Callable[[str | None, str | None], bool]:
    return lambda namespace, _pod: wanted in (None, namespace)


def unmeasured(document: Document, shares: Sequence[float | None], why: str) -> Document:
    """For a question about stalls alone: if none could be measured, that is a doubt."""
    if document.doubts or not shares or any(share is not None for share in shares):
        return document
    return replace(document, doubts=[Doubt(NOT_JUDGED, why)])
