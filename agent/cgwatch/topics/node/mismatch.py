"""CgroupDriverMismatch. Live paths are proof; configuration explains them, and warns only where no container runs."""

from collections.abc import Iterator
from typing import NamedTuple

from cgwatch.model.cgroup import Driver
from cgwatch.model.finding import Finding, Fix, Severity, Undecided
from cgwatch.model.pod import Pod
from cgwatch.model.survey import ContainerRuntime, DriverSetting, Kubelet, RuntimeName
from cgwatch.model.text import counted
from cgwatch.model.view import NodeView, Track
from cgwatch.rules.platforms import RUNTIMES, kubelet_has, parse_version, sandbox_of
from cgwatch.topics.base import CheckOutcome, NodeCheck
from cgwatch.topics.node.driver_fix import kubelet_fix, pod_names, recreate_fix, runtime_fix, sandbox_fix
from cgwatch.topics.node.drivers import (
    Placement,
    find_placement,
    kubelet_driver,
    provenance,
    restarted_since,
    standing_proof,
)
from cgwatch.topics.node.tree import Tree, examples, find_tree, is_empty, is_populated, lasting, pod_of

_REASONS = ("CgroupDriverMismatch",)


class _Case(NamedTuple):
    node: NodeView
    tree: Tree
    placement: Placement
    kubelet: Kubelet
    runtime: ContainerRuntime
    driver: Driver | None  # the kubelet's

    @property
    def title(self) -> str:
        return RUNTIMES[self.runtime.name].title

    @property
    def misconfigured(self) -> DriverSetting | None:
        setting = self.runtime.setting
        return setting if setting and self.driver and setting.driver != self.driver else None


def run(node: NodeView) -> Iterator[CheckOutcome]:
    if node.survey is None:
        yield Undecided(_REASONS, "the node has not been surveyed yet")
        return
    tree = find_tree(node)
    runtime = node.survey.runtime or ContainerRuntime(_runtime_by_paths(tree))
    kubelet = node.survey.kubelet or Kubelet()
    case = _Case(node, tree, find_placement(node, tree), kubelet, runtime, kubelet_driver(node, tree))
    finding = (
        _misplaced(case) or standing_proof(node, case.placement, case.driver) or _nothing_starts(case) or _partly(case)
    )
    if finding := finding or _runtime_configuration(case) or _kubelet_configuration(case) or _unused_handler(case):
        yield lasting(node, finding)
    elif any(not is_empty(node, stray) and not is_populated(node, stray) for stray in tree.strays):
        yield Undecided(_REASONS, "a container's cgroup lies outside its pod's, and has not been looked into yet")
    elif not case.placement.proper and not (case.driver and runtime.setting):
        no_kubelet = tree.top is None and node.survey.kubelet is None
        why = "no kubelet was found" if no_kubelet else "no container runs, and no configuration is readable"
        yield Undecided(_REASONS, why)


def _misplaced(case: _Case) -> Finding | None:
    tracks = case.placement.misplaced
    if not tracks or case.placement.mended:
        return None
    effect = (
        "outside their pods' cgroups, where no pod or node limit binds them"
        if any(track.cgroup.stray for track in tracks)
        else "in cgroups that systemd does not know of"
    )
    message = f"The kubelet's driver is systemd, {case.title}'s cgroupfs: {_whose(case, tracks)} run {effect}."
    fix = runtime_fix(case.runtime, case.misconfigured, "systemd", recreate=True)
    facts = provenance(case.node, case.placement)
    if case.runtime.setting is None and restarted_since(case.node, facts):
        message = (
            f"{case.title} has restarted, but {_whose(case, tracks)} still run where its cgroupfs driver put them,"
            f" {effect}."
        )
        text = f"If {case.title} is mended, recreate those pods: that ends this finding. If not: {fix.text}"
        fix = recreate_fix(_pods(case, tracks), text)
    return _finding(case, "critical", "misplaced", message, fix, "cgroupfs", case.misconfigured, tracks, facts)


def _nothing_starts(case: _Case) -> Finding | None:
    """Return a finding if all pod cgroups are empty and the runtime's configuration shows that drivers are why."""
    setting, node, pods = case.misconfigured, case.node, case.tree.pods
    if setting is None or case.runtime.pid is None or case.runtime.edited or not case.kubelet.settled:
        return None
    refused = case.driver == "cgroupfs" or RUNTIMES[case.runtime.name].refuses_slices
    if not refused or not pods or not all(is_empty(node, pod) for pod in pods):
        return None
    message = (
        f"The kubelet's driver is {case.driver}, {case.title}'s {setting.driver}: no pod can start "
        f"({counted(len(pods), 'pod cgroup')}, all empty)."
    )
    return _finding(case, "critical", "nothing-starts", message, _align(case, setting), setting.driver, setting, pods)


def _partly(case: _Case) -> Finding | None:
    """Return a warning if only some containers are misplaced. New pods are placed properly, so no taint is due."""
    if tracks := case.placement.by_other_handler:
        return _other_handler(case, tracks)
    if tracks := case.placement.misplaced:
        message = f"{case.title} is mended, but {_whose(case, tracks)} still run where cgroupfs put them."
        fix = recreate_fix(_pods(case, tracks), "Recreate those pods.")
        return _finding(case, "warning", "left-over", message, fix, "systemd", None, tracks)
    return None


def _other_handler(case: _Case, tracks: list[Track]) -> Finding:
    classes = {pod.runtime_class for pod in _pods(case, tracks) if pod.runtime_class}
    wrong, sandbox = _wrong_handlers(case), sandbox_of(" ".join(classes))
    name = "" if sandbox else min(classes & wrong.keys() or wrong.keys(), default="")
    fix = runtime_fix(case.runtime, wrong.get(name), "systemd", recreate=True, handler="that handler")
    if classes:
        which = f"The handler of RuntimeClass {', '.join(sorted(classes))}"
    else:
        which = f"A handler, perhaps {name}," if name else "A handler, not known to be the default one,"
    if sandbox and sandbox.placement_fix:
        fix = Fix(f"Set {sandbox_fix(sandbox)}, then recreate the pods.")
    elif name not in classes:
        fix = fix.remarked(f"For a sandbox, set {sandbox_fix(None)} instead.")
    whose = _whose(case, tracks)
    message = f"{which} uses the cgroupfs driver, the kubelet systemd: {whose} escape their pods' limits."
    return _finding(case, "warning", "handler", message, fix, "cgroupfs", wrong.get(name), tracks)


def _runtime_configuration(case: _Case) -> Finding | None:
    setting, runtime = case.misconfigured, case.runtime
    if setting is None:
        return None
    if case.placement.proper and runtime.started_newest_container and not runtime.edited:
        return None  # something that we cannot see overrides the file
    follows = case.tree.top is None and _tells_its_driver(case) is not False
    verb = "uses" if case.tree.top else "is configured for"
    message = f"The kubelet {verb} the {case.driver} driver, but {case.title} is configured for {setting.driver}."
    if follows:
        message += " From 1.31 the kubelet takes the driver of containerd 2 and CRI-O in place of its own."
    elif runtime.edited:
        message += f" That takes effect when {case.title} restarts."
    elif case.placement.proper:
        message += " The running containers are placed properly."
    severity: Severity = "info" if follows or case.placement.proper else "warning"
    return _finding(case, severity, "configuration", message, _align(case, setting), setting.driver, setting)


def _kubelet_configuration(case: _Case) -> Finding | None:
    setting = case.kubelet.setting
    if setting is None or case.driver is None or setting.driver == case.driver:
        return None
    if not case.placement.proper or _tells_its_driver(case) is not False:
        return None
    message = (
        f"Pods run with the {case.driver} driver, but the kubelet is configured for {setting.driver}, "
        f"and this {case.title} cannot tell it otherwise when it restarts."
    )
    fix = kubelet_fix(setting, case.driver)
    return _finding(case, "info", "configuration", message, fix, case.driver, setting)


def _unused_handler(case: _Case) -> Finding | None:
    wrong = _wrong_handlers(case)
    if not wrong or case.tree.top is None or case.driver is None or case.misconfigured:
        return None
    name, setting = min(wrong.items())
    message = (
        f"The handler {name} is configured for the {setting.driver} driver and the kubelet uses {case.driver}. "
        "No running pod is affected."
    )
    fix = runtime_fix(case.runtime, setting, case.driver)
    return _finding(case, "info", "handler", message, fix, setting.driver, setting)


def _wrong_handlers(case: _Case) -> dict[str, DriverSetting]:
    return {name: setting for name, setting in case.runtime.handlers.items() if setting.driver != case.driver}


def _tells_its_driver(case: _Case) -> bool | None:
    """Return whether the kubelet asks the runtime for its driver and gets an answer, or None if unknown."""
    info, first = case.node.info, RUNTIMES[case.runtime.name].tells_driver_from
    kubelet = parse_version(info.kubelet_version if info else None)
    if kubelet and not kubelet_has(kubelet, "takes-runtime-driver"):
        return False
    version = parse_version(case.runtime.version or (info.runtime_version if info else None))
    return version >= first if version else None if any(first) else True


def _align(case: _Case, runtime_setting: DriverSetting) -> Fix:
    """Return the fix that moves whichever side uses cgroupfs to systemd, which a machine that runs systemd needs."""
    if runtime_setting.driver == "cgroupfs":
        return runtime_fix(case.runtime, runtime_setting, "systemd")
    return kubelet_fix(case.kubelet.setting, "systemd")


def _runtime_by_paths(tree: Tree) -> RuntimeName:
    named = {track.cgroup.runtime for track in (*tree.containers, *tree.strays)}
    if named == {None} and tree.top is not None and tree.top.cgroup.driver == "systemd":
        return next(name for name, traits in RUNTIMES.items() if traits.resolves_slices)
    return next((name for name in reversed(RUNTIMES) if name in named), next(iter(RUNTIMES)))


def _pods(case: _Case, tracks: list[Track]) -> list[Pod]:
    pods = {pod.uid: pod for track in tracks if (pod := pod_of(case.node, track))}
    return sorted(pods.values(), key=lambda pod: (pod.namespace, pod.name))


def _whose(case: _Case, tracks: list[Track]) -> str:
    pods = _pods(case, tracks)
    names = f" ({pod_names(pods)})" if pods else ""
    return f"the containers of {counted(len({track.cgroup.pod_uid for track in tracks}), 'pod')}{names}"


def _finding(
    case: _Case,
    severity: Severity,
    cause: str,
    message: str,
    fix: Fix,
    runtime_driver: Driver,
    setting: DriverSetting | None,
    tracks: list[Track] | None = None,
    facts: dict[str, object] | None = None,
) -> Finding:
    evidence: dict[str, object] = {"kubelet_driver": case.driver, "runtime_driver": runtime_driver}
    if setting:
        evidence |= {"file": setting.file, "key": setting.key}
    if tracks:
        evidence["cgroups"] = examples(tracks)
        if pods := _pods(case, tracks):
            evidence["pods"] = [f"{pod.namespace}/{pod.name}" for pod in pods[:10]]
    evidence |= facts or {}
    return Finding(
        reason="CgroupDriverMismatch",
        cause=cause,
        severity=severity,
        message=message,
        evidence=evidence,
        fix=fix,
        memo=facts or {},
    )


CHECK = NodeCheck("cgroup-driver", _REASONS, run)
