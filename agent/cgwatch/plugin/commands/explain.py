"""`kubectl cgwatch explain`."""

import argparse

from msgspec.structs import replace

from cgwatch.cli import explain
from cgwatch.cli.answer import Scope, exit_status, print_doubts, worst_status
from cgwatch.cli.inputs import FOR_PLOTS
from cgwatch.cli.span import asks_for_past
from cgwatch.history.marks import resized
from cgwatch.history.past import report_of, superseded
from cgwatch.model.doubt import SHORT_HISTORY
from cgwatch.model.errors import UserError
from cgwatch.model.past import Past, PastPod
from cgwatch.model.text import printable
from cgwatch.output.past import GONE_NODES, past_events_json, print_story
from cgwatch.output.reach import reach_json
from cgwatch.output.terminal import print_json
from cgwatch.plugin.choice import worst_past_pod, worst_pod
from cgwatch.plugin.fleet import Fleet, add_selection, through
from cgwatch.plugin.past import fleet_past, past_query, title_of, with_pods


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Of several pods, the one with the gravest finding is explained. --since also finds pods that are gone."
    )
    add_selection(parser)
    explain.configure(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    if asks_for_past(args):
        return _run_on_past(args, fleet)
    pod = worst_pod(fleet)
    return fleet.run_on(
        str(pod.node_name), lambda url: explain.run(through(url, args, pod=pod.name, namespace=pod.namespace))
    )


def _run_on_past(args: argparse.Namespace, fleet: Fleet) -> int:
    """The worst pod in detail, and then all the pods that the target had in that span."""
    query = past_query(fleet)
    if not (query.kind or query.selector):
        raise UserError("say which pod: give its name, deployment/NAME or -l")
    answers = fleet_past(args, fleet, FOR_PLOTS)
    node, worst = worst_past_pod(answers.by_node)
    explained = fleet.run_on(
        node, lambda url: explain.look_at_pod(through(url, args, pod=worst.pod.name, namespace=worst.pod.namespace))
    )
    pasts = list(with_pods(answers).values())
    # A workload may have had pods in the gap of any node.
    documents = [
        Scope().of_report(report_of(each)) for each in (pasts if query.kind == "Pod" else answers.by_node.values())
    ]
    told = [doubt for document in documents for doubt in document.doubts]
    own = [each for each in explained.document.doubts if each.kind != SHORT_HISTORY and each not in told]
    documents.append(replace(explained.document, doubts=own))
    if args.output == "json":
        more = {"doubts": reach_json(documents)["doubts"], "unanswered": answers.silences}
        print_json(explain.as_json(explained) | past_events_json(pasts) | more)
    else:
        explain.print_explained(explained, args)
        _print_successor(worst, pasts)
        print_story(pasts, f"The history of {title_of(query)}")
        print(GONE_NODES)
    print_doubts(documents)
    findings = [each.finding for past in pasts for each in past.findings if each.finding.subject.pod]
    return answers.conclude(worst_status([explained.status, exit_status(findings, told)]))


def _print_successor(explained: PastPod, pasts: list[Past]) -> None:
    specs = {each.name: each.spec for each in explained.pod.containers}
    for subject, newest in superseded(pasts).items():
        if subject.pod_uid == explained.pod.uid:
            spec = next(each.spec for each in newest.containers if each.name == subject.container)
            change = f"{subject.container}: {resized(specs[str(subject.container)], spec)}"
            print(printable(f"The change may have been made already. In the newest pod, {newest.name}, {change}."))
