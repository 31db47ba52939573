"""Names for the levels of a container's lineage, since a limit may bind at any of them."""

from typing import Literal

from cgwatch.model.view import Track

Level = Literal["container", "pod", "qos", "kubepods", "ancestor"]


def level_of(level: Track, container: Track) -> Level:
    """`ancestor` is a unit or slice outside Kubernetes."""
    kind = level.cgroup.kind
    if level is container or level is container.inner:
        return "container"
    if kind == "pod" or kind == "qos" or kind == "kubepods":
        return kind
    return "ancestor"


def owner_of(level: Track, container: Track) -> str:
    """Words to put before "limit"."""
    owners = {"container": "its own", "pod": "the pod's", "qos": "its QoS class's", "kubepods": "the kubepods cgroup's"}
    return owners.get(level_of(level, container)) or f"{level.cgroup.path}'s"
