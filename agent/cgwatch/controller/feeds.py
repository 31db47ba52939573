"""Watches of the nodes, the required DaemonSets and their pods, gathered into news for the loop."""

import threading
import time
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Generic, TypeVar

from msgspec import Raw

from cgwatch.controller.fleet import DaemonPodKey, News
from cgwatch.controller.store import daemon_sets_path, pods_path
from cgwatch.kube.client import Api, ApiError
from cgwatch.kube.daemon_set_json import DaemonPod, DaemonSet, decode_daemon_pod, decode_daemon_set
from cgwatch.kube.node_json import NODES, decode_node
from cgwatch.kube.watch import Watch
from cgwatch.model.errors import OnError
from cgwatch.model.selector import format_selector

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_RECONNECT_S = 10.0  # versions expire, and an idle collection gets no bookmarks, so short breaks are routine


class Feed(Generic[K, T]):
    """Keeps the latest news of each object, so its memory is bounded however slowly the loop takes it."""

    def __init__(
        self,
        api: Api,
        path: str,
        params: Mapping[str, str],
        decode: Callable[[Raw], T],
        key: Callable[[T], K],
        on_error: OnError,
    ) -> None:
        self._key = key
        self._lock = threading.Lock()
        self._known: set[K] = set()
        self._news: dict[K, T | None] = {}
        self._is_listed = False
        self._failure: tuple[float, ApiError] | None = None  # since when, and the latest error
        self.watch = Watch(api, path, params, decode, self, on_error)

    def take(self) -> tuple[dict[K, T | None], bool]:
        """Return what changed since the last call, and whether the caller is up to date with that."""
        with self._lock:
            news, self._news = self._news, {}
            return news, self._is_listed and self.error is None

    @property
    def error(self) -> ApiError | None:
        """Return the watch's error, if it has lasted longer than a reconnection takes."""
        failure = self._failure
        return failure[1] if failure and time.monotonic() - failure[0] >= _RECONNECT_S else None

    def close(self) -> dict[K, T | None]:
        """Stop the watch, and return news that deletes every object."""
        self.watch.stop()
        with self._lock:
            return dict.fromkeys(self._known | self._news.keys())

    def listed(self, items: list[T]) -> None:
        found = {self._key(item): item for item in items}
        with self._lock:
            self._news.update(dict.fromkeys(self._known) | found)
            self._known, self._is_listed = set(found), True

    def changed(self, item: T) -> None:
        with self._lock:
            self._known.add(self._key(item))
            self._news[self._key(item)] = item

    def deleted(self, item: T) -> None:
        with self._lock:
            self._known.discard(self._key(item))
            self._news[self._key(item)] = None

    def heard(self) -> None:
        self._failure = None

    def failed(self, error: ApiError) -> None:
        self._failure = (self._failure[0] if self._failure else time.monotonic(), error)


class _DaemonSetFeed:
    """One DaemonSet, and the pods that its selector matches."""

    def __init__(self, api: Api, full_name: str, on_error: OnError) -> None:
        self._api = api
        self._on_error = on_error
        self._namespace, _, self._name = full_name.partition("/")
        self._object: Feed[str, DaemonSet] = Feed(
            api,
            daemon_sets_path(self._namespace),
            {"fieldSelector": f"metadata.name={self._name}"},
            decode_daemon_set,
            lambda daemon_set: daemon_set.name,
            on_error,
        )
        self._object.watch.start()
        self._daemon_set: DaemonSet | None = None
        self._pods: Feed[DaemonPodKey, DaemonPod] | None = None
        self._selector = ""
        self.is_absent = False
        self.is_settled = False  # it has been read, or reading it has failed

    @property
    def error(self) -> ApiError | None:
        return self._object.error or (self._pods.error if self._pods else None)

    def take(self) -> tuple[DaemonSet | None, dict[DaemonPodKey, DaemonPod | None]]:
        news, is_current = self._object.take()
        self._daemon_set = news.get(self._name, self._daemon_set)
        self.is_absent = is_current and self._daemon_set is None
        gone = self._follow(format_selector(self._daemon_set.pod_selector)) if self._daemon_set else {}
        pods, are_current = self._pods.take() if self._pods else ({}, False)
        self.is_settled = self.is_absent or are_current or self.error is not None
        return self._daemon_set if is_current and are_current else None, gone | pods

    def close(self) -> dict[DaemonPodKey, DaemonPod | None]:
        self._object.close()
        return self._pods.close() if self._pods else {}

    def _follow(self, selector: str) -> dict[DaemonPodKey, DaemonPod | None]:
        if self._pods and selector == self._selector:
            return {}
        gone = self._pods.close() if self._pods else {}
        self._selector = selector
        self._pods = Feed(
            self._api,
            pods_path(self._namespace),
            {"labelSelector": selector},
            decode_daemon_pod,
            lambda p: (p.node, p.name),
            self._on_error,
        )
        self._pods.watch.start()
        return gone


class Feeds:
    def __init__(self, api: Api, on_error: OnError = lambda *_: None) -> None:
        self._api = api
        self._on_error = on_error
        self._nodes = Feed(api, NODES, {}, decode_node, lambda node: node.name, on_error)
        self._daemon_sets: dict[str, _DaemonSetFeed] = {}
        self.is_current = False  # of the nodes. A DaemonSet that is not current is simply unknown.

    def start(self) -> None:
        self._nodes.watch.start()

    def take(self, required: Collection[str]) -> News:
        """Return what changed since the last call. Starts and stops watches to match the `required` DaemonSets."""
        daemon_sets: dict[str, DaemonSet | None] = {}
        pods = {}
        for name in self._daemon_sets.keys() - required:
            daemon_sets[name], pods[name] = None, self._daemon_sets.pop(name).close()
        for name in required:
            if name not in self._daemon_sets:
                self._daemon_sets[name] = _DaemonSetFeed(self._api, name, self._on_error)
            daemon_sets[name], pods[name] = self._daemon_sets[name].take()
        nodes, self.is_current = self._nodes.take()
        return News(nodes, daemon_sets, pods)

    @property
    def is_settled(self) -> bool:
        return all(feed.is_settled for feed in self._daemon_sets.values())

    @property
    def absent(self) -> list[str]:
        return [name for name, feed in self._daemon_sets.items() if feed.is_absent]

    @property
    def errors(self) -> list[ApiError]:
        errors = (self._nodes.error, *(feed.error for feed in self._daemon_sets.values()))
        return [error for error in errors if error]
