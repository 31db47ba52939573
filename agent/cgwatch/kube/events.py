"""Writes notes as Events: aggregated, rate-limited, and with no right but to create and patch.

An Event's name is a digest of what it is about, so a writer that has restarted runs into what it wrote before.
"""

import hashlib
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from cgwatch.kube.client import Api, ApiError
from cgwatch.kube.wire import ApiStruct
from cgwatch.model.text import format_time, printable

BURST = 25
REFILL_EVERY_S = 10.0
REPEAT_EVERY_S = 60.0
MAX_WAITING = 256
_MAX_MESSAGE = 1000


class EventTarget(ApiStruct, frozen=True):
    kind: str
    name: str
    namespace: str | None = None
    uid: str | None = None
    api_version: str | None = "v1"
    field_path: str | None = None


class EventNote(NamedTuple):
    """An Event to write. Those with the same target, reason and identity are counted in one."""

    target: EventTarget
    kind: Literal["Normal", "Warning"]
    reason: str
    message: str
    identity: str = ""
    maybe_told: bool = False  # an earlier agent may have written it, and then it is not counted again


def node_target(name: str) -> EventTarget:
    """Refer to a node with its name as the UID, which is what the kubelet does and `kubectl describe` looks for."""
    return EventTarget("Node", name, uid=name)


class _Event(Struct):
    count: int = 1


@dataclass(slots=True)
class _Waiting:
    note: EventNote  # the latest
    repeats: int  # those that are news for certain


class _Bucket:
    def __init__(self, size: int) -> None:
        self._size = size
        self._full_at_s = float("-inf")

    def take(self, now_s: float) -> bool:
        full_at_s = max(self._full_at_s, now_s) + REFILL_EVERY_S
        if full_at_s - now_s > self._size * REFILL_EVERY_S:
            return False
        self._full_at_s = full_at_s
        return True


class EventWriter:
    """Collects notes and writes them within a rate limit. Only one thread may use it."""

    def __init__(self, api: Api, component: str, host: str | None = None, burst: int = BURST) -> None:
        self._api = api
        self._component = component
        self._host = host
        self._waiting: dict[str, _Waiting] = {}
        self._written_s: dict[str, float] = {}
        self._buckets = {True: _Bucket(burst), False: _Bucket(burst)}  # a storm of pods must not drown out the node

    def add(self, note: EventNote) -> None:
        """Queue a note for `flush`. When too many wait, the oldest that is not about a node is dropped."""
        waiting = self._waiting.setdefault(self._name(note), _Waiting(note, 0))
        waiting.note = note
        waiting.repeats += not note.maybe_told
        if len(self._waiting) > MAX_WAITING:
            del self._waiting[min(self._waiting, key=lambda name: self._waiting[name].note.target.kind == "Node")]

    def flush(self, now_s: float, wall_s: float) -> None:
        """Write what the rate limit allows. After an ApiError, call it again later."""
        self._written_s = {name: at_s for name, at_s in self._written_s.items() if now_s - at_s < REPEAT_EVERY_S}
        for name, waiting in list(self._waiting.items()):
            if name in self._written_s or not self._buckets[waiting.note.target.kind == "Node"].take(now_s):
                continue
            try:
                self._write(name, waiting, format_time(wall_s))
            except ApiError as error:
                if error.status in (400, 403, 404, 422):  # it would be refused again, and hold up the rest
                    del self._waiting[name]
                if error.status != 404 and "NamespaceTerminating" not in error.causes:  # else its namespace is gone
                    raise
            else:
                del self._waiting[name]
                self._written_s[name] = now_s

    def _write(self, name: str, waiting: _Waiting, now: str) -> None:
        note = waiting.note
        path = f"/api/v1/namespaces/{note.target.namespace or 'default'}/events"
        news = {"message": printable(note.message)[:_MAX_MESSAGE], "lastTimestamp": now}
        try:
            first = {"firstTimestamp": now, "count": max(1, waiting.repeats)}
            self._api.request("POST", path, _Event, self._body(name, note) | news | first)
        except ApiError as error:
            if error.status != 409:
                raise
            if waiting.repeats:
                # An empty patch is how to read an Event without the right to get it.
                count = self._api.patch(f"{path}/{name}", {}, _Event, "merge").count
                self._api.patch(f"{path}/{name}", news | {"count": count + waiting.repeats}, _Event, "merge")

    def _body(self, name: str, note: EventNote) -> dict[str, object]:
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name},
            "involvedObject": note.target,
            "type": note.kind,
            "reason": note.reason,
            "source": {"component": self._component, "host": self._host},
            "reportingComponent": self._component,
            "reportingInstance": self._host,
        }

    def _name(self, note: EventNote) -> str:
        about = repr((self._component, self._host, *astuple(note.target), note.reason, note.identity))
        return f"{note.target.name[:200].rstrip('.-')}.{hashlib.sha256(about.encode()).hexdigest()[:16]}"
