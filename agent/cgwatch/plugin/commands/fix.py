"""`kubectl cgwatch fix`: each selected workload in turn."""

import argparse
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from cgwatch.cli.answer import worst_status
from cgwatch.cli.inputs import add_inputs
from cgwatch.cli.main import EXIT_CLEAR, EXIT_FINDING
from cgwatch.cli.options import add_output, duration
from cgwatch.config.advice import read_advice
from cgwatch.kube.bounds import read_bounds
from cgwatch.model.errors import UserError
from cgwatch.model.finding import rank_of
from cgwatch.model.pod import Pod, Workload
from cgwatch.model.text import compact_json, shell
from cgwatch.output.fix import print_result, print_results_json
from cgwatch.plugin.choice import named_pods
from cgwatch.plugin.fleet import Fleet, add_selection
from cgwatch.plugin.resizer import Resizer
from cgwatch.plugin.rollout import list_pods
from cgwatch.recommend.gate import is_running
from cgwatch.recommend.render import workload_patch
from cgwatch.resize import changes
from cgwatch.resize.apply import Options, Run
from cgwatch.resize.changes import Change
from cgwatch.resize.result import Result
from cgwatch.resize.undo import undo
from cgwatch.rules.wishes import parse_plan
from cgwatch.stderr import print_error

_WELL = ("done", "nothing-to-do", "dry-run")
_HALTS = ("rolled-back", "stopped", "not-restored")  # no further workload is touched after these


class _Job(NamedTuple):
    namespace: str
    workload: Workload | None
    pods: list[Pod]
    change: Change | None = None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 done or nothing to do, 1 not done or not whole, 2 could not tell."
    add_selection(parser)
    parser.add_argument("-c", "--container", help="only this container")
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--set", metavar="cpu=400m,memory=256Mi", help="your own values, written as for verify --plan")
    what.add_argument(
        "-f", "--filename", metavar="FILE", help="the values from `rightsize -o json`; - is standard input"
    )
    what.add_argument("--undo", action="store_true", help="put back the values from before fix")
    what.add_argument(
        "--target", type=_share, metavar="PERCENT", help="the stall to reach (default: a fifth of it, at most 5%%)"
    )
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    parser.add_argument("--dry-run", action="store_true", help="show the change, and make none")
    parser.add_argument("--allow-restart", action="store_true", help="also where a resizePolicy restarts the container")
    parser.add_argument("--template", action="store_true", help="then patch the template too, which starts a rollout")
    parser.add_argument(
        "--batch", type=_batch, default=2, metavar="N", help="pods at a time, after the first (default: 2)"
    )
    parser.add_argument("--duration", type=_duration, default=20.0, help="of each measurement (default: 20s)")
    parser.add_argument(
        "--timeout", type=duration, default=120.0, metavar="DURATION", help="for a resize to land (default: 2m)"
    )
    add_output(parser)
    add_inputs(parser)


def _batch(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 32):
        raise argparse.ArgumentTypeError("give a number from 1 to 32")
    return int(text)


def _share(text: str) -> float:
    if not re.fullmatch(r"([0-9]{1,2}(\.[0-9]+)?|\.[0-9]+)%?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage below 100, such as 2%")
    return float(text.removesuffix("%")) / 100


def _duration(text: str) -> float:
    if not 5 <= (duration_s := duration(text)) <= 3600:
        raise argparse.ArgumentTypeError("give from 5s to 1h")
    return duration_s


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    if args.undo and (args.template or args.container):
        raise UserError("--undo restores whole pods, and no template: `kubectl rollout undo` does that")
    if args.filename == "-" and not (args.yes or args.dry_run):
        raise UserError("with -f -, nobody can be asked: add --yes or --dry-run")
    results: list[tuple[str, Workload | None, Result, bool]] = []
    with closing(Resizer(fleet, args)) as resizer:
        jobs = list(_advised_jobs(args, fleet) if args.filename else _selected_jobs(args, fleet))
        for job in jobs:
            if len(jobs) > 1:
                resizer.say(f"{job.namespace} {_name(job)}:")
            result = _guarded(job, resizer, args, fleet)
            patched = args.template and _patch_template(job, result, resizer, args, fleet)
            results.append((job.namespace, job.workload, result, patched))
            if args.output == "table":
                print_result(result, patched, fleet.kubectl.cluster_flags())
            if result.outcome in _HALTS and not args.undo:
                break
    if args.output == "json":
        print_results_json(results)
    elif not jobs:
        print("Nothing to do. The advice changes no workload that was selected.")
    for job in jobs[len(results) :]:
        print_error(f"{job.namespace} {_name(job)} was not tried")
    return worst_status(EXIT_CLEAR if result.outcome in _WELL else EXIT_FINDING for _, _, result, _ in results)


def _name(job: _Job) -> str:
    return f"{job.workload.kind.lower()}/{job.workload.name}" if job.workload else job.pods[0].name


def _selected_jobs(args: argparse.Namespace, fleet: Fleet) -> Iterator[_Job]:
    try:
        change = None if args.set is None else changes.as_wished(args.container, parse_plan(args.set))
    except ValueError as error:
        raise UserError(f"--set: {error}") from error
    groups: dict[tuple[str, Workload | None], list[Pod]] = {}
    for pod in named_pods(fleet):
        groups.setdefault((pod.namespace, pod.workload), []).append(pod)
    for (namespace, workload), pods in groups.items():
        if args.container and not any(each.name == args.container for each in pods[0].containers):
            raise UserError(f"{pods[0].name} has no container {args.container}")
        yield _Job(namespace, workload, pods, change)


def _advised_jobs(args: argparse.Namespace, fleet: Fleet) -> Iterator[_Job]:
    """A target, -l, -n and -c narrow what the file names."""
    listed: dict[str, Sequence[Pod]] = {}
    for (namespace, workload), edits in read_advice(args.filename).items():
        edits = [each for each in edits if args.container in (None, each.container)]
        if args.namespace not in (None, namespace) or not edits:
            continue
        if namespace not in listed:
            listed[namespace] = named_pods(fleet) if args.what or args.selector else list_pods(fleet.kubectl, namespace)
        pods = [each for each in listed[namespace] if (each.namespace, each.workload) == (namespace, workload)]
        if pods or not (args.what or args.selector):
            yield _Job(namespace, workload, pods, changes.as_advised(edits))


def _guarded(job: _Job, resizer: Resizer, args: argparse.Namespace, fleet: Fleet) -> Result:
    """Whatever cuts a run short, the user learns how to take it back."""
    try:
        return _carry_out(job, resizer, args, fleet)
    except (KeyboardInterrupt, Exception):
        if resizer.has_written:
            typed = [*filter(None, [args.what]), *([f"--selector={args.selector}"] if args.selector else [])]
            where = (*(typed or [_name(job)]), f"--namespace={job.namespace}", *fleet.kubectl.cluster_flags())
            print_error(f"cut short. To restore the pods: {shell('kubectl', 'cgwatch', 'fix', '--undo', *where)}")
        raise


def _carry_out(job: _Job, resizer: Resizer, args: argparse.Namespace, fleet: Fleet) -> Result:
    pods = [each for each in job.pods if each.node_name and not (each.deleting or each.finished)]
    if not pods:
        return Result("refused", f"No pod of {_name(job)} is running.")
    if args.undo:
        return undo(resizer, pods, args.dry_run, args.allow_restart)
    if job.change:
        try:
            pods = [each for each in pods if job.change(each)]
        except UserError as error:
            if args.set:
                raise
            return Result("refused", f"{str(error)[0].upper()}{str(error)[1:]}.")
        if not pods:
            template = changes.earlier_template_fix(job.pods[0])
            return Result("nothing-to-do", "Every pod has these values already.", template=template)
    options = Options(args.dry_run, args.allow_restart, args.target, args.container, args.batch)
    bounds = read_bounds(fleet.kubectl, job.namespace)
    watched, left_out = _worst_first(pods, fleet)
    return Run(resizer, watched, bounds, options).carry_out(job.change, left_out)


def _worst_first(pods: list[Pod], fleet: Fleet) -> tuple[list[Pod], list[str]]:
    """The pods whose agent answers, the one with the gravest finding first; and a sentence for each of the others."""
    reports = fleet.reports({str(each.node_name) for each in pods})
    if not reports.by_node:
        raise UserError(str(reports.silences[0]))

    def urgency(pod: Pod) -> tuple[bool, int]:
        findings = (each for each in reports.by_node[str(pod.node_name)].findings if each.pod_uid == pod.uid)
        return not is_running(pod) or bool(pod.resize), -max((rank_of(each.severity) for each in findings), default=0)

    left_out = [
        f"{pod.name} is left out: {each}." for each in reports.silences for pod in pods if pod.node_name == each.node
    ]
    return sorted((each for each in pods if each.node_name in reports.by_node), key=urgency), left_out


def _patch_template(job: _Job, result: Result, resizer: Resizer, args: argparse.Namespace, fleet: Fleet) -> bool:
    """Only values that were proved on a pod go into the template."""
    action = result.template.action if result.template else None
    if action is None or job.workload is None or result.outcome not in ("done", "nothing-to-do") or args.dry_run:
        return False
    if (patch := workload_patch(job.workload.kind, action.edits)) is None:
        return False
    if not resizer.confirm(f"Patch the template of {_name(job)}, which replaces its pods?"):
        return False
    fleet.kubectl.run("patch", _name(job), f"--namespace={job.namespace}", f"--patch={compact_json(patch)}")
    return True
