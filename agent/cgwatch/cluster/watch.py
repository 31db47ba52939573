"""List, then watch, for ever."""

import random
import threading
import time
from collections.abc import Callable, Mapping
from typing import Generic, Protocol, TypeVar

import msgspec

from cgwatch.cluster.client import Api, ApiError, Status

T = TypeVar("T")

_PAGE_SIZE = 100
_WATCH_S = (300, 600)  # the server ends each watch after a random time in this range, so agents do not move in step
_SILENCE_S = 90.0  # a quiet collection may get no bookmarks either; connecting again is cheap
_BACKOFF_S = (0.5, 30.0)
_HEALTHY_WATCH_S = 5.0


class Listener(Protocol[T]):
    """Called on the watch's thread."""

    def listed(self, items: list[T]) -> None:
        """The whole set: whatever is not in it was deleted."""

    def changed(self, item: T) -> None: ...

    def deleted(self, item: T) -> None: ...

    def heard(self) -> None:
        """The server answered, so the set is current."""

    def failed(self, error: ApiError) -> None:
        """The set may be out of date until `heard` is called again."""


class _Meta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    continue_: str = msgspec.field(default="", name="continue")


class _Versioned(msgspec.Struct):
    metadata: _Meta = msgspec.field(default_factory=_Meta)


class _Page(_Versioned):
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


def list_all(api: Api, path: str, params: Mapping[str, str], decode: Callable[[msgspec.Raw], T]) -> tuple[list[T], str]:
    """A whole collection, read page by page, and its version."""
    items: list[T] = []
    token = ""
    while True:
        page = api.get(path, _Page, {**params, "limit": _PAGE_SIZE, "continue": token})
        try:
            items += [decode(raw) for raw in page.items or ()]
        except ValueError as error:
            raise ApiError(f"the API server's list of {path} is unreadable: {error}") from error
        if not (token := page.metadata.continue_):
            return items, page.metadata.resource_version


class Watch(Generic[T]):
    """Follows one collection. `decode` turns an object's JSON into the caller's narrow type."""

    def __init__(
        self,
        api: Api,
        path: str,
        params: Mapping[str, str],
        decode: Callable[[msgspec.Raw], T],
        listener: Listener[T],
        silence_s: float = _SILENCE_S,
    ) -> None:
        self._api = api
        self._path = path
        self._params = params
        self._decode = decode
        self._listener = listener
        self._silence_s = silence_s
        self._version = ""
        self._stopped = threading.Event()

    def list(self) -> None:
        """List once, on this thread. Raises ApiError. `start` does it too, where it has not been done."""
        items, self._version = list_all(self._api, self._path, self._params, self._decode)
        self._listener.listed(items)
        self._listener.heard()

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"watch {self._path}", daemon=True).start()

    def stop(self) -> None:
        """Does not wait: the thread may be blocked in a read, and ends when that returns."""
        self._stopped.set()

    def _run(self) -> None:
        backoff_s = _BACKOFF_S[0]
        while not self._stopped.is_set():
            started_s, least_wait_s = time.monotonic(), 0.0
            try:
                if not self._version:
                    self.list()
                self._follow()
            except ApiError as error:
                # 410: our version was compacted away. 504: the server came back with an older store than we have seen.
                if error.status in (410, 504):
                    self._version = ""
                least_wait_s = min(error.retry_after_s, _BACKOFF_S[1])
                self._listener.failed(error)
            if time.monotonic() - started_s > _HEALTHY_WATCH_S:
                backoff_s = _BACKOFF_S[0]
            self._stopped.wait(least_wait_s + random.uniform(backoff_s / 2, backoff_s))
            backoff_s = min(backoff_s * 2, _BACKOFF_S[1])

    def _follow(self) -> None:
        params: dict[str, str | int] = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": random.randint(*_WATCH_S),
        }
        with self._api.stream(self._path, params, self._silence_s) as lines:
            self._listener.heard()
            for line in lines:
                if self._stopped.is_set():
                    return
                try:
                    self._handle(msgspec.json.decode(line, type=_Event))
                except ValueError as error:
                    self._version = ""  # resuming would only meet the same event again
                    raise ApiError(f"an event in the watch of {self._path} is unreadable: {error}") from error

    def _handle(self, event: _Event) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            raise ApiError(f"the API server ended the watch of {self._path}: {status.message}", status.code)
        if event.type == "DELETED":
            self._listener.deleted(self._decode(event.object))
        elif event.type != "BOOKMARK":
            self._listener.changed(self._decode(event.object))
        self._version = msgspec.json.decode(event.object, type=_Versioned).metadata.resource_version
        self._listener.heard()
