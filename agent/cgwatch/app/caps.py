"""Holds the resizes in a result to their namespaces' LimitRanges and quotas, which no agent may read."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from cgwatch.app.address import rewritten
from cgwatch.app.fleet import Fleet
from cgwatch.app.site import Site
from cgwatch.kube.bounds import read_bounds
from cgwatch.kube.kubectl import KubectlError
from cgwatch.kube.selection import list_pods
from cgwatch.model.action import Action
from cgwatch.model.diagnosis import Advice
from cgwatch.model.explanation import AdvisedChange
from cgwatch.model.finding import Fix
from cgwatch.model.pod import Container, Pod
from cgwatch.recommend.bounds import Bounds
from cgwatch.recommend.constraints import Constraints
from cgwatch.recommend.merge import held_to, resize_in
from cgwatch.rules.resize import pod_after

T = TypeVar("T")


def within_caps(site: Site, result: T) -> T:
    """Return a copy of `result` in which no resize goes past a cap. A single node's result is left as it is."""
    if not isinstance(site, Fleet):
        return result

    @cache
    def read(namespace: str) -> tuple[Bounds, list[Pod]]:
        bounds = Bounds()
        try:
            bounds = read_bounds(site.kubectl, namespace)
            return bounds, list_pods(site.kubectl, namespace) if bounds != Bounds() else []
        except KubectlError:  # the agents' answer is worth having all the same
            return bounds, []

    def rewrite(part: Any, _field: str) -> Advice | AdvisedChange | Fix | None:
        if isinstance(part, AdvisedChange):
            held = _held(Advice("", part.summary, part.lasting, part.stopgap), read)
            return AdvisedChange(held.summary, held.lasting, held.stopgap)
        if isinstance(part, Fix):
            return _held(Advice("", "", part), read).lasting
        return _held(part, read) if isinstance(part, Advice) else None

    return cast(T, rewritten(result, rewrite))


def _held(advice: Advice, read: Callable[[str], tuple[Bounds, list[Pod]]]) -> Advice:
    action = resize_in(advice.lasting)
    if action is None or action.target.namespace is None:
        return advice
    target, (bounds, pods) = action.target, read(action.target.namespace)
    if bounds == Bounds():
        return advice
    alike = (each for each in pods if each.name == target.pod or (each.workload and each.workload == target.workload))
    replicas = sorted((each for each in alike if not each.finished), key=lambda each: each.name != target.pod)
    names = {edit.container for edit in action.edits} - {None}
    pod = next((each for each in replicas if names <= {own.name for own in each.containers}), None) or _pod_before(
        action
    )
    return held_to(advice, Constraints(pod=pod, replicas=len(replicas) or 1, bounds=bounds))


def _pod_before(action: Action) -> Pod:
    """Return as much of a pod that is gone, or may not be read, as the action tells."""
    names = dict.fromkeys(edit.container for edit in action.edits if edit.container)
    pod = Pod("", action.target.namespace or "", action.target.pod or "", tuple(map(Container, names)))
    return pod_after(pod, (replace(edit, value=edit.before) for edit in action.edits))
