"""The parts that the API's objects share, and how their JSON is decoded.

A struct names only the fields that its reader needs. The rest of an object never takes memory.
"""

from datetime import datetime
from typing import TypeVar

import msgspec

T = TypeVar("T")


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
