"""`fix`: resizes each selected workload in turn."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cgwatch.api.fix import FixedWorkload
from cgwatch.app.fleet import Fleet
from cgwatch.app.resizer import Resizer
from cgwatch.app.status import EXIT_CLEAR, EXIT_FINDING, CommandResult, worst_status
from cgwatch.config.advice import read_advice
from cgwatch.kube.bounds import read_bounds
from cgwatch.kube.kubectl import KubectlError
from cgwatch.kube.owners import Owners, read_owners
from cgwatch.kube.selection import list_pods
from cgwatch.model.errors import UserError
from cgwatch.model.finding import rank_of
from cgwatch.model.frame import Focus
from cgwatch.model.pod import Pod, Workload
from cgwatch.model.text import compact_json, shell
from cgwatch.output import fix as words
from cgwatch.recommend.bounds import Bounds
from cgwatch.recommend.render import workload_patch
from cgwatch.resize import changes
from cgwatch.resize.order import Change, Order
from cgwatch.resize.result import Ending, Note, Proposal
from cgwatch.rules.wishes import parse_plan, propose

_WELL = ("done", "nothing-to-do", "dry-run")
_HALTS = ("rolled-back", "stopped", "not-restored")  # no further workload is touched after these
_TEMPLATE_TRIES = 3


class Dialog(Protocol):
    """The person who follows a run of `fix`."""

    def say(self, line: str) -> None: ...

    def confirm(self, question: str) -> bool: ...

    def conclude(self, result: FixedWorkload) -> None:
        """Take how one workload ended, before the next is begun."""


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
    workloads: list[FixedWorkload]
    not_tried: list[str]


class _Job(NamedTuple):
    namespace: str
    workload: Workload
    pods: list[Pod]
    change: Change | None = None

    @property
    def name(self) -> str:
        return f"{self.workload.kind.lower()}/{self.workload.name}"


def fix(fleet: Fleet, request: FixRequest, dialog: Dialog) -> FixResult:
    """Raises UserError if a run is cut short, after saying how to undo it."""
    if request.undo and (request.template or request.container):
        raise UserError("--undo restores whole pods, and no template: `kubectl rollout undo` does that")
    jobs = list(_advised_jobs(request, fleet) if request.filename else _selected_jobs(request, fleet))
    results: list[FixedWorkload] = []
    for job in jobs:
        if len(jobs) > 1:
            dialog.say(f"{job.namespace} {job.name}:")
        results.append(fleet.addressed(_fix_one(job, request, fleet, dialog)))
        dialog.conclude(results[-1])
        if results[-1].outcome in _HALTS and not request.undo:
            break
    status = worst_status(_status(each, request) for each in results)
    not_tried = [f"{job.namespace} {job.name}" for job in jobs[len(results) :]]
    return FixResult(answered_status=status, workloads=results, not_tried=not_tried)


def _status(result: FixedWorkload, request: FixRequest) -> int:
    is_left_to_git = request.template and not request.dry_run and result.git_patch is not None
    is_well = result.template_patched or (result.outcome in _WELL and not is_left_to_git)
    return EXIT_CLEAR if is_well else EXIT_FINDING


def _selected_jobs(request: FixRequest, fleet: Fleet) -> Iterator[_Job]:
    try:
        wishes = None if request.set is None else parse_plan(request.set)
    except ValueError as error:
        raise UserError(f"--set: {error}") from error
    groups: dict[tuple[str, Workload], list[Pod]] = {}
    for pod in fleet.named_pods():
        groups.setdefault((pod.namespace, pod.workload or Workload("Pod", pod.name)), []).append(pod)
    for (namespace, workload), pods in groups.items():
        if request.container and not any(each.name == request.container for each in pods[0].containers):
            raise UserError(f"{pods[0].name} has no container {request.container}")
        if wishes:
            propose(pods[0], request.container, wishes)  # raises if it is not clear which container is meant
        yield _Job(namespace, workload, pods, changes.as_wished(request.container, wishes) if wishes else None)


def _advised_jobs(request: FixRequest, fleet: Fleet) -> Iterator[_Job]:
    """Yield the file's workloads, which a target, -l, -n and -c narrow."""
    query = fleet.typed_query
    listed: dict[str, Sequence[Pod]] = {}
    for (namespace, workload), edits in read_advice(str(request.filename), fleet.observer.note).items():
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


def _fix_one(job: _Job, request: FixRequest, fleet: Fleet, dialog: Dialog) -> FixedWorkload:
    is_planned = bool(job.pods) and not request.undo
    owners = read_owners(fleet.kubectl, job.pods[0], job.workload) if is_planned else Owners(frozenset(), None, None)
    ranks, silent_nodes = _survey(job, fleet, needs_agents=is_planned)
    order = Order(
        run_id=secrets.token_hex(6),
        change=job.change,
        undo=request.undo,
        dry_run=request.dry_run,
        may_restart=request.allow_restart,
        is_for_template=request.template,
        target_share=request.target_share,
        container=request.container,
        batch=request.batch,
        duration_s=request.duration_s,
        timeout_s=request.timeout_s,
        bounds=read_bounds(fleet.kubectl, job.namespace) if is_planned else Bounds(),
        hpa_resources=owners.hpa_resources,
        vpa_sets=owners.vpa_sets,
        silent_nodes=silent_nodes,
    )
    ending = _drive(job, order, ranks, owners.syncer, fleet, dialog)
    may_patch = request.template and not request.dry_run and owners.syncer is None
    patched = may_patch and _patch_template(job, ending, fleet, dialog)
    return words.result_of(job.namespace, job.workload, ending, owners.syncer, patched, request.undo)


def _survey(job: _Job, fleet: Fleet, needs_agents: bool) -> tuple[dict[str | None, int], dict[str, str]]:
    """Return the rank of each pod's gravest finding, by UID, and why the agents of some nodes do not answer."""
    nodes = {each.node_name for each in job.pods if each.node_name}
    try:
        reports = fleet.reports(nodes)
    except UserError as error:
        if needs_agents:
            raise
        return {}, dict.fromkeys(nodes, str(error))
    findings = sorted(
        (each for own in reports.by_node.values() for each in own.findings), key=lambda each: rank_of(each.severity)
    )
    return {each.pod_uid: rank_of(each.severity) for each in findings}, {
        each.node: each.why for each in reports.silences
    }


def _drive(
    job: _Job, order: Order, ranks: dict[str | None, int], syncer: str | None, fleet: Fleet, dialog: Dialog
) -> Ending:
    query = fleet.query
    kind, name, _ = query.parts()
    field = {"Pod": "metadata.name", "Node": "spec.nodeName"}.get(kind or "")
    typed = [
        *filter(None, [fleet.typed_query.target]),
        *filter(None, [query.selector and f"--selector={query.selector}"]),
    ]
    where = (*(typed or [job.name]), f"--namespace={job.namespace}", *fleet.kubectl.cluster_flags())
    undo_command = shell("kubectl", "cgwatch", "fix", "--undo", *where)

    def worst_first() -> list[Pod]:
        pods = list_pods(
            fleet.kubectl, job.namespace, query.selector, *[f"--field-selector={field}={name}"] * bool(field)
        )
        return sorted(
            (each for each in pods if each.workload == job.workload), key=lambda each: -ranks.get(each.uid, 0)
        )

    def tell(note: Note, progress: tuple[int, int] | None) -> None:
        dialog.say(words.news(note, progress))

    def ask(proposal: Proposal) -> bool:
        for line in words.proposal_lines(proposal, job.name, syncer):
            dialog.say(fleet.addressed(line))
        if order.dry_run or not dialog.confirm("Go ahead?"):
            return False
        if not order.undo:  # now, since a closed terminal shows nothing later
            dialog.say(f"If this is cut short, run it again, or restore the pods: {undo_command}")
        return True

    focus = Focus(job.namespace, name) if kind == "Pod" else Focus(job.namespace, workload=job.workload.name)
    resizer = Resizer(fleet, order, focus, worst_first)
    try:
        ending = resizer.drive(tell, ask)
        if ending.outcome == "cut-short":
            raise UserError(" ".join([words.message(ending), *resizer.feeds.errors.values()]).rstrip("."))
    except BaseException as error:
        if resizer.has_written:
            error.add_note(f"to restore the pods: {undo_command}")
        raise
    return ending


def _patch_template(job: _Job, ending: Ending, fleet: Fleet, dialog: Dialog) -> bool:
    """Patch in values that were proved on a pod, or that no running pod can take. Return whether it was done."""
    action = ending.template.action if ending.template else None
    if action is None or ending.outcome not in ("done", "nothing-to-do", "needs-template"):
        return False
    if (patch := workload_patch(job.workload.kind, action.edits)) is None:
        return False
    if not dialog.confirm(words.template_question(ending, job.name)):
        return False
    for tries_left in reversed(range(_TEMPLATE_TRIES)):
        try:
            fleet.kubectl.run("patch", job.name, f"--namespace={job.namespace}", f"--patch={compact_json(patch)}")
            break
        except KubectlError as error:
            if not tries_left:
                raise UserError(f"the template is not patched: {error}. {words.message(ending)}") from error
    return True
