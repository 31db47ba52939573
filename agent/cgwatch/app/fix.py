"""`fix`: resizes each selected workload in turn."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from cgwatch.app.fleet import Fleet
from cgwatch.app.resizer import Dialog, Resizer
from cgwatch.app.status import EXIT_CLEAR, EXIT_FINDING, CommandResult, worst_status
from cgwatch.config.advice import read_advice
from cgwatch.kube.bounds import read_bounds
from cgwatch.kube.selection import list_pods
from cgwatch.model.errors import UserError
from cgwatch.model.finding import rank_of
from cgwatch.model.pod import Pod, Workload
from cgwatch.model.text import compact_json, shell
from cgwatch.recommend.gate import is_running
from cgwatch.recommend.render import workload_patch
from cgwatch.resize import changes
from cgwatch.resize.apply import Options, Run
from cgwatch.resize.changes import Change
from cgwatch.resize.result import Result
from cgwatch.resize.undo import undo
from cgwatch.rules.wishes import parse_plan

_WELL = ("done", "nothing-to-do", "dry-run")
_HALTS = ("rolled-back", "stopped", "not-restored")  # no further workload is touched after these


class _Job(NamedTuple):
    namespace: str
    workload: Workload | None
    pods: list[Pod]
    change: Change | None = None


@dataclass(frozen=True)
class FixRequest:
    container: str | None = None
    set: str | None = None  # the user's own values, such as cpu=400m,memory=256Mi
    filename: str | None = None  # of what `rightsize -o json` printed
    undo: bool = False
    target_share: float | None = None
    dry_run: bool = False
    allow_restart: bool = False
    template: bool = False
    batch: int = 2
    duration_s: float = 20.0  # of each measurement
    timeout_s: float = 120.0  # for a resize to land


class FixResult(CommandResult, kw_only=True):
    workloads: list[tuple[str, Workload | None, Result, bool]]  # with the namespace, and if the template was patched
    not_tried: list[str]


def fix(fleet: Fleet, request: FixRequest, dialog: Dialog, on_result: Callable[[Result, bool], None]) -> FixResult:
    """`on_result` hears how each workload ended, and whether its template was patched, before the next is begun."""
    if request.undo and (request.template or request.container):
        raise UserError("--undo restores whole pods, and no template: `kubectl rollout undo` does that")
    results: list[tuple[str, Workload | None, Result, bool]] = []
    with closing(Resizer(fleet, dialog, request.duration_s, request.timeout_s)) as resizer:
        jobs = list(_advised_jobs(request, fleet) if request.filename else _selected_jobs(request, fleet))
        for job in jobs:
            if len(jobs) > 1:
                resizer.say(f"{job.namespace} {_name(job)}:")
            result = _guarded(job, resizer, request, fleet)
            patched = request.template and _patch_template(job, result, resizer, request, fleet)
            results.append((job.namespace, job.workload, fleet.addressed(result), patched))
            on_result(*results[-1][2:])
            if result.outcome in _HALTS and not request.undo:
                break
    status = worst_status(EXIT_CLEAR if result.outcome in _WELL else EXIT_FINDING for _, _, result, _ in results)
    not_tried = [f"{job.namespace} {_name(job)}" for job in jobs[len(results) :]]
    return FixResult(answered_status=status, workloads=results, not_tried=not_tried)


def _name(job: _Job) -> str:
    return f"{job.workload.kind.lower()}/{job.workload.name}" if job.workload else job.pods[0].name


def _selected_jobs(request: FixRequest, fleet: Fleet) -> Iterator[_Job]:
    try:
        change = None if request.set is None else changes.as_wished(request.container, parse_plan(request.set))
    except ValueError as error:
        raise UserError(f"--set: {error}") from error
    groups: dict[tuple[str, Workload | None], list[Pod]] = {}
    for pod in fleet.named_pods():
        groups.setdefault((pod.namespace, pod.workload), []).append(pod)
    for (namespace, workload), pods in groups.items():
        if request.container and not any(each.name == request.container for each in pods[0].containers):
            raise UserError(f"{pods[0].name} has no container {request.container}")
        yield _Job(namespace, workload, pods, change)


def _advised_jobs(request: FixRequest, fleet: Fleet) -> Iterator[_Job]:
    """A target, -l, -n and -c narrow what the file names."""
    query = fleet.typed_query
    listed: dict[str, Sequence[Pod]] = {}
    for (namespace, workload), edits in read_advice(str(request.filename)).items():
        edits = [each for each in edits if request.container in (None, each.container)]
        if query.namespace not in (None, namespace) or not edits:
            continue
        if namespace not in listed:
            listed[namespace] = (
                fleet.named_pods() if query.target or query.selector else list_pods(fleet.kubectl, namespace)
            )
        pods = [each for each in listed[namespace] if (each.namespace, each.workload) == (namespace, workload)]
        if pods or not (query.target or query.selector):
            yield _Job(namespace, workload, pods, changes.as_advised(edits))


def _guarded(job: _Job, resizer: Resizer, request: FixRequest, fleet: Fleet) -> Result:
    """Whatever cuts a run short, the user learns how to take it back."""
    try:
        return _carry_out(job, resizer, request, fleet)
    except (KeyboardInterrupt, Exception):
        if resizer.has_written:
            query = fleet.typed_query
            typed = [*filter(None, [query.target]), *([f"--selector={query.selector}"] if query.selector else [])]
            where = (*(typed or [_name(job)]), f"--namespace={job.namespace}", *fleet.kubectl.cluster_flags())
            fleet.observer.note(
                f"cgwatch: cut short. To restore the pods: {shell('kubectl', 'cgwatch', 'fix', '--undo', *where)}"
            )
        raise


def _carry_out(job: _Job, resizer: Resizer, request: FixRequest, fleet: Fleet) -> Result:
    pods = [each for each in job.pods if each.node_name and not (each.deleting or each.finished)]
    if not pods:
        return Result("refused", f"No pod of {_name(job)} is running.")
    if request.undo:
        return undo(resizer, pods, request.dry_run, request.allow_restart)
    if job.change:
        try:
            pods = [each for each in pods if job.change(each)]
        except UserError as error:
            if request.set:
                raise
            return Result("refused", f"{str(error)[0].upper()}{str(error)[1:]}.")
        if not pods:
            template = changes.earlier_template_fix(job.pods[0])
            return Result("nothing-to-do", "Every pod has these values already.", template=template)
    options = Options(request.dry_run, request.allow_restart, request.target_share, request.container, request.batch)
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


def _patch_template(job: _Job, result: Result, resizer: Resizer, request: FixRequest, fleet: Fleet) -> bool:
    """Only values that were proved on a pod go into the template."""
    action = result.template.action if result.template else None
    if action is None or job.workload is None or result.outcome not in ("done", "nothing-to-do") or request.dry_run:
        return False
    if (patch := workload_patch(job.workload.kind, action.edits)) is None:
        return False
    if not resizer.confirm(f"Patch the template of {_name(job)}, which replaces its pods?"):
        return False
    fleet.kubectl.run("patch", _name(job), f"--namespace={job.namespace}", f"--patch={compact_json(patch)}")
    return True
