"""The patch, the command and the sentence for an action."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cgwatch.model.action import ANNOTATE_POD, EDIT_CGROUP, RECREATE_POD, RESIZE_POD, Action, Edit, Target
from cgwatch.model.finding import Fix
from cgwatch.model.pod import Container
from cgwatch.model.quantity import to_bytes, to_millicores
from cgwatch.model.text import compact_json, shell

_TEMPLATE = ("spec", "template")
_TEMPLATE_PATHS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController"), _TEMPLATE),
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
}
_KINDS_THAT_ROLL = ("Deployment", "StatefulSet", "DaemonSet")
_RESOURCE_SECTIONS = ("requests", "limits")


def fix_of(action: Action, text: str | None = None) -> Fix:
    """The action with its command, and with its own sentence unless `text` gives another."""
    return Fix(text or sentence_of(action), command_of(action), action)


def pod_patch(edits: Iterable[Edit]) -> dict[str, Any]:
    """The strategic-merge patch that makes these edits to a pod, or to a pod template."""
    patch: dict[str, Any] = {}
    entries: dict[str, dict[str, Any]] = {}
    for edit in edits:
        if edit.section == "annotations":
            patch.setdefault("metadata", {}).setdefault("annotations", {})[edit.name] = edit.value
            continue
        level = patch.setdefault("spec", {})
        if edit.container is not None:
            if edit.container not in entries:
                entries[edit.container] = {"name": edit.container}
                level.setdefault("initContainers" if edit.init else "containers", []).append(entries[edit.container])
            level = entries[edit.container]
        if edit.section == "env":
            level.setdefault("env", []).append({"name": edit.name, "value": edit.value, "valueFrom": None})
        elif edit.section == "resizePolicy":
            level.setdefault("resizePolicy", []).append({"resourceName": edit.name, "restartPolicy": edit.value})
        else:
            level.setdefault("resources", {}).setdefault(edit.section, {})[edit.name] = edit.value
    return patch


def workload_patch(kind: str, edits: Iterable[Edit]) -> dict[str, Any] | None:
    """The patch for a workload of this kind; None if its template cannot be patched, or we do not know where it is."""
    return _template_patch(kind, pod_patch(edits)) if kind in _TEMPLATE_PATHS else None


def _template_patch(kind: str, patch: dict[str, Any]) -> dict[str, Any]:
    """Return a pod's patch as one for the template of this kind of workload."""
    for key in reversed(_TEMPLATE_PATHS[kind]):
        patch = {key: patch}
    return patch


def command_of(action: Action) -> str | None:
    """A command to paste; None where the change has to be made in a file."""
    target, edits = action.target, action.edits
    if action.kind == EDIT_CGROUP:
        return _command_outside_kubernetes(target, edits[0])
    if target.namespace is None or (target.static and action.kind != RESIZE_POD):  # a plan shows even a refused patch
        return None
    kubectl, pod = ("kubectl", "-n", target.namespace), ("pod", target.pod or "")
    if action.kind == RECREATE_POD:
        return shell(*kubectl, "delete", *pod)
    if action.kind == RESIZE_POD:
        return shell(*kubectl, "patch", *pod, "--subresource=resize", "-p", compact_json(pod_patch(edits)))
    if action.kind == ANNOTATE_POD:
        return shell(*kubectl, "annotate", *pod, "--overwrite", *_pairs(edits))
    if target.workload is None or (patch := workload_patch(target.workload.kind, edits)) is None:
        return None
    workload = f"{target.workload.kind.lower()}/{target.workload.name}"
    return shell(*kubectl, *(_kubectl_set(workload, edits) or ("patch", workload, "-p", compact_json(patch))))


def container_patch_command(target: Target, container: Container, fields: Mapping[str, object]) -> str | None:
    """Return the command that sets fields which no Edit can name, such as a probe's, in the workload's template."""
    workload = target.workload
    if workload is None or target.namespace is None or workload.kind not in _TEMPLATE_PATHS:
        return None
    entry = {"name": container.name, **fields}
    patch = _template_patch(
        workload.kind, {"spec": {"containers" if container.role == "app" else "initContainers": [entry]}}
    )
    name = f"{workload.kind.lower()}/{workload.name}"
    return shell("kubectl", "-n", target.namespace, "patch", name, "-p", compact_json(patch))


def _kubectl_set(workload: str, edits: Sequence[Edit]) -> tuple[str, ...] | None:
    """The shorter `kubectl set`, which can give new values to one ordinary container."""
    container, sections = edits[0].container, {edit.section for edit in edits}
    if container is None or any(edit.container != container or edit.init or edit.value is None for edit in edits):
        return None
    if sections == {"env"}:
        return ("set", "env", workload, "-c", container, *_pairs(edits))
    if not sections <= set(_RESOURCE_SECTIONS):
        return None
    pairs = {section: _pairs(edit for edit in edits if edit.section == section) for section in _RESOURCE_SECTIONS}
    flags = (f"--{section}={','.join(values)}" for section, values in pairs.items() if values)
    return ("set", "resources", workload, "-c", container, *flags)


def _command_outside_kubernetes(target: Target, edit: Edit) -> str | None:
    if edit.section != "limits" or edit.value is None:
        return None
    if target.docker_container and edit.name == "cpu":
        return shell("docker", "update", f"--cpus={to_millicores(edit.value) / 1000:g}", target.docker_container)
    if target.systemd_unit is None:
        return None
    if edit.name == "cpu":
        setting = f"CPUQuota={to_millicores(edit.value) / 10:g}%"
    else:
        setting = f"MemoryMax={to_bytes(edit.value)}"
    return shell("systemctl", "set-property", "--", target.systemd_unit, setting)


def sentence_of(action: Action) -> str:
    """What to change, and where."""
    if action.kind == RECREATE_POD:
        return "Recreate the pod."
    if action.kind == EDIT_CGROUP:
        edit = action.edits[0]
        if edit.section in _RESOURCE_SECTIONS and edit.value is not None:
            return f"Set its {_noun(edit)} to {edit.value}."
        return _what(action.edits) + (" and restart it." if edit.section == "env" else ".")
    where = " in the running pod." if action.kind in (RESIZE_POD, ANNOTATE_POD) else _in_template(action.target)
    return _what(action.edits) + where


def _what(edits: Sequence[Edit]) -> str:
    cures = [edit for edit in edits if not edit.follows]
    first = (cures or edits)[0]
    whose = f" for container {first.container}" if first.container else ""
    if first.section == "env":
        return f"Set {' '.join(_pairs(cures))}{whose}"
    if first.section == "annotations":
        return f"Set the pod annotation {' '.join(_pairs(cures))}"
    if first.section == "resizePolicy":
        return f"Give {_resource(first)} the resizePolicy {first.value}{whose}"
    value = f"{_noun(first)} of container {first.container}" if first.container else f"pod-level {_noun(first)}"
    if first.value is None:
        return f"Remove the {value}"
    moved = [edit for edit in edits if edit is not first and edit.value != edit.before]
    others = [
        f", and the {edit.section[:-1] if edit.name == first.name else _noun(edit)} to {edit.value}"
        for edit in moved
        if edit.container == first.container
    ]
    elsewhere = [edit for edit in moved if edit.container != first.container]
    others += [
        f", and the {_noun(edit)} of container {edit.container} to {edit.value or 'none'}"
        for edit in elsewhere
        if edit.container
    ]
    others += [", with the pod-level values to fit"] * any(edit.container is None for edit in elsewhere)
    return f"Set the {value} to {first.value}{''.join(others)}{',' if others else ''}"


def _in_template(target: Target) -> str:
    workload = target.workload
    if target.static:
        return " in the static pod's manifest on the node."
    if workload is None or workload.kind == "Pod":
        return " in the pod's manifest."
    if workload.kind == "Job":
        return f" in the manifest of Job {workload.name}; a started Job's template cannot change."
    only_new_pods = workload.kind in _TEMPLATE_PATHS and workload.kind not in _KINDS_THAT_ROLL
    return f" in {workload.kind} {workload.name}" + ("; only new pods get it." if only_new_pods else ".")


def _pairs(edits: Iterable[Edit]) -> list[str]:
    return [f"{edit.name}={edit.value}" for edit in edits]


def _resource(edit: Edit) -> str:
    return "CPU" if edit.name == "cpu" else edit.name


def _noun(edit: Edit) -> str:
    return f"{_resource(edit)} {edit.section[:-1]}"
