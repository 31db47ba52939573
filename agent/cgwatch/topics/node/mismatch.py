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


class _Scene(NamedTuple):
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
        yield _undecided("the node has not been surveyed yet")
        return
    tree = find_tree(node)
    runtime = node.survey.runtime or ContainerRuntime(_runtime_by_paths(tree))
    kubelet = node.survey.kubelet or Kubelet()
    scene = _Scene(node, tree, find_placement(node, tree), kubelet, runtime, kubelet_driver(node, tree))
    finding = (
        _misplaced(scene)
        or standing_proof(node, scene.placement, scene.driver)
        or _nothing_starts(scene)
        or _partly(scene)
    )
    if finding := finding or _runtime_configuration(scene) or _kubelet_configuration(scene) or _unused_handler(scene):
        yield lasting(node, finding)
    elif any(not is_empty(node, stray) and not is_populated(node, stray) for stray in tree.strays):
        yield _undecided("a container's cgroup lies outside its pod's, and has not been looked into yet")
    elif not scene.placement.proper and not (scene.driver and runtime.setting):
        no_kubelet = tree.top is None and node.survey.kubelet is None
        yield _undecided(
            "no kubelet was found" if no_kubelet else "no container runs, and no configuration is readable"
        )


def _misplaced(scene: _Scene) -> Finding | None:
    tracks = scene.placement.misplaced
    if not tracks or scene.placement.mended:
        return None
    effect = (
        "outside their pods' cgroups, where no pod or node limit binds them"
        if any(track.cgroup.stray for track in tracks)
        else "in cgroups that systemd does not know of"
    )
    message = f"The kubelet's driver is systemd, {scene.title}'s cgroupfs: {_whose(scene, tracks)} run {effect}."
    fix = runtime_fix(scene.runtime, scene.misconfigured, "systemd", recreate=True)
    facts = provenance(scene.node, scene.placement)
    if scene.runtime.setting is None and restarted_since(scene.node, facts):
        message = (
            f"{scene.title} has restarted, but {_whose(scene, tracks)} still run where its cgroupfs driver put them,"
            f" {effect}."
        )
        text = f"If {scene.title} is mended, recreate those pods: that ends this finding. If not: {fix.text}"
        fix = recreate_fix(_pods(scene, tracks), text)
    return _finding(scene, "critical", "misplaced", message, fix, "cgroupfs", scene.misconfigured, tracks, facts)


def _nothing_starts(scene: _Scene) -> Finding | None:
    """Empty pod cgroups have many causes, so it takes the runtime's configuration as well."""
    setting, node, pods = scene.misconfigured, scene.node, scene.tree.pods
    if setting is None or scene.runtime.pid is None or scene.runtime.edited or not scene.kubelet.settled:
        return None
    refused = scene.driver == "cgroupfs" or RUNTIMES[scene.runtime.name].refuses_slices
    if not refused or not pods or not all(is_empty(node, pod) for pod in pods):
        return None
    message = (
        f"The kubelet's driver is {scene.driver}, {scene.title}'s {setting.driver}: no pod can start "
        f"({counted(len(pods), 'pod cgroup')}, all empty)."
    )
    return _finding(scene, "critical", "nothing-starts", message, _align(scene, setting), setting.driver, setting, pods)


def _partly(scene: _Scene) -> Finding | None:
    """Ordinary new pods are placed properly, so there is no reason to keep them away."""
    if tracks := scene.placement.by_other_handler:
        return _other_handler(scene, tracks)
    if tracks := scene.placement.misplaced:
        message = f"{scene.title} is mended, but {_whose(scene, tracks)} still run where cgroupfs put them."
        fix = recreate_fix(_pods(scene, tracks), "Recreate those pods.")
        return _finding(scene, "warning", "left-over", message, fix, "systemd", None, tracks)
    return None


def _other_handler(scene: _Scene, tracks: list[Track]) -> Finding:
    classes = {pod.runtime_class for pod in _pods(scene, tracks) if pod.runtime_class}
    wrong, sandbox = _wrong_handlers(scene), sandbox_of(" ".join(classes))
    name = "" if sandbox else min(classes & wrong.keys() or wrong.keys(), default="")
    fix = runtime_fix(scene.runtime, wrong.get(name), "systemd", recreate=True, handler="that handler")
    if classes:
        which = f"The handler of RuntimeClass {', '.join(sorted(classes))}"
    else:
        which = f"A handler, perhaps {name}," if name else "A handler, not known to be the default one,"
    if sandbox and sandbox.placement_fix:
        fix = Fix(f"Set {sandbox_fix(sandbox)}, then recreate the pods.")
    elif name not in classes:
        fix = fix.remarked(f"For a sandbox, set {sandbox_fix(None)} instead.")
    whose = _whose(scene, tracks)
    message = f"{which} uses the cgroupfs driver, the kubelet systemd: {whose} escape their pods' limits."
    return _finding(scene, "warning", "handler", message, fix, "cgroupfs", wrong.get(name), tracks)


def _runtime_configuration(scene: _Scene) -> Finding | None:
    setting, runtime = scene.misconfigured, scene.runtime
    if setting is None:
        return None
    if scene.placement.proper and runtime.started_newest_container and not runtime.edited:
        return None  # something that we cannot see overrides the file
    follows = scene.tree.top is None and _tells_its_driver(scene) is not False
    verb = "uses" if scene.tree.top else "is configured for"
    message = f"The kubelet {verb} the {scene.driver} driver, but {scene.title} is configured for {setting.driver}."
    if follows:
        message += " From 1.31 the kubelet takes the driver of containerd 2 and CRI-O in place of its own."
    elif runtime.edited:
        message += f" That takes effect when {scene.title} restarts."
    elif scene.placement.proper:
        message += " The running containers are placed properly."
    severity: Severity = "info" if follows or scene.placement.proper else "warning"
    return _finding(scene, severity, "configuration", message, _align(scene, setting), setting.driver, setting)


def _kubelet_configuration(scene: _Scene) -> Finding | None:
    setting = scene.kubelet.setting
    if setting is None or scene.driver is None or setting.driver == scene.driver:
        return None
    if not scene.placement.proper or _tells_its_driver(scene) is not False:
        return None
    message = (
        f"Pods run with the {scene.driver} driver, but the kubelet is configured for {setting.driver}, "
        f"and this {scene.title} cannot tell it otherwise when it restarts."
    )
    fix = kubelet_fix(setting, scene.driver)
    return _finding(scene, "info", "configuration", message, fix, scene.driver, setting)


def _unused_handler(scene: _Scene) -> Finding | None:
    wrong = _wrong_handlers(scene)
    if not wrong or scene.tree.top is None or scene.driver is None or scene.misconfigured:
        return None
    name, setting = min(wrong.items())
    message = (
        f"The handler {name} is configured for the {setting.driver} driver and the kubelet uses {scene.driver}. "
        "No running pod is affected."
    )
    fix = runtime_fix(scene.runtime, setting, scene.driver)
    return _finding(scene, "info", "handler", message, fix, setting.driver, setting)


def _wrong_handlers(scene: _Scene) -> dict[str, DriverSetting]:
    return {name: setting for name, setting in scene.runtime.handlers.items() if setting.driver != scene.driver}


def _tells_its_driver(scene: _Scene) -> bool | None:
    """Whether the kubelet asks the runtime for its driver, and gets an answer."""
    info, first = scene.node.info, RUNTIMES[scene.runtime.name].tells_driver_from
    if (kubelet := parse_version(info.kubelet_version if info else None)) and not kubelet_has(
        kubelet, "takes-runtime-driver"
    ):
        return False
    version = parse_version(scene.runtime.version or (info.runtime_version if info else None))
    return version >= first if version else None if any(first) else True


def _align(scene: _Scene, runtime_setting: DriverSetting) -> Fix:
    """Towards systemd, which a machine that runs it needs, whichever side has the other driver."""
    if runtime_setting.driver == "cgroupfs":
        return runtime_fix(scene.runtime, runtime_setting, "systemd")
    return kubelet_fix(scene.kubelet.setting, "systemd")


def _runtime_by_paths(tree: Tree) -> RuntimeName:
    named = {track.cgroup.runtime for track in (*tree.containers, *tree.strays)}
    if named == {None} and tree.top is not None and tree.top.cgroup.driver == "systemd":
        return next(name for name, traits in RUNTIMES.items() if traits.resolves_slices)
    return next((name for name in reversed(RUNTIMES) if name in named), next(iter(RUNTIMES)))


def _pods(scene: _Scene, tracks: list[Track]) -> list[Pod]:
    pods = {pod.uid: pod for track in tracks if (pod := pod_of(scene.node, track))}
    return sorted(pods.values(), key=lambda pod: (pod.namespace, pod.name))


def _whose(scene: _Scene, tracks: list[Track]) -> str:
    pods = _pods(scene, tracks)
    names = f" ({pod_names(pods)})" if pods else ""
    return f"the containers of {counted(len({track.cgroup.pod_uid for track in tracks}), 'pod')}{names}"


def _finding(
    scene: _Scene,
    severity: Severity,
    cause: str,
    message: str,
    fix: Fix,
    runtime_driver: Driver,
    setting: DriverSetting | None,
    tracks: list[Track] | None = None,
    facts: dict[str, object] | None = None,
) -> Finding:
    evidence: dict[str, object] = {"kubelet_driver": scene.driver, "runtime_driver": runtime_driver}
    if setting:
        evidence |= {"file": setting.file, "key": setting.key}
    if tracks:
        evidence["cgroups"] = examples(tracks)
        if pods := _pods(scene, tracks):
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


def _undecided(why: str) -> Undecided:
    return Undecided(("CgroupDriverMismatch",), why)


CHECK = NodeCheck("cgroup-driver", ("CgroupDriverMismatch",), run)
