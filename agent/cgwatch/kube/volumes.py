"""Reads a claim and its surroundings with the user's own kubectl. Only the claim itself must be readable."""

import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal
from urllib.parse import quote

from msgspec.structs import replace

from cgwatch.kube.kubectl import Kubectl, KubectlError
from cgwatch.kube.wire import Object, at
from cgwatch.model.errors import UserError
from cgwatch.model.quantity import to_bytes
from cgwatch.model.volume import ClaimTemplate, Filesystem, VolumeClaim

_MAX_NODES = 3  # to ask, of those that share a claim


def read_claim(kubectl: Kubectl, name: str, measure: bool = True) -> VolumeClaim:
    found = kubectl.get("persistentvolumeclaims", name)
    if found is None:
        raise UserError(f"there is no claim {name} in namespace {kubectl.current_namespace()}")
    claim = _claim(found)
    volume_name = at(found, "spec", "volumeName")
    unread: list[str] = []

    def answer(future: Future[Any] | None, what: str) -> Object | None:
        try:
            return future.result() if future else None
        except KubectlError as error:
            unread.append(f"Could not read {what}: {error}")
            return None

    with ThreadPoolExecutor(4) as pool:
        pods = pool.submit(kubectl.json, "get", "pods", "--field-selector=status.phase=Running")
        sets = pool.submit(kubectl.json, "get", "statefulsets.apps") if re.search(r"-[0-9]+$", name) else None
        volume = pool.submit(kubectl.get, "persistentvolumes", volume_name) if volume_name else None
        kind = pool.submit(kubectl.get, "storageclasses", claim.storage_class) if claim.storage_class else None
        claim = _with_volume(claim, answer(volume, "the volume") or {})
        storage_class = answer(kind, "the storage class")
        # A class that is gone, or was never made, allows nothing.
        if not (kind and kind.exception()):
            claim = replace(claim, expandable=at(storage_class, "allowVolumeExpansion") is True)
        claim = replace(claim, template=_template(name, answer(sets, "the StatefulSets") or {}))
        pod_list = answer(pods, "the pods")

    mounts = dict(_mounts(name, pod_list or {}))
    claim = replace(claim, mounted_by=tuple(mounts), unread=tuple(unread))
    if pod_list is None or not mounts:
        return replace(claim, unmeasured_why="no running pod mounts it" if pod_list else "the pods are unreadable")
    return _measured(kubectl, claim, list(dict.fromkeys(mounts.values()))) if measure else claim


def _storage_bytes(value: Any, *keys: str) -> int | None:
    quantity = at(value, *keys, "storage")
    return None if quantity is None else to_bytes(quantity)


def _claim(found: Object) -> VolumeClaim:
    status = found.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", []) if each.get("status") == "True"}
    state = at(status, "allocatedResourceStatuses", "storage") or ""
    errors = [each.get("message") or kind for kind, each in conditions.items() if kind.endswith("ResizeError")]
    waits_for: Literal["controller", "node"] | None = None
    if "FileSystemResizePending" in conditions or state.startswith("Node"):
        waits_for = "node"
    elif "Resizing" in conditions or state:
        waits_for = "controller"
    old_class = at(found, "metadata", "annotations", "volume.beta.kubernetes.io/storage-class")
    return VolumeClaim(
        namespace=found["metadata"]["namespace"],
        name=found["metadata"]["name"],
        request_bytes=_storage_bytes(found, "spec", "resources", "requests") or 0,
        phase=status.get("phase", "Pending"),
        allocated_bytes=_storage_bytes(status, "allocatedResources"),
        capacity_bytes=_storage_bytes(status, "capacity"),
        storage_class=old_class or at(found, "spec", "storageClassName") or None,
        waits_for=waits_for,
        error=errors[0] if errors else state if state.endswith(("Infeasible", "Failed")) else None,
    )


def _with_volume(claim: VolumeClaim, volume: Object) -> VolumeClaim:
    types = (at(source, "fsType") for source in volume.get("spec", {}).values())
    size_bytes = _storage_bytes(volume, "spec", "capacity")
    return replace(claim, volume_bytes=size_bytes, filesystem_type=next(filter(None, types), None))


def _template(claim_name: str, sets: Object) -> ClaimTemplate | None:
    """Return the template that the claim was made from, if any. A StatefulSet names claims TEMPLATE-SET-ORDINAL."""
    for stateful_set in sets.get("items", []):
        set_name = stateful_set["metadata"]["name"]
        for index, template in enumerate(at(stateful_set, "spec", "volumeClaimTemplates") or []):
            request_bytes = _storage_bytes(template, "spec", "resources", "requests")
            if request_bytes and claim_name.rpartition("-")[0] == f"{at(template, 'metadata', 'name')}-{set_name}":
                return ClaimTemplate(set_name, index, request_bytes)
    return None


def _mounts(claim_name: str, pods: Object) -> Iterator[tuple[str, str]]:
    """Yield the name of each pod that uses the claim, with its node."""
    for pod in pods.get("items", []):
        pod_name = pod["metadata"]["name"]
        for volume in at(pod, "spec", "volumes") or []:
            ephemeral = f"{pod_name}-{volume['name']}" if "ephemeral" in volume else None
            if claim_name in (ephemeral, at(volume, "persistentVolumeClaim", "claimName")):
                yield pod_name, pod["spec"].get("nodeName", "")


def _measured(kubectl: Kubectl, claim: VolumeClaim, nodes: list[str]) -> VolumeClaim:
    why = None
    for node in nodes[:_MAX_NODES]:
        try:
            summary = kubectl.raw(f"/api/v1/nodes/{quote(node, safe='')}/proxy/stats/summary")
        except KubectlError as error:
            forbidden = "reading the kubelet's statistics takes the right to get nodes/proxy"
            why = forbidden if error.status == "Forbidden" else f"the kubelet on {node} did not answer ({error})"
            claim = replace(claim, measurement_due=error.status != "Forbidden")
            continue
        if found := list(_filesystems(claim, node, summary)):
            return replace(claim, filesystem=min(found, key=lambda each: each.pod))
        claim = replace(claim, measurement_due=True)
        why = f"the kubelet on {node} has not measured it (it does so every minute or two, if the driver can)"
    return replace(claim, unmeasured_why=why)


def _filesystems(claim: VolumeClaim, node: str, summary: Object) -> Iterator[Filesystem]:
    for pod in summary.get("pods") or []:
        for volume in pod.get("volume") or []:
            ours = (at(volume, "pvcRef", "namespace"), at(volume, "pvcRef", "name")) == (claim.namespace, claim.name)
            if ours and volume.get("capacityBytes"):
                yield Filesystem(
                    node=node,
                    pod=at(pod, "podRef", "name") or "",
                    size_bytes=volume["capacityBytes"],
                    used_bytes=volume.get("usedBytes"),
                    inodes=volume.get("inodes"),
                    measured_at=volume.get("time"),
                )
