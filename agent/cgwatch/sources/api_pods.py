"""This node's pods, from the API server."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec

from cgwatch.kube.backoff import Backoff
from cgwatch.kube.client import Api, ApiError
from cgwatch.kube.node_json import ApiNode, node_path
from cgwatch.kube.pod_json import decode_pod
from cgwatch.kube.watch import Watch
from cgwatch.model.errors import OnError
from cgwatch.model.frame import PodFeed, PodFetched
from cgwatch.model.host import NodeInfo
from cgwatch.model.pod import Pod
from cgwatch.sources.pods import Identified, PodNews, PodSupply, left_out
from cgwatch.sources.worker import Worker

MAX_FINISHED_PODS = 50  # of each outcome
_PODS_PER_PAGE = 20  # a page is held whole, and one pod can be over a megabyte
_GRACE_S = 5.0  # a reconnection or a new list within this time is routine
_FIRST_LIST_WAIT_S = 3.0
_NODE_REFRESH_S = 1800.0
_NODE_RETRY_S = 60.0
_UNKNOWN_POD_GRACE_S = 5.0  # a pod's event may trail its cgroup
_RELIST_WITHIN_S = 5.0
_NODE_JOB = ""  # no pod has this UID
_FETCH_RETRY_S = (1.0, 30.0)


class _Failure(NamedTuple):
    since_s: float
    why: str
    uid: str | None  # of the pod whose GET failed; None if the watch did, which only the watch can make good


class _Unreadable(NamedTuple):
    uid: str
    why: str


class ApiPods(PodSupply):
    """The watch and the fetcher write here from their threads; the loop polls."""

    def __init__(
        self, api: Api, node_name: str, cgroup_uids: set[str], on_change: Callable[[], None], on_error: OnError
    ) -> None:
        self.node_name: str = node_name
        self._api = api
        self._on_change = on_change
        self._on_error = on_error
        self._lock = threading.Lock()  # guards the fields down to the blank line
        self._pods: dict[str, Pod] = {}
        self._unreadable: dict[str, str] = {}  # why, by UID
        self._changed = False
        self._fetched: list[PodFetched] = []
        self._node_info: NodeInfo | None = None
        self._heard_s: float | None = None
        self._failure: _Failure | None = None

        self._answered = threading.Event()
        self._node_due_s = 0.0
        self._cgroup_uids = cgroup_uids
        self._awaited_s: dict[str, float] = {}  # the new pod cgroups whose pods we lack, and since when
        self._fetch_backoff = Backoff(*_FETCH_RETRY_S)
        self._watch = Watch(
            api,
            "/api/v1/pods",
            {"fieldSelector": f"spec.nodeName={node_name}"},
            self._decode,
            self,
            on_error,
            self._thin,
            page_size=_PODS_PER_PAGE,
        )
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
            is_behind = bool(self._awaited_s) and self._lacks_a_pod(now_s)
            news = PodNews(
                self._feed(now_s), dict(self._pods) if self._changed else None, self._fetched, self._node_info
            )
            self._changed, self._fetched, self._node_info = False, [], None
        if is_behind:
            self._watch.relist(_RELIST_WITHIN_S)
        return news

    def fetch(self, uid: str) -> None:
        self._fetcher.submit(uid)

    def expect(self, cgroup_uids: set[str]) -> None:
        self._awaited_s |= dict.fromkeys(cgroup_uids - self._cgroup_uids, time.monotonic())
        self._cgroup_uids = cgroup_uids

    def close(self) -> None:
        self._watch.stop()
        self._fetcher.close()

    def _lacks_a_pod(self, now_s: float) -> bool:
        """True once for each new cgroup whose pod the watch has not brought in time."""
        known = {pod.cgroup_uid for pod in self._pods.values()} | self._unreadable.keys()
        lacking = self._cgroup_uids - known
        awaited = {uid: at_s for uid, at_s in self._awaited_s.items() if uid in lacking}
        self._awaited_s = {uid: at_s for uid, at_s in awaited.items() if now_s - at_s < _UNKNOWN_POD_GRACE_S}
        return len(self._awaited_s) < len(awaited)

    def _decode(self, raw: msgspec.Raw) -> Pod | _Unreadable:
        try:
            return decode_pod(raw)
        except ValueError as error:
            meta = msgspec.json.decode(raw, type=Identified).metadata
            return _Unreadable(meta.uid, left_out(f"{meta.namespace}/{meta.name}", error, self._on_error))

    def _thin(self, items: list[Pod | _Unreadable]) -> list[Pod | _Unreadable]:
        old_uids = _old_finished_uids((each for each in items if isinstance(each, Pod)), self._cgroup_uids)
        return [each for each in items if each.uid not in old_uids]

    def _feed(self, now_s: float) -> PodFeed:
        if self._heard_s is None:
            return PodFeed("stale", self._failure.why if self._failure else "the API server has not answered yet")
        if self._failure and now_s - self._failure.since_s >= _GRACE_S:
            return PodFeed("stale", self._failure.why, self._heard_s)
        return PodFeed("live", min(self._unreadable.values(), default=None), self._heard_s)

    def listed(self, items: list[Pod | _Unreadable]) -> None:
        with self._lock:
            self._pods, self._changed = {each.uid: each for each in items if isinstance(each, Pod)}, True
            self._unreadable = dict(each for each in items if isinstance(each, _Unreadable))
        self._on_change()

    def changed(self, item: Pod | _Unreadable, only_if_known: bool = False) -> None:
        with self._lock:
            known = self._pods.get(item.uid)
            if isinstance(item, _Unreadable):
                self._remove(item.uid)
                self._unreadable[item.uid] = item.why
            elif _is_newer(item, known) if known else not only_if_known:
                self._unreadable.pop(item.uid, None)
                self._pods[item.uid], self._changed = item, True
                for uid in _old_finished_uids(self._pods.values(), self._cgroup_uids) if item.finished else ():
                    self._remove(uid)
        self._on_change()

    def deleted(self, item: Pod | _Unreadable) -> None:
        with self._lock:
            self._remove(item.uid)
        self._on_change()

    def _remove(self, uid: str) -> None:
        self._unreadable.pop(uid, None)
        self._changed |= self._pods.pop(uid, None) is not None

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
                    time.sleep(self._fetch_backoff.failed(error))
                    return
                self._fetch_backoff.reset()
                with self._lock:
                    self._failure = None if self._failure and self._failure.uid else self._failure

    def _fetch_pod(self, known: Pod) -> None:
        asked_s = time.monotonic()
        try:
            pod = self._decode(self._api.get(f"/api/v1/namespaces/{known.namespace}/pods/{known.name}", msgspec.Raw))
        except ApiError as error:
            if error.status != 404:
                raise
            pod = None
        if pod is None or pod.uid != known.uid:
            self.deleted(known)
            return
        if isinstance(pod, Pod) and _version(pod) < _version(known):  # etcd was restored: what we know never happened
            self._watch.relist(_RELIST_WITHIN_S)
            return
        self.changed(pod, only_if_known=True)
        with self._lock:
            self._fetched.append(PodFetched(pod.uid, asked_s))

    def _fetch_node(self, must_exist: bool = False) -> None:
        self._node_due_s = time.monotonic() + _NODE_RETRY_S
        try:
            info = self._api.get(node_path(self.node_name), ApiNode).info()
        except ApiError as error:
            if error.status == 404 and must_exist:
                raise ApiError(f"the cluster has no node named {self.node_name}", 404) from error
            if error.status is not None:  # silence is reported once, as stale pod data
                self._on_error("cannot read the Node", error)
            return
        self._node_due_s = time.monotonic() + _NODE_REFRESH_S
        with self._lock:
            self._node_info = info


def _version(pod: Pod) -> int:
    return int(pod.resource_version) if pod.resource_version.isdecimal() else 0


def _is_newer(pod: Pod, known: Pod) -> bool:
    """A GET can overtake the watch, whose older events must not then undo it."""
    return _version(pod) >= _version(known) and pod != known


def _old_finished_uids(pods: Iterable[Pod], cgroup_uids: set[str]) -> set[str]:
    """The finished pods to forget: those without a cgroup, but for the latest of each outcome.

    OOM kills count as an outcome of their own, so that neither Jobs that succeed nor evictions push them out.
    """
    by_outcome: dict[str, list[tuple[float, str]]] = {}
    for pod in pods:
        if pod.finished and pod.cgroup_uid not in cgroup_uids:
            ends = [each.termination for each in pod.containers if each.termination]
            outcome = "OOMKilled" if any(end.reason == "OOMKilled" for end in ends) else pod.phase
            ended_wall_s = max([pod.created_wall_s or 0.0, *(end.finished_wall_s or 0.0 for end in ends)])
            by_outcome.setdefault(outcome, []).append((ended_wall_s, pod.uid))
    return {uid for each in by_outcome.values() for _, uid in sorted(each)[:-MAX_FINISHED_PODS]}
