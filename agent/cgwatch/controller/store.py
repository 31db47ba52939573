"""The controller's reads and writes of single objects. Every write names the version that it was decided on."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from cgwatch.controller.ledger import TaintLedger
from cgwatch.kube.client import Api, find
from cgwatch.kube.daemon_set_json import DaemonPod, DaemonSet, decode_daemon_pod, decode_daemon_set
from cgwatch.kube.node_json import FENCE_ANNOTATION, WAITING_ANNOTATION, Node, Taint, decode_node, node_path
from cgwatch.kube.service_account import in_cluster
from cgwatch.kube.watch import list_all
from cgwatch.model.errors import UserError
from cgwatch.model.selector import format_selector
from cgwatch.model.settings.controller import ControllerSettings

LEDGER_NAME = "cgwatch-reservations"
PAUSE_ANNOTATION = "cgwatch/paused"
_DATA_KEY = "reservations.json"


def namespace_of(settings: ControllerSettings, api: Api) -> str:
    return settings.namespace or (api.namespace if in_cluster() else "cgwatch")


def daemon_sets_path(namespace: str) -> str:
    return f"/apis/apps/v1/namespaces/{namespace}/daemonsets"


def pods_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"


class StoredLedger(Struct, frozen=True):
    ledger: TaintLedger
    metadata: dict[str, Any]  # written back whole: the version, and whatever others have added

    @property
    def paused(self) -> bool:
        """Say whether the annotation pauses us. Any value but `false` does, so that a typing error stops us too."""
        return str(self.metadata.get("annotations", {}).get(PAUSE_ANNOTATION, "false")).lower() != "false"


class _ConfigMap(Struct):
    metadata: dict[str, Any]
    data: dict[str, str] = {}


class ClusterStore:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._maps_path = f"/api/v1/namespaces/{namespace}/configmaps"
        self.namespace = namespace
        self.ledger_path = f"{self._maps_path}/{LEDGER_NAME}"

    def read_ledger(self) -> StoredLedger | None:
        found = find(self._api, self.ledger_path, _ConfigMap)
        return None if found is None else self._stored(found)

    def create_ledger(self) -> StoredLedger:
        metadata = {"name": LEDGER_NAME, "labels": {"app.kubernetes.io/name": "cgwatch"}}
        return self._write("POST", self._maps_path, metadata, TaintLedger())

    def swap_ledger(self, stored: StoredLedger, ledger: TaintLedger) -> StoredLedger:
        """Replace the ledger. Fails with status 409 if anyone has written it since `stored` was read."""
        return self._write("PUT", self.ledger_path, stored.metadata, ledger)

    def read_node(self, name: str) -> Node | None:
        found = find(self._api, node_path(name), Raw)
        return None if found is None else decode_node(found)

    def write_taints(self, node: Node, taints: Sequence[Taint], waiting_for: str = "") -> Node:
        """Give the node these taints and a new version. Fails with status 409 unless it is still as we read it."""
        is_same = (tuple(taints), waiting_for) == (node.taints, node.waiting_for)
        annotations = {FENCE_ANNOTATION: node.version if is_same else None, WAITING_ANNOTATION: waiting_for or None}
        patch: dict[str, object] = {"metadata": {"resourceVersion": node.version, "annotations": annotations}}
        if tuple(taints) != node.taints:
            patch["spec"] = {"taints": taints or None}
        return decode_node(self._api.patch(node_path(node.name), patch, Raw, "merge"))

    def read_daemon_set(self, full_name: str, node: str) -> tuple[DaemonSet | None, list[DaemonPod]]:
        """Read a DaemonSet and its pods on one node from the API server, and not from our watch."""
        namespace, _, name = full_name.partition("/")
        found = find(self._api, f"{daemon_sets_path(namespace)}/{name}", Raw)
        if found is None:
            return None, []
        daemon_set = decode_daemon_set(found)
        params = {"labelSelector": format_selector(daemon_set.pod_selector), "fieldSelector": f"spec.nodeName={node}"}
        pods, _ = list_all(self._api, pods_path(namespace), params, decode_daemon_pod)
        return daemon_set, pods

    def _write(self, method: str, path: str, metadata: dict[str, Any], ledger: TaintLedger) -> StoredLedger:
        data = {_DATA_KEY: msgspec.json.encode(ledger).decode()}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        return self._stored(self._api.request(method, path, _ConfigMap, body))

    def _stored(self, config_map: _ConfigMap) -> StoredLedger:
        try:
            ledger = msgspec.json.decode(config_map.data.get(_DATA_KEY, "{}"), type=TaintLedger)
        except msgspec.DecodeError as error:
            raise UserError(
                f"the ConfigMap {self.namespace}/{LEDGER_NAME} is damaged ({error}); delete it, and it is rebuilt"
            ) from error
        return StoredLedger(ledger, config_map.metadata)
