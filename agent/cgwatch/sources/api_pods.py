"""This node's pods, from the API server."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from cgwatch.cluster.client import Api, ApiError
from cgwatch.cluster.node_json import get_node_info
from cgwatch.cluster.pod_json import decode_pod
from cgwatch.cluster.watch import Watch
from cgwatch.model.frame import PodFeed, PodFetched
from cgwatch.model.host import NodeInfo
from cgwatch.model.pod import Pod
from cgwatch.sources.pods import PodNews, PodSupply
from cgwatch.sources.worker import Worker

_GRACE_S = 5.0  # a reconnection or a new list within this time is routine
_FIRST_LIST_WAIT_S = 3.0
_NODE_REFRESH_S = 1800.0
_NODE_RETRY_S = 60.0
_NODE_JOB = ""  # no pod has this UID
_FETCH_RETRY_S = (1.0, 30.0)


class _Failure(NamedTuple):
    since_s: float
    why: str
    uid: str | None  # of the pod whose GET failed; None if the watch did, which only the watch can make good


class ApiPods(PodSupply):
    """The watch and the fetcher write here from their threads; the loop polls."""

    def __init__(
        self, api: Api, node_name: str, on_change: Callable[[], None], on_error: Callable[[str], None]
    ) -> None:
        self.node_name: str = node_name
        self._api = api
        self._on_change = on_change
        self._on_error = on_error
        self._lock = threading.Lock()  # guards the fields down to the blank line
        self._pods: dict[str, Pod] = {}
        self._changed = False
        self._fetched: list[PodFetched] = []
        self._node_info: NodeInfo | None = None
        self._heard_s: float | None = None
        self._failure: _Failure | None = None

        self._answered = threading.Event()
        self._node_due_s = 0.0
        self._watch = Watch(api, "/api/v1/pods", {"fieldSelector": f"spec.nodeName={node_name}"}, decode_pod, self)
        self._fetcher: Worker[str] = Worker("fetch", self._fetch, on_error)

    def start(self, patient: bool) -> None:
        """Unless patient, raises ApiError when the pods cannot be listed or the node does not exist."""
        if not patient:
            self._watch.list()
            self._fetch_node(must_exist=True)
        self._watch.start()
        self._answered.wait(_FIRST_LIST_WAIT_S)

    def poll(self) -> PodNews:
        now_s = time.monotonic()
        if now_s >= self._node_due_s:
            self._fetcher.submit(_NODE_JOB)
        if (failure := self._failure) and failure.uid:  # a quiet watch may say nothing for a minute
            self._fetcher.submit(failure.uid)
        with self._lock:
            news = PodNews(
                self._feed(now_s), dict(self._pods) if self._changed else None, self._fetched, self._node_info
            )
            self._changed, self._fetched, self._node_info = False, [], None
        return news

    def fetch(self, uid: str) -> None:
        self._fetcher.submit(uid)

    def close(self) -> None:
        self._watch.stop()
        self._fetcher.close()

    def _feed(self, now_s: float) -> PodFeed:
        if self._heard_s is None:
            return PodFeed("stale", self._failure.why if self._failure else "the API server has not answered yet")
        if self._failure and now_s - self._failure.since_s >= _GRACE_S:
            return PodFeed("stale", self._failure.why, self._heard_s)
        return PodFeed("live", None, self._heard_s)

    def listed(self, items: list[Pod]) -> None:
        with self._lock:
            self._pods, self._changed = {pod.uid: pod for pod in items}, True
        self._on_change()

    def changed(self, item: Pod, only_if_known: bool = False) -> None:
        with self._lock:
            known = self._pods.get(item.uid)
            if _is_newer(item, known) if known else not only_if_known:
                self._pods[item.uid], self._changed = item, True
        self._on_change()

    def deleted(self, item: Pod) -> None:
        with self._lock:
            self._changed |= self._pods.pop(item.uid, None) is not None
        self._on_change()

    def heard(self) -> None:
        with self._lock:
            self._heard_s, self._failure = time.monotonic(), None
        self._answered.set()

    def failed(self, error: ApiError, uid: str | None = None) -> None:
        with self._lock:
            before = self._failure or _Failure(time.monotonic(), "", uid)
            self._failure = _Failure(before.since_s, str(error), before.uid and uid)
        self._answered.set()

    def _fetch(self, uids: list[str]) -> None:
        for uid in uids:
            if uid == _NODE_JOB:
                self._fetch_node()
            elif known := self._pods.get(uid):
                try:
                    self._fetch_pod(known)
                except ApiError as error:
                    self.failed(error, uid)
                    self._back_off(error)
                    return
                with self._lock:
                    self._failure = None if self._failure and self._failure.uid else self._failure

    def _back_off(self, error: ApiError) -> None:
        failure, (least_s, most_s) = self._failure, _FETCH_RETRY_S
        failing_s = time.monotonic() - failure.since_s if failure else 0.0
        time.sleep(min(max(error.retry_after_s, failing_s, least_s), most_s))

    def _fetch_pod(self, known: Pod) -> None:
        asked_s = time.monotonic()
        try:
            pod = decode_pod(self._api.get(f"/api/v1/namespaces/{known.namespace}/pods/{known.name}", msgspec.Raw))
        except ApiError as error:
            if error.status != 404:
                raise
            pod = None
        if pod is None or pod.uid != known.uid:
            self.deleted(known)
            return
        self.changed(pod, only_if_known=True)
        with self._lock:
            self._fetched.append(PodFetched(pod.uid, asked_s))

    def _fetch_node(self, must_exist: bool = False) -> None:
        self._node_due_s = time.monotonic() + _NODE_RETRY_S
        try:
            info = get_node_info(self._api, self.node_name)
        except ApiError as error:
            if error.status == 404 and must_exist:
                raise ApiError(f"the cluster has no node named {self.node_name}", 404) from error
            if error.status is not None:  # silence is reported once, as stale pod data
                self._on_error(str(error))
            return
        self._node_due_s = time.monotonic() + _NODE_REFRESH_S
        with self._lock:
            self._node_info = info


def _is_newer(pod: Pod, known: Pod) -> bool:
    """A GET can overtake the watch, whose older events must not then undo it."""
    if pod.resource_version.isdecimal() and known.resource_version.isdecimal():
        return int(pod.resource_version) > int(known.resource_version)
    return pod != known
