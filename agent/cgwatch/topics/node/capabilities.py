"""What a node can do, for those who gate a new node image on it."""

from cgwatch.model.survey import Survey
from cgwatch.model.view import NodeView
from cgwatch.rules.runtimes import describe, sees_v2_limits


def capabilities(node: NodeView) -> dict[str, object]:
    """Return what the node can do, as JSON values. None is unknown."""
    survey = node.survey or Survey()
    found: dict[str, object] = {
        "cgroup_version": node.host.cgroup_version,
        "kernel": node.host.kernel,
        "cpu_burst": survey.features.burst,
        "pressure": survey.features.pressure,
        "runtime": None,
        "runtime_version": None,
    }
    if node.info and node.info.runtime_version:
        name, _, version = node.info.runtime_version.partition("://")
        found |= {"runtime": name.replace("cri-o", "crio"), "runtime_version": version or None}
    elif survey.runtime:
        found |= {"runtime": survey.runtime.name, "runtime_version": survey.runtime.version}
    return found | _v2_readiness(node) if node.host.cgroup_version == 1 else found


def _v2_readiness(node: NodeView) -> dict[str, object]:
    containers = [container for _, container in node.running()]
    if containers and not any(container.inspection for container in containers):
        return {"too_old_for_v2": None, "unchecked_for_v2": None}
    too_old, unchecked = set[str](), set[str]()
    for container in containers:
        if container.inspection is None:
            unchecked.add(f"{container.subject}: not inspected")
            continue
        for process in container.inspection.processes:
            sees = sees_v2_limits(process) if process.runtime in ("jvm", "node") else True
            if not sees:
                (unchecked if sees is None else too_old).add(f"{container.subject}: {describe(process)}")
    return {"too_old_for_v2": sorted(too_old), "unchecked_for_v2": sorted(unchecked)}
