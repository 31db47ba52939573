"""`cgwatch verify`: did a pod's resize land, and would another?"""

import argparse
from collections.abc import Sequence

from msgspec.structs import replace

from cgwatch.cli import verify_volume
from cgwatch.cli.answer import Scope, outcome_status, print_doubts, reasons_of
from cgwatch.cli.inputs import add_inputs, add_pod, find_pod, focus_of, open_look
from cgwatch.cli.options import add_output, duration
from cgwatch.model.doubt import CHECK_FAILED, NOT_JUDGED
from cgwatch.model.errors import UserError
from cgwatch.model.finding import Finding
from cgwatch.model.frame import Focus
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.model.verification import Landing, Verification
from cgwatch.output import verify as output
from cgwatch.output.terminal import print_json
from cgwatch.output.verify import PodAnswer
from cgwatch.recommend.gate import unexpected
from cgwatch.rules.wishes import parse_plan
from cgwatch.sources.look import Look
from cgwatch.topics.catalog import checks_of

_CONFIRM_WITHIN_S = 20.0  # a difference takes 5 s and a GET to become a finding
_INSPECT_WITHIN_S = 5.0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "POD may also be pvc/NAME, to verify a volume's resize."
        " Exit status: 0 landed, 1 failed, 2 could not tell, 3 still pending."
    )
    add_pod(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--wait", action="store_true", help="block until the resize has landed or failed")
    mode.add_argument(
        "--plan",
        metavar="cpu=400m,memory=256Mi",
        help="change nothing, and predict this resize; to be exact, write requests.cpu=, limits.memory= and so on",
    )
    parser.add_argument(
        "--timeout", type=duration, default=300.0, metavar="DURATION", help="the longest --wait (default: 5m)"
    )
    parser.add_argument(
        "--expect", metavar="cpu=800m", help="fail unless the pod has these values, written as for --plan"
    )
    parser.add_argument("--table", action="store_true", help="print every value, also of pods that have landed")
    add_output(parser, "json-summary")
    verify_volume.configure(parser)
    add_inputs(parser)


def _wishes(flag: str, text: str | None) -> dict[str, int] | None:
    try:
        return None if text is None else parse_plan(text)
    except ValueError as error:
        raise UserError(f"{flag}: {error}") from error


def check_usage(args: argparse.Namespace) -> None:
    """Raises UserError, before anything is looked at."""
    plan, expected = _wishes("--plan", args.plan), _wishes("--expect", args.expect)
    if plan and (expected or args.output == "json-summary"):
        raise UserError("--plan goes with neither --expect nor -o json-summary")


def run(args: argparse.Namespace) -> int:
    if verify_volume.is_claim(args.pod):
        if args.expect is not None or args.output == "json-summary":
            raise UserError("--expect and -o json-summary are for pods, not for volumes")
        return verify_volume.run(args)
    check_usage(args)
    if wishes := _wishes("--plan", args.plan):
        focus = focus_of(args)
        with open_look(args, Question(focus=focus, verify=True, plan=wishes), checks=checks_of("resize")) as look:
            return _predict(look, focus, args.output)
    found = answer(args)
    if args.output == "json-summary":
        output.print_summary_json(found.landing, [found])
    else:
        output.print_answer(found, args.output, args.table)
    return found.status


def _find(report: Report, focus: Focus) -> Verification:
    asked = find_pod(report, focus)
    if asked.pod is None:
        raise UserError(f"{asked.subject} has no pod to compare it with; give --pods or --kubeconfig")
    if not report.verifications:
        raise UserError(next(each.why for each in report.skipped if each.failed))
    return report.verifications[0]


def _predict(look: Look, focus: Focus, form: str) -> int:
    for report in look.reports(_CONFIRM_WITHIN_S):
        if look.endless and _find(report, focus).is_fresh:
            break
    verification = _find(report, focus)
    if why := report.pod_feed.why_stale:
        raise UserError(f"the pod data is stale: {why}")
    if (plan := verification.plan) is None:
        raise UserError(f"{verification.subject} {'has finished' if verification.pod.finished else 'is being deleted'}")
    if form == "json":
        print_json(output.plan_json(verification.pod, plan))
    else:
        output.print_plan(verification, plan)
    return outcome_status(plan.outcome)


def answer(args: argparse.Namespace) -> PodAnswer:
    """Verify one pod. Its doubts go to standard error."""
    focus = focus_of(args)
    with open_look(args, Question(focus=focus, verify=True), checks=checks_of("resize")) as look:
        verification, findings = follow(look, focus, args.timeout if args.wait else None)
        document = Scope(reasons_of("resize")).of_report(look.conclude())
    expected = _wishes("--expect", args.expect)
    if expected and (why := unexpected(verification.pod, focus.container, expected)):
        verification = replace(verification, landing=Landing("failed", why))
    # The outcome speaks for this pod's cgroups and for its data being fresh, but not for a fault of ours.
    document.doubts = [each for each in document.doubts if each.kind in (CHECK_FAILED, NOT_JUDGED)]
    print_doubts([document])
    status = outcome_status(verification.landing.outcome, findings, document.doubts)
    return PodAnswer(verification.pod, verification.landing, status, verification, findings)


def follow(look: Look, focus: Focus, wait_s: float | None) -> tuple[Verification, Sequence[Finding]]:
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
