"""What every command that looks at a node shares: its inputs, and the look at them."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from msgspec.structs import replace

from cgwatch.cli.options import CHECK_SETTINGS, NODE_INPUTS, add_settings, load_config
from cgwatch.cli.span import asks_for_past, resolve_span
from cgwatch.model.errors import UserError
from cgwatch.model.frame import Focus
from cgwatch.model.past import Past, PastQuery
from cgwatch.model.question import Question
from cgwatch.model.report import AskedPod, Report
from cgwatch.model.settings import Settings
from cgwatch.sources.look import Look
from cgwatch.topics.catalog import CHECKS, Check

_EVERYTHING = PastQuery()
_LEAST_STEPS = 40
FOR_PLOTS = -1.0
"""As the step of a PastQuery: one that is fine enough for a plot of the span."""


def add_inputs(parser: argparse.ArgumentParser) -> None:
    if parser.get_default("in_plugin"):  # which finds the agent itself
        parser.set_defaults(recording=None, agent=None)
    else:
        add_settings(parser, *NODE_INPUTS, title="the node to look at")
        instead = parser.add_argument_group("or instead").add_mutually_exclusive_group()
        instead.add_argument("--from", dest="recording", metavar="FILE", help="replay a file made by `cgwatch record`")
        instead.add_argument("--agent", metavar="URL", help="look through a running agent's API")
    add_settings(parser, *CHECK_SETTINGS, title="thresholds")


@contextmanager
def open_look(
    args: argparse.Namespace,
    question: Question,
    about: PastQuery = _EVERYTHING,
    checks: Sequence[Check] = CHECKS,
    patient: bool = False,
) -> Iterator[Look]:
    """The source that the options name, behind an engine.

    With `--since` the frames are those of the past: a span of a recording, or the history of the agent (the one on this
    machine, unless `--agent` names another), for the pods of `about`. `patient`: go on when the API server is silent.
    """
    config = load_config(args)
    settings, is_past = config.settings, asks_for_past(args)
    if args.recording:
        look = _recording_look(args, about, settings, checks, question)
    elif args.agent or is_past:
        from cgwatch.sources.agent import AgentSource, get_settings

        address = args.agent or settings.api_listen
        if not args.config:  # so that our verdict is the one that raised the alert
            settings = config.over(get_settings(address), "the agent's settings (--config replaces them)")
        if is_past:
            from cgwatch.sources.past import look_back

            look = look_back(address, partial(_spanned, about, args), settings, checks, question)
        else:
            look = Look(AgentSource(address, question.focus), settings, checks, question)
    else:
        from cgwatch.sources.node import open_node

        look = Look(open_node(settings, patient=patient), settings, checks, question)
    with closing(look):
        yield look


def past_of(args: argparse.Namespace, about: PastQuery) -> Past:
    """What the history says of the span that the options name. Of a recording, what a replay of it says."""
    with open_look(args, Question(), about) as look:
        return look.summary()


def _recording_look(
    args: argparse.Namespace, about: PastQuery, settings: Settings, checks: Sequence[Check], question: Question
) -> Look:
    from cgwatch.history.recording import RecordingSource

    source = RecordingSource(args.recording)
    span = _spanned(about, args, source.survey()[0]) if asks_for_past(args) else None
    return Look(source, settings, checks, question, span)


def _spanned(about: PastQuery, args: argparse.Namespace, now_wall_s: float) -> PastQuery:
    """By the source's clock, so that a laptop's own makes no difference to `--since 10m`."""
    since_wall_s, until_wall_s = resolve_span(args.since, args.until, now_wall_s)
    step_s = (until_wall_s - since_wall_s) / _LEAST_STEPS if about.step_s == FOR_PLOTS else about.step_s
    until = None if until_wall_s == now_wall_s else until_wall_s
    return replace(about, since_wall_s=since_wall_s, until_wall_s=until, step_s=step_s)


def add_pod(parser: argparse.ArgumentParser) -> None:
    if not parser.get_default("in_plugin"):  # which selects pods as kubectl does
        parser.add_argument("pod", metavar="POD", help="NAME or NAMESPACE/NAME; without Kubernetes, a cgroup's path")
        parser.add_argument("-n", "--namespace", help="the pod's namespace; needed only where the name is not unique")
    parser.add_argument("-c", "--container", help="only this container")


def focus_of(args: argparse.Namespace, capture_s: float = 0.0) -> Focus:
    """From the options of `add_pod`."""
    namespace, name = args.namespace, args.pod
    if not name.startswith("/"):
        prefix, _, name = name.rpartition("/")
        namespace = namespace if prefix in ("", "pod", "pods", "po") else prefix
    return Focus(namespace, name, args.container, capture_s)


def find_pod(report: Report, focus: Focus) -> AskedPod:
    """The one pod that was asked for, or a UserError that says why there is none."""
    found = report.asked_pods
    if len(found) > 1:
        namespaces = ", ".join(sorted(str(pod.subject.namespace) for pod in found))
        raise UserError(f"there is a pod {focus.pod} in each of {namespaces}: choose one with -n")
    if not found:
        hint = ": no pods are known; give --pods or --kubeconfig" if report.pod_feed.state == "none" else ""
        hint = f"; pod data is stale: {why}" if (why := report.pod_feed.why_stale) else hint
        raise UserError(f"no pod {'/'.join(filter(None, (focus.namespace, focus.pod)))} on this node{hint}")
    names = [each.name for each in found[0].pod.containers] if found[0].pod else []
    if focus.container and focus.container not in names:
        raise UserError(
            f"{found[0].subject} has no container {focus.container}; it has {', '.join(names) or 'none by name'}"
        )
    return found[0]
