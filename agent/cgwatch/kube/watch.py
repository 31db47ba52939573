"""Keeps a listener up to date with one collection of the API: a list, and then watches."""

import math
import random
import threading
import time
from collections.abc import Callable, Mapping
from typing import Generic, Protocol, TypeVar

import msgspec

from cgwatch.kube.backoff import Backoff
from cgwatch.kube.client import Api, ApiError, ApiStatus, Stream
from cgwatch.model.errors import OnError, error_text

T = TypeVar("T")

_PAGE_SIZE = 100
_WATCH_S = (300, 600)  # the server ends each watch after a random time in this range, so agents do not move in step
_SILENCE_S = 90.0  # a busy server sends a bookmark each minute
_QUIET_WATCH_SHARES = (0.75, 0.9)  # of that silence
_QUIET_LASTS_S = 3600.0
_BACKOFF_S = (0.5, 30.0)
_LIST_TIMEOUT_S = 65.0  # past the server's own limit for a request, its time in the fair queues included
_PROVEN_AFTER_S = 2.0
_OUTAGE_S = 5.0  # by then the back-off has spread the agents out
_RELIST_WITHIN_S = 30.0
_RELIST_GAP_S = 60.0


class Listener(Protocol[T]):
    """What a Watch tells of its collection. These methods are called on the watch's threads."""

    def listed(self, items: list[T]) -> None:
        """Take the whole set. Whatever is not in it was deleted."""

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


def list_all(
    api: Api,
    path: str,
    params: Mapping[str, str],
    decode: Callable[[msgspec.Raw], T],
    thin: Callable[[list[T]], list[T]] | None = None,
    page_size: int = _PAGE_SIZE,
) -> tuple[list[T], str]:
    """Return a whole collection, read page by page, and its version. `thin` may drop items after each page."""
    items: list[T] = []
    token = ""
    while True:
        page = api.request(
            "GET", path, _Page, params={**params, "limit": page_size, "continue": token}, timeout_s=_LIST_TIMEOUT_S
        )
        try:
            items += [decode(raw) for raw in page.items or ()]
        except ValueError as error:
            raise ApiError(f"the API server's list of {path} is unreadable: {error}") from error
        items = thin(items) if thin else items
        page.items = None  # they point into the answer, which would stay in memory beside the next one
        if not (token := page.metadata.continue_):
            return items, page.metadata.resource_version


class Watch(Generic[T]):
    """Follows one collection. `decode` turns an object's JSON into the caller's narrow type.

    A watch that resumes from a version which the server never had, as after a restore of etcd, is accepted and stays
    silent. So every failure is followed by a new list: at once after an outage, else within `relist_within_s`.

    Silence is a failure too, but where nothing changes the server sends no bookmarks. So after a silence we ask for
    watches that the server ends sooner than we would give up on them, which shows that it is there and costs no list.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        params: Mapping[str, str],
        decode: Callable[[msgspec.Raw], T],
        listener: Listener[T],
        on_error: OnError = lambda *_: None,
        thin: Callable[[list[T]], list[T]] | None = None,
        silence_s: float = _SILENCE_S,
        relist_within_s: float = _RELIST_WITHIN_S,
        page_size: int = _PAGE_SIZE,
    ) -> None:
        self._api = api
        self._path = path
        self._params = params
        self._decode = decode
        self._thin = thin
        self._page_size = page_size
        self._listener = listener
        self._on_error = on_error
        self._silence_s = silence_s
        self._relist_within_s = relist_within_s
        self._version = ""
        self._backoff = Backoff(*_BACKOFF_S)
        self._failing_since_s: float | None = None
        self._quiet_until_s = 0.0
        self._stopped = threading.Event()
        self._lock = threading.Lock()  # guards the rest
        self._stream: Stream | None = None
        self._relist_timer: threading.Timer | None = None
        self._relist_not_before_s = 0.0
        self._is_relist_due = False

    def list(self) -> None:
        """List once, on this thread. Raises ApiError. `start` does it too, where it has not been done."""
        with self._lock:
            if self._relist_timer:
                self._relist_timer.cancel()
                self._relist_not_before_s = time.monotonic() + _RELIST_GAP_S
            self._relist_timer, self._is_relist_due, self._version = None, False, ""
        items, self._version = list_all(self._api, self._path, self._params, self._decode, self._thin, self._page_size)
        self._listener.listed(items)
        if self._failing_since_s is None:  # else lists that work between watches that fail would look like health
            self._listener.heard()

    def relist(self, within_s: float) -> None:
        """Have the watch list again at a random time, and at most once a minute. Any thread may call this."""
        with self._lock:
            if self._relist_timer is None:
                wait_s = max(0.0, self._relist_not_before_s - time.monotonic()) + random.uniform(0, within_s)
                self._relist_timer = _timer(wait_s, self._interrupt)

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"watch {self._path}", daemon=True).start()

    def stop(self) -> None:
        """Tell the watch's thread to end, without waiting for it."""
        self._stopped.set()
        self._interrupt()

    def _interrupt(self) -> None:
        with self._lock:
            self._is_relist_due = True
            if self._stream:
                self._stream.hang_up()

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                if self._is_relist_due and self._failing_since_s is None:
                    self._listener.failed(ApiError(f"the API server is slow to list {self._path}"))  # until it has
                if self._is_relist_due or not self._version:
                    self.list()
                self._follow()
            except Exception as error:  # a defect too: the listener must learn that its set is no longer kept up
                self._stopped.wait(self._fail(error))

    def _fail(self, error: Exception) -> float:
        """Tell the listener, and return the seconds until the next attempt."""
        if not isinstance(error, ApiError):
            self._on_error("watch failed", error)
            error, self._version = ApiError(f"the watch of {self._path} failed: {error_text(error)}"), ""
        self._failing_since_s = self._failing_since_s or time.monotonic()
        # 410: our version was compacted away. 504: the server came back with an older store than we have seen.
        if error.status in (410, 504) or time.monotonic() - self._failing_since_s > _OUTAGE_S:
            self._version = ""
        elif self._version:
            self.relist(self._relist_within_s)
        self._listener.failed(error)
        return self._backoff.failed(error)

    def _follow(self) -> None:
        quiet_watch_s = [share * self._silence_s for share in _QUIET_WATCH_SHARES]
        watch_s = random.uniform(*(quiet_watch_s if time.monotonic() < self._quiet_until_s else _WATCH_S))
        params: dict[str, str | int] = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": math.ceil(watch_s),
        }
        with self._api.stream(self._path, params, self._silence_s) as stream:
            with self._lock:
                if self._is_relist_due:
                    return
                self._stream = stream
            opened_s, proof = time.monotonic(), _timer(_PROVEN_AFTER_S, lambda: self._prove(stream))
            heard_s = opened_s
            try:
                for line in stream.lines:
                    heard_s = time.monotonic()
                    self._handle(line)
            finally:
                if time.monotonic() - heard_s >= quiet_watch_s[0]:
                    self._quiet_until_s = time.monotonic() + _QUIET_LASTS_S
                proof.cancel()
                with self._lock:
                    self._stream = None
        if time.monotonic() - opened_s < _PROVEN_AFTER_S and not self._is_relist_due:
            raise ApiError(f"the API server closed the watch of {self._path} at once")

    def _prove(self, stream: Stream) -> None:
        """Count the watch as working if this stream is still open. Its status of 200 alone proves nothing."""
        with self._lock:
            if self._stream is stream:
                self._failing_since_s = None
                self._backoff.reset()
                self._listener.heard()

    def _handle(self, line: bytes) -> None:
        try:
            event = msgspec.json.decode(line, type=_Event)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=ApiStatus)
                raise ApiError(f"the API server ended the watch of {self._path}: {status.message}", status.code)
            version = msgspec.json.decode(event.object, type=_Versioned).metadata.resource_version
            items = [] if event.type == "BOOKMARK" else [self._decode(event.object)]
        except ValueError as error:
            self._version = ""  # resuming would only meet the same event again
            raise ApiError(f"an event in the watch of {self._path} is unreadable: {error}") from error
        for item in items:
            (self._listener.deleted if event.type == "DELETED" else self._listener.changed)(item)
        self._version = version
        if self._failing_since_s is None:
            self._listener.heard()


def _timer(wait_s: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(wait_s, action)
    timer.daemon = True
    timer.start()
    return timer
