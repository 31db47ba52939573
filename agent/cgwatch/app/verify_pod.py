"""Follows one pod on its node: did its resize land, and would another?"""

from collections.abc import Sequence

from msgspec.structs import replace

from cgwatch.api.check import CheckDocument
from cgwatch.app.reader import NodeReader, find_pod
from cgwatch.app.scope import Scope, reasons_of
from cgwatch.app.status import outcome_status
from cgwatch.model.doubt import CHECK_FAILED, NOT_JUDGED
from cgwatch.model.errors import UserError
from cgwatch.model.finding import Finding
from cgwatch.model.frame import Focus
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.model.verification import Landing, Verification
from cgwatch.output.verify import PodAnswer
from cgwatch.recommend.gate import unexpected
from cgwatch.sources.look import Look
from cgwatch.topics.catalog import checks_of

_CONFIRM_WITHIN_S = 20.0  # a difference takes 5 s and a GET to become a finding
_INSPECT_WITHIN_S = 5.0


def _find(report: Report, focus: Focus) -> Verification:
    asked = find_pod(report, focus)
    if asked.pod is None:
        raise UserError(f"{asked.subject} has no pod to compare it with; give --pods or --kubeconfig")
    if not report.verifications:
        raise UserError(next(each.why for each in report.skipped if each.failed))
    return report.verifications[0]


def predict(focus: Focus, wishes: dict[str, int], reader: NodeReader) -> Verification:
    """The pod as it stands, with the plan for a resize to these values."""
    with reader.look(Question(focus=focus, verify=True, plan=wishes), checks=checks_of("resize")) as look:
        for report in look.reports(_CONFIRM_WITHIN_S):
            if not look.endless or not (found := _find(report, focus)).is_fresh:
                continue
            sets_memory = any("memory" in key for key in wishes)  # then a heap cap may be in the way
            if found.is_inspected or not sets_memory or report.age_s >= _INSPECT_WITHIN_S:
                break
    verification = _find(report, focus)
    if why := report.pod_feed.why_stale:
        raise UserError(f"the pod data is stale: {why}")
    if verification.plan is None:
        raise UserError(f"{verification.subject} {'has finished' if verification.pod.finished else 'is being deleted'}")
    return verification


def verify_pod(
    focus: Focus, expected: dict[str, int] | None, wait_s: float | None, reader: NodeReader
) -> tuple[PodAnswer, CheckDocument]:
    """The pod's outcome, and the document that holds the doubts about it."""
    with reader.look(Question(focus=focus, verify=True), checks=checks_of("resize")) as look:
        verification, findings = _follow(look, focus, wait_s)
        document = Scope(reasons_of("resize")).of_report(look.conclude())
    if expected and (why := unexpected(verification.pod, focus.container, expected)):
        verification = replace(verification, landing=Landing("failed", why))
    # The outcome speaks for this pod's cgroups and for its data being fresh, but not for a fault of ours.
    document.doubts = [each for each in document.doubts if each.kind in (CHECK_FAILED, NOT_JUDGED)]
    status = outcome_status(verification.landing.outcome, findings, document.doubts)
    return PodAnswer(verification.pod, verification.landing, status, verification, findings), document


def _follow(look: Look, focus: Focus, wait_s: float | None) -> tuple[Verification, Sequence[Finding]]:
    """Look until the outcome stands; through a recording, to its end or to the pod's. Returns its findings too."""
    latest, landed_s = None, None
    findings: list[Finding] = []
    for report in look.reports(_CONFIRM_WITHIN_S if wait_s is None else wait_s):
        if latest and (ending := _ending(report, latest)):
            return replace(latest, landing=ending), findings
        if not look.endless and not any(each.pod for each in report.asked_pods):
            continue
        latest = _find(report, focus)
        findings = [each for each in report.findings if each.subject.pod_uid == latest.pod.uid]
        if not look.endless:
            continue
        if not latest.is_fresh and latest.landing.outcome != "unknown":
            latest = replace(latest, landing=Landing("unknown", "The pod could not be fetched in time.", final=False))
        landing = latest.landing
        landed_s = (landed_s or report.monotonic_s) if landing.outcome == "landed" else None
        if not landing.final or (wait_s is not None and landing.outcome == "pending"):
            continue
        is_judged = latest.pod.generation == 1 or (
            latest.is_inspected and "RuntimeUnawareOfResize" not in report.pending
        )
        if landed_s is None or report.monotonic_s - landed_s >= _INSPECT_WITHIN_S or is_judged:
            break
    return latest or _find(report, focus), findings  # which says why there is no such pod


def _ending(report: Report, latest: Verification) -> Landing | None:
    """The outcome for a pod that has just been deleted."""
    for receipt in report.receipts:
        if receipt.outcome == "deleted" and receipt.subject.pod_uid == latest.pod.uid:
            return Landing("failed", receipt.message)
    if not any(each.pod for each in report.asked_pods):
        return Landing("unknown", "The pod was deleted. This is how it last stood.")
    return None
