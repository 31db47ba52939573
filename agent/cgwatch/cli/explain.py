"""`cgwatch explain`."""

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cgwatch.cli.main import EXIT_CLEAR, EXIT_FINDING, EXIT_UNKNOWN
from cgwatch.cli.options import add_output, duration
from cgwatch.cli.session import add_inputs, add_pod, find_pod, focus_of, open_session
from cgwatch.model.errors import UserError
from cgwatch.model.finding import SEVERITY_RANK, Subject
from cgwatch.model.view import NodeView
from cgwatch.sources.session import Session
from cgwatch.topics.cpu.explain.explanation import Explanation, explain
from cgwatch.topics.cpu.explain.inquiry import Inquiry

_DURATION_RANGE_S = (1.0, 60.0)
_PATIENCE_S = 10.0  # for a capture that waits behind someone else's


def configure(parser: argparse.ArgumentParser) -> None:
    add_pod(parser)
    when = parser.add_mutually_exclusive_group()
    when.add_argument("--duration", type=_duration, default=8.0, help="how long to sample, from 1s to 1m (default: 8s)")
    when.add_argument("--since", type=duration, metavar="DURATION", help="explain the worst of the agent's history")
    parser.add_argument(
        "--target",
        type=_share,
        metavar="PERCENT",
        help="the stall to size the limit for, also downward (default: about an eighth of the present one)",
    )
    add_output(parser)
    add_inputs(parser)


def _duration(text: str) -> float:
    least_s, most_s = _DURATION_RANGE_S
    if not least_s <= (duration_s := duration(text)) <= most_s:
        raise argparse.ArgumentTypeError("give from 1s to 1m; for a longer time, use --since")
    return duration_s


def _share(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]+)?|\.[0-9]+)%?", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage below 100, such as 2%")
    return float(match[1]) / 100


def run(args: argparse.Namespace) -> int:
    inquiry = Inquiry(focus_of(args, capture_s=args.duration))
    with open_session(args, inquiry.focus, args.since) as session:
        past = not session.source.endless
        if past:
            _read_to_the_end(session, inquiry)
        else:
            _watch(session, inquiry)
        node = session.node
    _insist_on_one_pod(inquiry, node, past)
    past, alone = past and not node.still, len(inquiry.followed) == 1
    explained = [(subject, explain(each, node, args.target, past, alone)) for subject, each in inquiry.followed.items()]
    explained.sort(key=lambda pair: (-_rank(pair[1]), -(pair[1].stall_share or 0.0)))
    _print(explained, inquiry, past, args.output)
    return _exit_status(explained, inquiry)


def _read_to_the_end(session: Session, inquiry: Inquiry) -> None:
    for report in session.reports():
        inquiry.observe(session.node, report)
    inquiry.history.finish()
    for followed in inquiry.followed.values():
        followed.forget_untypical_capture()


def _watch(session: Session, inquiry: Inquiry) -> None:
    capture_s = inquiry.focus.capture_s
    with _progress(f"Sampling {inquiry.focus.pod}", capture_s) as show:
        for report in session.reports():
            inquiry.observe(session.node, report)
            show(report.age_s)
            if not inquiry.followed:
                find_pod(session.node, inquiry.focus)  # one that is only crash-looping is worth the wait
            if (inquiry.answered and report.age_s >= capture_s) or report.age_s >= capture_s + _PATIENCE_S:
                break
    inquiry.history.finish()
    for followed in inquiry.followed.values():
        if followed.capture is None:
            followed.unusable = "the fast samples did not arrive" if followed.running else "it stopped too soon"


@contextmanager
def _progress(description: str, total_s: float) -> Iterator[Callable[[float], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    from cgwatch.model.text import printable
    from cgwatch.output.terminal import open_console

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    with Progress(*columns, console=open_console(stderr=True), transient=True) as progress:
        task = progress.add_task(printable(description), total=total_s)
        yield lambda done_s: progress.update(task, completed=done_s)


def _insist_on_one_pod(inquiry: Inquiry, node: NodeView, past: bool) -> None:
    focus = inquiry.focus
    namespaces = sorted({str(subject.namespace) for subject in inquiry.followed})
    if len(namespaces) > 1:
        raise UserError(f"there is a pod {focus.pod} in each of {', '.join(namespaces)}: choose one with -n")
    if not namespaces and not inquiry.history.episodes:
        pod = find_pod(node, focus)
        states = (f"{c.spec.name} is {c.spec.waiting_reason or c.spec.state}" for c in pod.containers if c.spec)
        hint = "" if past else "; --since looks at the past"
        raise UserError(f"no running container of {pod.subject} has a cgroup here ({', '.join(states)}){hint}")


def _rank(explanation: Explanation) -> int:
    return SEVERITY_RANK[explanation.severity] if explanation.severity else 0


def _print(explained: list[tuple[Subject, Explanation]], inquiry: Inquiry, past: bool, output: str) -> None:
    from cgwatch.output.explain import print_explanations
    from cgwatch.output.explain_json import explanations_json
    from cgwatch.output.terminal import print_json

    if output == "json":
        print_json(explanations_json(explained, inquiry.history))
    else:
        print_explanations(explained, inquiry, past)


def _exit_status(explained: list[tuple[Subject, Explanation]], inquiry: Inquiry) -> int:
    findings = [episode.finding for episode in inquiry.history.episodes]
    muted = {(finding.reason, finding.subject) for finding in findings if finding.muted}
    ranks = [_rank(each) for subject, each in explained if (each.reason, subject) not in muted]
    ranks += [SEVERITY_RANK[finding.severity] for finding in findings if not finding.muted]
    if max(ranks, default=0) > SEVERITY_RANK["info"]:
        return EXIT_FINDING
    return EXIT_UNKNOWN if all(each.stall_share is None for _, each in explained) else EXIT_CLEAR
