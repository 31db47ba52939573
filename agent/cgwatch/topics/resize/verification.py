"""What `cgwatch verify` is told of the pods that it asks about."""

import math

from msgspec.structs import replace

from cgwatch.model.field import is_limit
from cgwatch.model.pod import Pod
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.model.sample import UNLIMITED, Limit
from cgwatch.model.verification import KernelValue, Landing, Layers, Verification, show_amount
from cgwatch.model.view import NodeView, PodView
from cgwatch.rules.expected import amount
from cgwatch.rules.wishes import propose
from cgwatch.topics.resize.landing import judge
from cgwatch.topics.resize.runtime.heap import with_heap_guard
from cgwatch.topics.shared.landing.layers import Comparison, compare
from cgwatch.topics.shared.landing.plan import predict
from cgwatch.topics.shared.landing.reading import CgroupValue

_SAME_INSTANT_S = 1e-3


def with_verifications(report: Report, node: NodeView, question: Question) -> Report:
    """Return the report with a verification of each pod in focus. Raises UserError for an unclear plan."""
    if not question.verify or (focus := question.focus) is None:
        return report
    asked_s, found = node.now_s - report.age_s - _SAME_INSTANT_S, []
    for view in node.pods.values():
        if view.pod is None or not view.is_in(focus):
            continue
        comparisons, plan = compare(view, node), None
        has_container = focus.container in (None, *(each.name for each in view.pod.containers))
        if question.plan and has_container and not (view.pod.finished or view.pod.deleting):
            plan = with_heap_guard(predict(propose(view.pod, focus.container, question.plan), view, node), view)
        verification = Verification(
            view.subject,
            view.pod,
            _unless_unstarted(view.pod, judge(view, node, comparisons)),
            _layers(view, view.pod, comparisons, focus.container),
            is_fresh=node.pod_feed.state != "live" or (view.fetched_s is not None and view.fetched_s >= asked_s),
            is_inspected=all(each.inspected_s is not None for each in view.containers if each.track),
            plan=plan,
        )
        found.append(verification)
    return replace(report, verifications=tuple(found))


def _unless_unstarted(pod: Pod, landing: Landing) -> Landing:
    """Return `pending` in place of `landed` while a container has never run, since it has no cgroup to check."""
    lasting = (each for each in pod.containers if each.role in ("app", "sidecar"))
    names = [each.name for each in lasting if each.state == "waiting" and each.termination is None]
    if names and landing.outcome == "landed":
        return Landing("pending", f"Not started yet: {', '.join(names)}.")
    return landing


def _layers(view: PodView, pod: Pod, comparisons: list[Comparison], only: str | None) -> list[Layers]:
    """Return a row for each value that is set, with the pod's cgroup beside the container's."""
    of_pod, found = {each.field: each for each in comparisons if each.container is None}, []
    for each in comparisons:
        name = each.container.subject.container if each.container else None
        is_unset_request = each.spec == UNLIMITED and not is_limit(each.field)
        if (only and name not in (None, only)) or is_unset_request or (not name and each.field == "memory-request"):
            continue
        level = each.container.spec if each.container and each.container.spec else pod
        declared = each.spec, amount(level.allocated, each.field), amount(level.status, each.field)
        kernel = _kernel_value(of_pod[each.field]), _kernel_value(each) if name else None, _effective(view, each)
        found.append(Layers(name, each.field, *declared, *kernel, each.state, each.note))
    return found


def _kernel_value(comparison: Comparison) -> KernelValue | None:
    if (held := comparison.reading) is None:
        return None
    period_us = held.period_us if comparison.field == "cpu-limit" else None
    return KernelValue(
        held.track.cgroup.path, held.file, held.value, period_us, _shown(comparison, held), comparison.is_fault
    )


def _shown(comparison: Comparison, held: CgroupValue) -> str:
    """Return a cgroup's value as text. A weight is shown as the request that gives it, or as "less" or "more"."""
    if comparison.field != "cpu-request" or not isinstance(comparison.spec, int):
        return str(held)
    known = next(
        (each for each in (comparison.spec, comparison.granted) if isinstance(each, int) and held.holds(each)), None
    )
    return show_amount("cpu-request", known) if known else "less" if held.is_below(comparison.spec) else "more"


def _effective(view: PodView, comparison: Comparison) -> Limit:
    track = comparison.container.track if comparison.container else view.track
    if track is None or not is_limit(comparison.field):
        return None
    if comparison.ceiling:
        return comparison.ceiling.amount
    limit, scale = (track.cpu_limit_cores, 1000) if comparison.field == "cpu-limit" else (track.memory_limit_bytes, 1)
    return None if limit is None else UNLIMITED if limit == math.inf else round(limit * scale)
