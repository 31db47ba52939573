"""CgroupControllerMissing, named at the level with the gravest lack, and of equals the highest."""

from collections.abc import Iterator, Sequence

from cgwatch.model.finding import Finding, Fix, Severity, Undecided, gravest
from cgwatch.model.survey import CONTROLLERS, Survey
from cgwatch.model.text import counted
from cgwatch.model.view import NodeView, Track
from cgwatch.rules.platforms import sandbox_of
from cgwatch.topics.base import CheckOutcome, NodeCheck
from cgwatch.topics.node.tree import Tree, examples, find_tree, has_own_handler, is_populated, lasting, pod_of

_ENFORCING = frozenset(("cpu", "memory"))  # without the others, limits still hold


def run(node: NodeView) -> Iterator[CheckOutcome]:
    survey = node.survey
    if survey is None or survey.root_lacks is None:
        yield Undecided(("CgroupControllerMissing",), "the kernel's list of controllers is unreadable")
        return
    tree = find_tree(node)
    if finding := gravest((_at_root(node, survey, tree), _above_pods(survey, tree), _in_pods(node, survey, tree))):
        yield lasting(node, finding)


def _at_root(node: NodeView, survey: Survey, tree: Tree) -> Finding | None:
    lacking = survey.root_lacks
    if not lacking:
        return None
    message = f"This machine's cgroups have no {_named(lacking)}."
    severity = _severity(lacking)
    if survey.kubelet is None and not (node.host.cgroup_version == 2 and tree.top):
        severity, message = "info", f"{message} A kubelet would need it."
    elif not _ENFORCING & set(lacking):  # the kubelet makes do with what the kernel has
        severity = "info"
    options = " ".join(f"cgroup_enable={name}" for name in lacking)
    fix = Fix(f"Boot with {options} and without cgroup_disable. In a container, have its host delegate them.")
    return _finding(severity, "root", message, lacking, ["/"], fix)


def _above_pods(survey: Survey, tree: Tree) -> Finding | None:
    levels = [track for track in (tree.top, *tree.qos) if track and track.cgroup.id in survey.lacks]
    if not levels:
        return None
    track = max(levels, key=lambda each: bool(_ENFORCING & set(survey.lacks[each.cgroup.id])))
    lacking, path = survey.lacks[track.cgroup.id], track.cgroup.path
    message = f"{path} has no {_named(lacking)}, so neither has any pod in it."
    parent = path.rpartition("/")[0]
    fix = Fix(
        f"Find what removed it from {parent}/cgroup.subtree_control (under systemd: DisableControllers= or a "
        "missing Delegate=), then restart the kubelet."
    )
    return _finding(_severity(lacking), track.cgroup.kind, message, lacking, [path], fix)


def _in_pods(node: NodeView, survey: Survey, tree: Tree) -> Finding | None:
    if not survey.lacks:
        return None
    lacks: dict[Track, set[str]] = {}
    # A sandbox may make its cgroups threaded, and those have no memory controller.
    sandboxed = {track.cgroup.pod_uid for track in (*tree.pods, *tree.containers) if _is_sandbox(node, track)}
    for track in (each for each in (*tree.pods, *tree.containers) if each.cgroup.pod_uid not in sandboxed):
        inherited = survey.lacks.get(track.cgroup.parent_id or 0, ())
        lost = set(survey.lacks.get(track.cgroup.id, ())) - set(inherited)
        # Below a pod, the runtime enables only what the container needs.
        if lost := lost if track.cgroup.kind == "pod" else lost & _ENFORCING:
            lacks[track] = lost
    if not lacks:
        return None
    lacking = [name for name in CONTROLLERS if any(name in lost for lost in lacks.values())]
    affected = len({track.cgroup.pod_uid for track in lacks})
    ordinary = {
        track.cgroup.pod_uid
        for track in tree.pods
        if is_populated(node, track) and not ((pod := pod_of(node, track)) and has_own_handler(pod))
    } - sandboxed
    unenforced = len({track.cgroup.pod_uid for track, lost in lacks.items() if lost & _ENFORCING} & ordinary)
    running = sum(is_populated(node, pod) for pod in tree.pods if pod.cgroup.pod_uid not in sandboxed)
    # A privileged pod can do this to itself.
    severity: Severity = "info" if affected < 2 else "critical" if unenforced >= max(2, len(ordinary)) else "warning"
    level = "pod" if any(track.cgroup.kind == "pod" for track in lacks) else "container"
    message = f"The {level} cgroups of {affected} of {counted(running, 'running pod')} have no {_named(lacking)}."
    fix = Fix(
        "Make sure that the runtime uses the kubelet's cgroup driver: systemd takes controllers from cgroups that it "
        "believes unused, and the kubelet then kills the pod."
    )
    return _finding(severity, level, message, lacking, examples(lacks), fix)


def _is_sandbox(node: NodeView, track: Track) -> bool:
    pod = pod_of(node, track)
    return sandbox_of(pod.runtime_class if pod else None, track.cgroup.runtime) is not None


def _severity(lacking: Sequence[str]) -> Severity:
    return "critical" if _ENFORCING & set(lacking) else "warning"


def _named(controllers: Sequence[str]) -> str:
    return f"{' or '.join(controllers)} controller"


def _finding(
    severity: Severity, level: str, message: str, lacking: Sequence[str], paths: list[str], fix: Fix
) -> Finding:
    evidence: dict[str, object] = {"controllers": list(lacking), "level": level, "cgroups": paths}
    return Finding(
        reason="CgroupControllerMissing", cause=level, severity=severity, message=message, evidence=evidence, fix=fix
    )


CHECK = NodeCheck("cgroup-controllers", ("CgroupControllerMissing",), run)
