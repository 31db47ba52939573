"""The parts that the API's objects share, and how their JSON is decoded.

A struct names only the fields that its reader needs. The rest of an object never takes memory.
"""

from datetime import datetime
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
Object = dict[str, Any]
"""An object as kubectl printed it, for a command that reads a field or two of it once."""


class ApiStruct(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """A struct whose fields have the API's own names."""


class Metadata(ApiStruct, frozen=True):
    name: str
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class Owner(ApiStruct, frozen=True):
    kind: str
    name: str
    uid: str | None = None
    controller: bool = False


class Condition(ApiStruct, frozen=True):
    type: str = ""
    status: str = "Unknown"
    reason: str = ""
    message: str = ""
    last_heartbeat_time: str | None = None
    last_transition_time: str | None = None


def decode(source: object, shape: type[T]) -> T:
    """Read JSON text, or a document that is parsed already, as `shape`. Raises ValueError."""
    if isinstance(source, bytes | msgspec.Raw):
        return msgspec.json.decode(source, type=shape)
    return msgspec.convert(source, shape)


def wall_s(moment: str | None) -> float:
    """Return a timestamp in seconds, or 0 if it is absent or one that only the API accepts, such as the year 0."""
    try:
        return datetime.fromisoformat(moment).timestamp() if moment else 0.0
    except ValueError:
        return 0.0


def at(value: Any, *keys: str) -> Any:
    """Return what lies under these nested keys of an Object, or None if one of them is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def controller_of(item: Object) -> Object | None:
    """Return the reference to the owner that controls this object, if it has one."""
    return next((each for each in at(item, "metadata", "ownerReferences") or () if each.get("controller")), None)


def containers_of(item: Object) -> list[Object]:
    """Return the containers, init containers included, of a pod or of a workload's template."""
    spec = at(item, "spec", "jobTemplate", "spec") or item["spec"]
    spec = at(spec, "template", "spec") or spec
    return [*(spec.get("initContainers") or ()), *spec["containers"]]
