"""Joins the cgroup tree with the pods, to read just the cgroups that matter, and puts what changed in a frame."""

import time
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from cgwatch.kernel.discovery import Discovery
from cgwatch.kernel.files import find_number
from cgwatch.kernel.layout import Layout
from cgwatch.kernel.native import Reader
from cgwatch.kernel.node_usage import NodeUsageReader
from cgwatch.model.cgroup import Cgroup
from cgwatch.model.frame import Frame, PodFeed
from cgwatch.model.host import HostLoad
from cgwatch.model.pod import Pod
from cgwatch.sources.pods import PodNews
from cgwatch.sources.rest import Depth

_FEWEST_USER_WATCHES = 16384  # twice the default before Linux 5.11


class Sampler:
    def __init__(self, layout: Layout, interval_s: float, with_units: bool) -> None:
        self.layout = layout
        self.discovery = Discovery(layout, with_units)
        watches = layout.live and not with_units and _has_watches_to_spare(layout)  # units may be thousands
        self.reader = Reader(layout, interval_s, watches=watches)
        self._usage = NodeUsageReader(layout)
        self.cgroups: dict[int, Cgroup] = {}  # these two are replaced, never changed, so workers may read them
        self.followed: dict[int, str] = {}
        self.sweep_s = 0.0
        self._tree: dict[str, Cgroup] | None = None
        self._pods: dict[str, Pod] = {}
        self._feed: PodFeed | None = None
        self._ids_by_pod: dict[str, list[int]] = {}  # of the cgroups that are followed
        self._can_rest = not with_units  # units nest, so that none can be read apart from the others

    def sample(
        self, news: PodNews, reread_ids: Iterable[int] = (), depth: Depth = "whole", urgent_keys: Iterable[str] = ()
    ) -> Frame:
        """The news was taken first, so whatever a pod says was done before the kernel is read.

        Short of a whole sweep it reads the pods in `urgent_keys`, those with news and those that a glance names.
        """
        frame = Frame(0.0, 0.0, node_info=news.node_info, answers=list(news.fetched))
        feed_changed = self._feed is None or self._feed.state != news.feed.state
        if news.feed != self._feed:
            self._feed = frame.pod_feed = news.feed
        before_pods, before_cgroups = self._pods, self.cgroups
        if news.pods is not None:
            frame.pods = [pod for uid, pod in news.pods.items() if self._pods.get(uid) != pod]
            frame.gone_pod_uids = [uid for uid in self._pods if uid not in news.pods]
            self._pods = news.pods
        if self.discovery.cgroups is not self._tree:
            self._take_tree(frame)
        if feed_changed or frame.pods or frame.gone_pod_uids or frame.cgroups or frame.gone_cgroup_ids:
            self._follow(trust_pods=news.feed.is_current)

        for cgroup_id in (*reread_ids, *self._cgroups_of(frame.pods, news)):
            self.reader.read_fully(cgroup_id)
        frame.monotonic_s, frame.wall_s = time.monotonic(), time.time()
        if depth == "whole" or feed_changed or not self._can_rest:
            frame.samples = self.reader.sweep()
        else:
            named = [self.cgroups[each] for each in self.reader.glance(deep=depth == "deep glance")]
            cgroups = (*named, *frame.cgroups, *(before_cgroups[each] for each in frame.gone_cgroup_ids))
            fetched = (self._pods[each.uid] for each in news.fetched if each.uid in self._pods)
            pods = (*frame.pods, *fetched, *(before_pods[uid] for uid in frame.gone_pod_uids))
            keys = {*urgent_keys, *(each.cgroup_uid for each in pods), *(each.pod_uid or "" for each in cgroups)}
            frame.only_pods = sorted(keys - {""})
            frame.samples = self.reader.sweep({each for key in keys for each in self._ids_by_pod.get(key, ())})
        self.sweep_s = time.monotonic() - frame.monotonic_s
        return frame

    def with_usage(self, load: HostLoad | None, now_s: float) -> HostLoad | None:
        """The load, with the latest reading of the node's disks, memory, tasks and units."""
        return load and replace(load, usage=self._usage.read(now_s, load))

    def directories(self, cgroup_ids: Iterable[int]) -> dict[int, Path]:
        followed = self.followed
        return {each: self.layout.directory(followed[each]) for each in cgroup_ids if each in followed}

    def close(self) -> None:
        self.discovery.close()
        self.reader.close()
        self._usage.close()

    def _take_tree(self, frame: Frame) -> None:
        self._tree = self.discovery.cgroups
        before, after = self.cgroups, {cgroup.id: cgroup for cgroup in self._tree.values()}
        # One that was renamed, as v1 allows, is both gone and new.
        frame.gone_cgroup_ids = [key for key, cgroup in before.items() if after.get(key) is not cgroup]
        frame.cgroups = [cgroup for key, cgroup in after.items() if before.get(key) is not cgroup]
        self.cgroups = after
        if renamed := after.keys() & frame.gone_cgroup_ids:
            self.reader.follow({key: path for key, path in self.followed.items() if key not in renamed})

    def _follow(self, trust_pods: bool) -> None:
        """Sandboxes and left-overs are not read, where the pods can be trusted to tell them apart."""
        known_uids = {pod.cgroup_uid for pod in self._pods.values()}
        running_ids = {each.id for pod in self._pods.values() for each in pod.containers if each.state == "running"}

        def matters(cgroup: Cgroup) -> bool:
            if cgroup.pod_uid not in known_uids:
                return cgroup.pod_uid is None or not trust_pods
            return cgroup.kind == "pod" or cgroup.container_id in running_ids

        self.followed = {cgroup.id: path for path, cgroup in (self._tree or {}).items() if matters(cgroup)}
        summaries = frozenset(key for key, cgroup in self.cgroups.items() if cgroup.kind in ("kubepods", "qos"))
        self.reader.follow(self.followed, summaries, {key for key, each in self.cgroups.items() if each.kind == "pod"})
        self._ids_by_pod = {}
        for cgroup_id in self.followed:
            if key := self.cgroups[cgroup_id].pod_uid:
                self._ids_by_pod.setdefault(key, []).append(cgroup_id)

    def _cgroups_of(self, changed: list[Pod], news: PodNews) -> list[int]:
        if not (changed or news.fetched):
            return []
        fetched = (self._pods[each.uid] for each in news.fetched if each.uid in self._pods)
        uids = {pod.cgroup_uid for pod in (*changed, *fetched)}
        return [cgroup.id for cgroup in self.cgroups.values() if cgroup.pod_uid in uids]


def _has_watches_to_spare(layout: Layout) -> bool:
    """Return whether a user may have many inotify watches. As root we share them with the kubelet, which needs them."""
    return (find_number(r"(\d+)", layout.proc / "sys/fs/inotify/max_user_watches") or 0) >= _FEWEST_USER_WATCHES
