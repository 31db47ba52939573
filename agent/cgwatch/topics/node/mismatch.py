"""CgroupDriverMismatch. Live paths are proof; configuration explains them, and alone is at most a warning."""

from collections.abc import Iterator
from typing import NamedTuple

from cgwatch.model.cgroup import Driver
from cgwatch.model.finding import Finding, Fix, Severity, Undecided
from cgwatch.model.platforms import RuntimeName
from cgwatch.model.survey import ContainerRuntime, DriverSetting, Kubelet
from cgwatch.model.text import counted
from cgwatch.model.view import NodeView, Track
from cgwatch.topics.base import NodeCheck, Outcome
from cgwatch.topics.node.driver_fix import RUNTIME_TITLES, kubelet_fix, runtime_fix
from cgwatch.topics.node.drivers import Placement, find_placement, kubelet_driver, provenance, standing_proof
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
        return RUNTIME_TITLES[self.runtime.name]

    @property
    def misconfigured(self) -> DriverSetting | None:
        setting = self.runtime.setting
        return setting if setting and self.driver and setting.driver != self.driver else None


def run(node: NodeView) -> Iterator[Outcome]:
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
    message = f"The kubelet's driver is systemd, {scene.title}'s cgroupfs: {_whose(tracks)} run {effect}."
    fix = runtime_fix(scene.runtime, scene.misconfigured, "systemd", recreate=True)
    facts = provenance(scene.node, scene.placement)
    return _finding(scene, "critical", "misplaced", message, fix, "cgroupfs", scene.misconfigured, tracks, facts)


def _nothing_starts(scene: _Scene) -> Finding | None:
    """Empty pod cgroups have many causes, so it takes the runtime's configuration as well."""
    setting, node, pods = scene.misconfigured, scene.node, scene.tree.pods
    if setting is None or scene.runtime.pid is None or scene.runtime.edited or not scene.kubelet.settled:
        return None
    refused = scene.driver == "cgroupfs" or scene.runtime.name == "crio"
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
        classes = {pod.runtime_class for track in tracks if (pod := pod_of(scene.node, track)) and pod.runtime_class}
        wrong = _wrong_handlers(scene)
        name = min(classes & wrong.keys() or wrong.keys(), default="")
        which = f"The handler of RuntimeClass {', '.join(sorted(classes))}" if classes else f"The handler {name}"
        message = f"{which} uses the cgroupfs driver, the kubelet systemd: {_whose(tracks)} escape their pods' limits."
        fix = runtime_fix(scene.runtime, wrong.get(name), "systemd", recreate=True, handler="that handler")
        return _finding(scene, "warning", "handler", message, fix, "cgroupfs", wrong.get(name), tracks)
    if tracks := scene.placement.misplaced:
        message = f"New containers are placed properly, but {_whose(tracks)} still run where cgroupfs put them."
        return _finding(scene, "warning", "left-over", message, Fix("Recreate those pods."), "systemd", None, tracks)
    return None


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
    severity: Severity = "info" if follows else "warning"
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
    return _finding(scene, "warning", "configuration", message, fix, scene.driver, setting)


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
    """Whether the runtime answers a kubelet that asks for its driver."""
    if scene.runtime.name != "containerd":
        return True
    reported = scene.node.info and scene.node.info.runtime_version
    version = scene.runtime.version or (reported or "").partition("://")[2].lstrip("v")
    return not version.startswith("1.") if version else None


def _align(scene: _Scene, runtime_setting: DriverSetting) -> Fix:
    """Towards systemd, which a machine that runs it needs, whichever side has the other driver."""
    if runtime_setting.driver == "cgroupfs":
        return runtime_fix(scene.runtime, runtime_setting, "systemd")
    return kubelet_fix(scene.kubelet.setting, "systemd")


def _runtime_by_paths(tree: Tree) -> RuntimeName:
    named = {track.cgroup.runtime for track in (*tree.containers, *tree.strays)}
    if "crio" in named:
        return "crio"
    bare_in_slices = tree.top is not None and tree.top.cgroup.driver == "systemd" and named == {None}
    return "docker" if "docker" in named or bare_in_slices else "containerd"


def _whose(tracks: list[Track]) -> str:
    return f"the containers of {counted(len({track.cgroup.pod_uid for track in tracks}), 'pod')}"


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
        if names := {f"{pod.namespace}/{pod.name}" for track in tracks if (pod := pod_of(scene.node, track))}:
            evidence["pods"] = sorted(names)[:10]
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
