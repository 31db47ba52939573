"""Where pods come from: nowhere, a file, or (in api_pods.py) the API server."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec

from cgwatch.config.load import file_stamp
from cgwatch.config.pods import read_pod_documents
from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.errors import OnError, UserError
from cgwatch.model.frame import PodFeed, PodFetched
from cgwatch.model.host import NodeInfo
from cgwatch.model.pod import Pod
from cgwatch.model.quantity import OutOfRangeError


class _Identity(msgspec.Struct):
    name: str
    uid: str
    namespace: str = "default"


class Identified(msgspec.Struct):
    """As much of a pod as can always be decoded."""

    metadata: _Identity


@dataclass(slots=True)
class PodNews:
    feed: PodFeed
    pods: dict[str, Pod] | None = None  # all of them, by UID; None when nothing changed
    fetched: list[PodFetched] = field(default_factory=list)
    node_info: NodeInfo | None = None


class PodSupply:
    """Supplies no pods, so that cgroups are reported by path. The others build on it."""

    node_name: str | None = None

    def poll(self) -> PodNews:
        """What has arrived since the last call. Never waits."""
        return PodNews(PodFeed("none"))

    def fetch(self, uid: str) -> None:
        """Look at this pod afresh; a later poll has the answer."""

    def expect(self, cgroup_uids: set[str]) -> None:
        """The pods that have cgroups now. A supply that lacks one of them may be out of date."""

    def close(self) -> None:
        pass


class FilePods(PodSupply):
    """Follows the file as it changes. While it is unreadable the last pods stand, marked stale."""

    def __init__(
        self, path: str, node_name: str | None, cgroup_uids: Collection[str | None], on_error: OnError = lambda *_: None
    ) -> None:
        self._path = path
        self._on_error = on_error
        self._stamp = file_stamp(path)
        self._asked: dict[str, PodFetched] = {}
        pods, self._feed = _read_pods(path, on_error)
        self.node_name = _choose_node(path, pods, node_name, cgroup_uids)
        self._unsent: list[Pod] | None = pods

    def poll(self) -> PodNews:
        if self._stamp and ((stamp := file_stamp(self._path)) != self._stamp or self._feed.state == "stale"):
            try:
                (self._unsent, self._feed), self._stamp = _read_pods(self._path, self._on_error), stamp
            except UserError as error:
                self._feed = PodFeed("stale", str(error))
        news = PodNews(self._feed)
        if self._unsent is not None:
            names = (None, self.node_name)
            news.pods = {pod.uid: pod for pod in self._unsent if self.node_name is None or pod.node_name in names}
            self._unsent = None
        if self._feed.state == "file":
            news.fetched = list(self._asked.values())
        self._asked.clear()
        return news

    def fetch(self, uid: str) -> None:
        self._asked[uid] = PodFetched(uid, time.monotonic())


def left_out(name: str, error: ValueError, on_error: OnError) -> str:
    """Reports a pod that cannot be decoded, and returns what `PodFeed.error` says of it."""
    problem = UserError(f"the pod {name} is not checked: {error}")
    on_error("pod is unreadable", problem)
    return str(problem)


def _read_pods(path: str, on_error: OnError) -> tuple[list[Pod], PodFeed]:
    """A value that the API server would refuse is a mistake in the file. One that it accepts costs only its pod."""
    pods: dict[str, Pod] = {}
    problem = None
    for number, document in enumerate(read_pod_documents(path), start=1):
        try:
            pod = convert_pod(document)
        except OutOfRangeError as error:
            meta = msgspec.convert(document, Identified).metadata
            problem = left_out(f"{meta.namespace}/{meta.name}", error, on_error)
            continue
        except ValueError as error:
            line = min(getattr(document, "lines", {}).values(), default=None)
            cause = str(error).replace("`", "").replace(" - at $.", " at ")
            raise UserError(f"{path}{f':{line}' if line else ''}: pod {number}: {cause}") from error
        if pods.setdefault(pod.uid, pod) != pod:
            raise UserError(f"{path}: holds two different copies of the pod {pod.namespace}/{pod.name}; keep one")
    return list(pods.values()), PodFeed("file", problem)


def _choose_node(path: str, pods: list[Pod], given: str | None, cgroup_uids: Collection[str | None]) -> str | None:
    """The file may hold a whole cluster's pods. Ours is the node whose pods have cgroups here."""
    names = {pod.node_name for pod in pods if pod.node_name}
    if given and names and given not in names:
        raise UserError(f"{path}: no pod in it runs on the node {given}")
    if given or len(names) <= 1:
        return given or next(iter(names), None)
    here = {pod.node_name for pod in pods if pod.node_name and pod.cgroup_uid in cgroup_uids}
    if len(here) != 1:
        raise UserError(f"{path}: holds pods of {len(names)} nodes; say which this is with --node-name")
    return here.pop()
