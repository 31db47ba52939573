"""`cgwatch verify`: did a pod's resize land, and would another?"""

import argparse
from typing import NamedTuple

from cgwatch.cli import verify_volume
from cgwatch.cli.main import EXIT_CLEAR, EXIT_FINDING, EXIT_PENDING, EXIT_UNKNOWN
from cgwatch.cli.options import add_output, duration
from cgwatch.cli.session import add_inputs, add_pod, find_pod, focus_of, open_session
from cgwatch.model.errors import UserError
from cgwatch.model.finding import Finding
from cgwatch.model.frame import Focus
from cgwatch.model.pod import Pod
from cgwatch.model.receipt import Receipt
from cgwatch.model.report import Report
from cgwatch.model.view import NodeView, PodView
from cgwatch.output import verify as output
from cgwatch.output.document import finding_entry
from cgwatch.output.terminal import print_json
from cgwatch.remedy.wishes import parse_plan, propose
from cgwatch.sources.session import Session
from cgwatch.topics import resize
from cgwatch.topics.resize import runtime as runtime_resize
from cgwatch.topics.resize.layers import Comparison, compare
from cgwatch.topics.resize.plan import predict
from cgwatch.topics.resize.verdict import Verdict, judge

_EXIT_STATUSES = {
    **dict.fromkeys(("landed", "restart"), EXIT_CLEAR),
    **dict.fromkeys(("pending", "deferred"), EXIT_PENDING),
    "unknown": EXIT_UNKNOWN,
}
_CONFIRM_WITHIN_S = 20.0  # a difference takes 5 s and a GET to become a finding
_INSPECT_WITHIN_S = 5.0


class _Look(NamedTuple):
    view: PodView
    pod: Pod
    comparisons: list[Comparison]
    verdict: Verdict
    findings: list[Finding]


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
    add_output(parser)
    verify_volume.configure(parser)
    add_inputs(parser)


def _plan(text: str) -> dict[str, int]:
    try:
        return parse_plan(text)
    except ValueError as error:
        raise UserError(f"--plan: {error}") from error


def run(args: argparse.Namespace) -> int:
    if verify_volume.is_claim(args.pod):
        return verify_volume.run(args)
    focus, wishes = focus_of(args), None if args.plan is None else _plan(args.plan)
    with open_session(args, focus, checks=(*resize.CHECKS, *runtime_resize.CHECKS)) as session:
        return _predict(session, focus, wishes, args.output) if wishes else _verify(session, focus, args)


def _find(node: NodeView, focus: Focus) -> tuple[PodView, Pod]:
    view = find_pod(node, focus)
    if view.pod is None:
        raise UserError(f"{view.subject} has no pod to compare it with; give --pods or --kubeconfig")
    return view, view.pod


def _is_fresh(view: PodView, node: NodeView) -> bool:
    """An agent's watch may not have brought the patch that was sent just before this command."""
    return node.pod_feed.state != "live" or (view.fetched_s is not None and view.fetched_s >= node.started_s - 1e-3)


def _predict(session: Session, focus: Focus, wishes: dict[str, int], form: str) -> int:
    for _ in session.reports(_CONFIRM_WITHIN_S):
        if session.source.endless and _is_fresh(_find(session.node, focus)[0], session.node):
            break
    view, pod = _find(session.node, focus)
    if session.node.pod_feed.state == "stale":
        raise UserError(f"the pod data is stale: {session.node.pod_feed.error}")
    if pod.finished or pod.deleting:
        raise UserError(f"{view.subject} {'has finished' if pod.finished else 'is being deleted'}")
    proposal = propose(pod, focus.container, wishes)
    plan = predict(proposal, view, session.node)
    if form == "json":
        print_json(output.plan_json(proposal, plan))
    else:
        output.print_plan(view, proposal, plan)
    return _EXIT_STATUSES.get(plan.outcome, EXIT_FINDING)


def _verify(session: Session, focus: Focus, args: argparse.Namespace) -> int:
    view, pod, comparisons, verdict, findings = _follow(session, focus, args.timeout if args.wait else None)
    if args.output == "json":
        document = output.layers_json(view, pod, comparisons, focus.container, verdict)
        print_json(document | {"findings": [finding_entry(finding) for finding in findings]})
    else:
        output.print_layers(view, pod, comparisons, focus.container, verdict, findings)
    if verdict.outcome == "landed" and any(each.severity != "info" and not each.muted for each in findings):
        return EXIT_FINDING  # the kernel followed, and the runtime's heap no longer fits
    return _EXIT_STATUSES.get(verdict.outcome, EXIT_FINDING)


def _follow(session: Session, focus: Focus, wait_s: float | None) -> _Look:
    """Look until the verdict stands; through a recording, to its end or to the pod's."""
    endless, look, landed_s = session.source.endless, None, None
    for report in session.reports(_CONFIRM_WITHIN_S if wait_s is None else wait_s):
        node = session.node
        if look is not None and (deletion := _deletion(report, look.pod)):
            return look._replace(verdict=Verdict("failed", deletion.message))
        present = any(view.is_in(focus) and view.pod for view in node.pods.values())
        if look is not None and not present:
            return look._replace(verdict=Verdict("unknown", "The pod was deleted. This is how it last stood."))
        if not endless:
            look = _look(node, focus, report) if present else None
            continue
        look = _look(node, focus, report)
        if not _is_fresh(look.view, node) and look.verdict.outcome != "unknown":
            look = look._replace(verdict=Verdict("unknown", "The pod could not be fetched in time.", final=False))
        landed_s = (landed_s or node.now_s) if look.verdict.outcome == "landed" else None
        if not look.verdict.final or (wait_s is not None and look.verdict.outcome == "pending"):
            continue
        if landed_s is None or node.now_s - landed_s >= _INSPECT_WITHIN_S or _runtimes_are_judged(look, report):
            break
    return look or _look(session.node, focus, report)  # which says why there is no such pod


def _look(node: NodeView, focus: Focus, report: Report) -> _Look:
    view, pod = _find(node, focus)
    comparisons = compare(view, node)
    findings = [finding for finding in report.findings if finding.subject.pod_uid == pod.uid]
    return _Look(view, pod, comparisons, judge(view, node, comparisons), findings)


def _deletion(report: Report, pod: Pod) -> Receipt | None:
    receipts = (each for each in report.receipts if each.outcome == "deleted" and each.subject.pod_uid == pod.uid)
    return next(receipts, None)


def _runtimes_are_judged(look: _Look, report: Report) -> bool:
    inspected = all(each.inspected_s is not None for each in look.view.containers if each.track)
    return look.pod.generation == 1 or (inspected and "RuntimeUnawareOfResize" not in report.pending)
