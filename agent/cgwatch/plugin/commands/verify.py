"""`kubectl cgwatch verify`: every pod that was selected, and one verdict for them all."""

import argparse
import time
from typing import NamedTuple

from cgwatch.cli import verify, verify_volume
from cgwatch.cli.answer import outcome_status, worst_status
from cgwatch.cli.main import EXIT_UNKNOWN
from cgwatch.cli.target import parse_target
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Pod, Workload
from cgwatch.model.verification import Landing
from cgwatch.output import verify as output
from cgwatch.output.verify import PodAnswer
from cgwatch.plugin.choice import named_pods
from cgwatch.plugin.fleet import Fleet, add_selection, through
from cgwatch.plugin.rollout import KINDS_WITH_REPLICAS, list_pods, read_rollout
from cgwatch.plugin.selection import Query
from cgwatch.plugin.targets import without_service
from cgwatch.recommend import gate
from cgwatch.stderr import print_error

_LIST_EVERY_S = 2.0


class _Group(NamedTuple):
    """What should be verified, as it stands now."""

    pods: list[Pod]
    rollout: gate.Rollout | None = None
    note: str | None = None
    is_one_pod: bool = False  # it was named


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    verify.configure(parser)
    parser.epilog = (parser.epilog or "").replace("POD", "TARGET")


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    if verify_volume.is_claim(args.what or ""):
        args.pod = args.what
        return verify.run(args)
    verify.check_usage(args)
    if args.plan is not None:
        return _plan_each(args, fleet)
    group, answers, verdict = _follow(args, fleet)
    template = group.rollout.template if group.rollout else None
    differences = {
        pod.name: found for pod in group.pods if template and (found := gate.template_differences(pod, template))
    }
    for each in answers:
        if each.verification is None:
            print_error(f"{each.pod.namespace}/{each.pod.name}: {each.landing.message}")
    replicas = group.rollout.replicas if group.rollout else None
    if args.output == "json-summary":
        output.print_summary_json(verdict, answers, replicas, differences, group.note)
    elif args.output == "json" or group.is_one_pod:
        for each in answers:
            output.print_answer(each, args.output, args.table)
        if verdict.outcome != "landed" and not group.is_one_pod:
            print_error(f"{verdict.outcome}: {verdict.message}")
    else:
        output.print_summary(verdict, answers, differences, group.note, args.table)
    return worst_status([outcome_status(verdict.outcome), *(each.status for each in answers)])


def _follow(args: argparse.Namespace, fleet: Fleet) -> tuple[_Group, list[PodAnswer], Landing]:
    """With --wait, until the verdict stands for a list of pods that was made after each of them was verified."""
    end_s = time.monotonic() + (args.timeout if args.wait else 0.0)
    known: dict[tuple[str, int | None, bool], PodAnswer] = {}
    while True:
        group = _group(args, fleet)
        placed = {(each.uid, each.generation, gate.is_running(each)): each for each in group.pods if each.node_name}
        # A rollout's old pods are about to go, and what is wrong with them goes too.
        is_early = (
            group.rollout and group.rollout.is_under_way and not group.rollout.failure and time.monotonic() < end_s
        )
        due = {} if is_early else {key: pod for key, pod in placed.items() if key not in known}
        for key, pod in due.items():
            known[key] = _answer(pod, args, fleet, max(0.0, end_s - time.monotonic()))
        answers = [] if is_early else [known[key] for key in placed]
        if group.is_one_pod:
            return group, answers, answers[0].landing
        verdict = gate.verdict(group.rollout, group.pods, [(each.pod, each.landing) for each in answers])
        if time.monotonic() >= end_s or not (due or verdict.outcome == "pending"):
            return group, answers, verdict
        time.sleep(0.0 if due else _LIST_EVERY_S)


def _group(args: argparse.Namespace, fleet: Fleet) -> _Group:
    query = without_service(fleet.kubectl, Query(args.what, args.namespace, args.all_namespaces, args.selector))
    kind, name, namespace = parse_target(query.target, query.namespace)
    if kind in ("Pod", "Node") or (kind is None and not query.selector):
        pods = _staying(list(named_pods(fleet)))
        return _Group(pods, is_one_pod=kind == "Pod" and len(pods) == 1)
    namespace = None if query.all_namespaces else namespace or fleet.kubectl.current_namespace()
    workload, rollout, note = Workload(kind, name) if kind else None, None, None
    if workload and namespace and kind in KINDS_WITH_REPLICAS and not query.selector:
        rollout = read_rollout(fleet.kubectl, namespace, workload)
        note = None if rollout else f"{query.target} could not be read, so a missing pod would go unnoticed."
    listed = list_pods(fleet.kubectl, namespace, query.selector)
    pods = [each for each in listed if workload in (None, each.workload) and not each.finished]
    if rollout and rollout.replicas:
        return _Group([each for each in pods if not each.deleting], rollout)
    return _Group(_staying(pods or list(named_pods(fleet))), rollout, note)  # which says why there are none


def _staying(pods: list[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.deleting] or pods


def _answer(pod: Pod, args: argparse.Namespace, fleet: Fleet, left_s: float) -> PodAnswer:
    changes = {"pod": pod.name, "namespace": pod.namespace, "timeout": left_s, "wait": left_s > 0}
    try:
        return fleet.run_on(str(pod.node_name), lambda url: verify.answer(through(url, args, **changes)))
    except UserError as error:
        return PodAnswer(pod, Landing("unknown", str(error)), EXIT_UNKNOWN)


def _plan_each(args: argparse.Namespace, fleet: Fleet) -> int:
    statuses: list[int] = []
    for pod in _staying(list(named_pods(fleet))):
        if statuses and args.output == "table":
            print(flush=True)
        statuses.append(_plan(pod, args, fleet))
    return worst_status(statuses)


def _plan(pod: Pod, args: argparse.Namespace, fleet: Fleet) -> int:
    try:
        return fleet.run_on(
            str(pod.node_name), lambda url: verify.run(through(url, args, pod=pod.name, namespace=pod.namespace))
        )
    except UserError as error:
        print_error(f"{pod.namespace}/{pod.name}: {error}")
        return EXIT_UNKNOWN
