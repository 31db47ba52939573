"""The API's Node, cut down to what the agent needs."""

from urllib.parse import quote

import msgspec

from cgwatch.kube.client import Api
from cgwatch.model.host import NodeInfo
from cgwatch.model.quantity import to_bytes, to_millicores


class _Metadata(msgspec.Struct):
    uid: str = ""
    labels: dict[str, str] = {}


class _Versions(msgspec.Struct, rename="camel"):
    kubelet_version: str = ""
    container_runtime_version: str = ""


class _Status(msgspec.Struct, rename="camel"):
    allocatable: dict[str, str] = {}
    node_info: _Versions = msgspec.field(default_factory=_Versions)


class _Node(msgspec.Struct):
    metadata: _Metadata
    status: _Status = msgspec.field(default_factory=_Status)


def get_node_info(api: Api, name: str) -> NodeInfo:
    node = api.get(f"/api/v1/nodes/{quote(name, safe='')}", _Node)
    allocatable = node.status.allocatable
    return NodeInfo(
        uid=node.metadata.uid,
        kubelet_version=node.status.node_info.kubelet_version or None,
        runtime_version=node.status.node_info.container_runtime_version or None,
        allocatable_millicores=to_millicores(allocatable["cpu"]) if "cpu" in allocatable else None,
        allocatable_bytes=to_bytes(allocatable["memory"]) if "memory" in allocatable else None,
        labels=node.metadata.labels,
    )
