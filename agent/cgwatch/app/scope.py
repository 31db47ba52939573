"""Narrows a node's report to what a command was asked about."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cgwatch.api.check import CheckDocument, to_document
from cgwatch.model.doubt import ABOUT_PODS, NOT_JUDGED, Doubt, Skipped, doubts_from
from cgwatch.model.report import Report
from cgwatch.topics.catalog import CHECKS, DIAGNOSED, checks_of, topics_of

PodFilter = Callable[[str | None, str | None], bool]
"""Takes a namespace and a pod's name, and says whether that pod was asked about."""


def reasons_of(*topics_or_scopes: str) -> frozenset[str]:
    checks = checks_of(*topics_or_scopes) if topics_or_scopes else CHECKS
    return frozenset(reason for check in checks for reason in check.reasons)


_ALL_REASONS = reasons_of()


@dataclass(frozen=True)
class Scope:
    reasons: frozenset[str] = _ALL_REASONS
    holds: PodFilter = lambda namespace, pod: True
    needs_pods: bool = True
    strict: bool = False  # anything skipped or pending is a doubt, as node-problem-detector needs it
    unjudged: tuple[str, ...] = ()  # why some of what was asked for is not in it

    def of_report(self, report: Report) -> CheckDocument:
        return self.of_document(to_document(report))

    def of_document(self, whole: CheckDocument) -> CheckDocument:
        """Only what is in this scope. A finding of the node itself bears on every pod there, so it stays."""
        containers = [each for each in whole.containers if self.holds(each.namespace, each.pod)]
        skipped = [each for each in whole.skipped if self._bears(each.reasons)]
        pending = [reason for reason in whole.pending if reason in self.reasons]
        doubts = (*whole.doubts, *doubts_from(None, skipped, bool(containers)), *self._unjudged(skipped, pending))
        by_why: dict[str, Doubt] = {}
        for each in doubts:
            is_asked = each.namespace is None or self.holds(each.namespace, each.pod)
            if is_asked and self._bears(each.reasons) and (self.needs_pods or each.kind not in ABOUT_PODS):
                by_why.setdefault(each.why, each)
        reach = whole.reach and replace(
            whole.reach,
            resources=tuple(each for each in whole.reach.resources if each in topics_of(self.reasons)),
            pods=len({(each.namespace, each.pod) for each in containers if each.pod}),
            containers=len(containers),
        )
        if self.strict and reach and not (reach.resources or by_why):
            by_why[""] = Doubt(NOT_JUDGED, "nothing that was asked for is in this source, as in a recording of 0.1.0")
        findings = [each for each in whole.findings if each.reason in self.reasons]
        return replace(
            whole,
            containers=containers,
            findings=[each for each in findings if each.namespace is None or self.holds(each.namespace, each.pod)],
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


def stalls_in(holds: PodFilter) -> Scope:
    """The scope of the commands that show diagnoses."""
    return Scope(reasons_of(*DIAGNOSED), holds)


def unmeasured(document: CheckDocument, shares: Sequence[float | None], why: str) -> CheckDocument:
    """For a question about stalls alone: if none could be measured, that is a doubt."""
    if document.doubts or not shares or any(share is not None for share in shares):
        return document
    return replace(document, doubts=[Doubt(NOT_JUDGED, why)])
