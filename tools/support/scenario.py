"""Drives the engine with frames that a test writes, for what a real kernel cannot be made to do on cue."""

import itertools
import time

from msgspec.structs import replace

from cgwatch.engine.step import Engine
from cgwatch.history.recording import Recorder
from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.cgroup import Cgroup
from cgwatch.model.frame import FetchPod, Frame, PodFeed, PodFetched, ReadClosely
from cgwatch.model.host import Host
from cgwatch.model.question import Question
from cgwatch.model.sample import UNLIMITED, Sample
from cgwatch.model.settings import Settings
from cgwatch.topics.catalog import CHECKS
from tools.support.kubelet import levels

_COUNTERS = (
    *("cpu_usage_us", "nr_periods", "nr_throttled", "throttled_us", "throttled_local_us", "cpu_pressure_full_us"),
    *("memory_pressure_full_us", "oom_events", "oom_local_events", "oom_kills"),
)


class Scenario:
    """A cgroup v2 node. Changes gather in `frame` until `tick`; a FetchPod is answered in the next one."""

    def __init__(self, checks=CHECKS, settings=None, question=None):
        self.engine = Engine(settings or Settings(), checks, question or Question())
        host = Host(2, "node-a", cpu_count=4, page_size_bytes=4096)
        self.frame = Frame(1000.0, time.time(), host=host, pod_feed=PodFeed("live"))
        self.answers_fetches = True
        self.frames, self.changes, self.receipts, self.wants = [], [], [], []
        self._ids = itertools.count(1)
        self._cgroups, self._samples = {}, {}  # by (pod, container)

    def add(self, pod):
        """The pod and the right cgroups for it. Given a pod that is there already, a resize or restart that landed."""
        self.declare(pod)
        name, uid, found = pod["metadata"]["name"], convert_pod(pod).cgroup_uid, levels(pod)
        paths = {f"/{level.path}" for level in found}
        for key in [key for key, cgroup in self._cgroups.items() if key[0] == name and cgroup.path not in paths]:
            self.remove_cgroup(*key)
        for container, path, values in found:
            if (name, container) not in self._cgroups:
                parent_id = self._cgroups[name, None].id if container else None
                kind, container_id = ("container", path.rpartition("/")[2]) if container else ("pod", None)
                cgroup = Cgroup(next(self._ids), f"/{path}", kind, parent_id, uid, container_id, "cgroupfs")
                self._cgroups[name, container] = cgroup
                self._samples[name, container] = Sample(**dict.fromkeys(_COUNTERS, 0), cpu_burst_us=0, cpuset="0-3")
                self.frame.cgroups.append(cgroup)
            if container != "sandbox":
                self.set(name, container, **_limits(values))
        return pod

    def declare(self, pod):
        """What the API says changes, and the kernel does not."""
        self.frame.pods.append(convert_pod(pod))

    def delete(self, pod):
        self.frame.gone_pod_uids.append(pod["metadata"]["uid"])
        for key in [key for key in self._cgroups if key[0] == pod["metadata"]["name"]]:
            self.remove_cgroup(*key)

    def remove_cgroup(self, name, container):
        self.frame.gone_cgroup_ids.append(self._cgroups.pop((name, container)).id)

    def cgroup_id(self, name, container="app"):
        return self._cgroups[name, container].id

    def set(self, name, container="app", **values):
        """Set fields of a container's Sample or, with None, the pod's."""
        sample = self._samples[name, container] = replace(self._samples[name, container], **values)
        self.frame.samples[self.cgroup_id(name, container)] = sample

    def count(self, name, container="app", **increases):
        sample = self._samples[name, container]
        self.set(name, container, **{field: getattr(sample, field) + more for field, more in increases.items()})

    def tick(self, times=1, step_s=1.0):
        """Returns the last report."""
        for _ in range(times):
            frame = self.next_frame()
            self.report, self.wants = self.engine.step(frame)
            self.frames.append(frame)
            self.changes += self.report.changes
            self.receipts += self.report.receipts
            self.frame = Frame(frame.monotonic_s + step_s, frame.wall_s + step_s)
            if self.answers_fetches:
                fetches = (want for want in self.wants if isinstance(want, FetchPod))
                self.frame.answers += [PodFetched(want.uid, frame.monotonic_s) for want in fetches]
            assert not [each for each in self.report.skipped if each.failed]
        return self.report

    def next_frame(self):
        return self.frame

    def save(self, path):
        """As a recording."""
        with path.open("wb") as file:
            recorder = Recorder(file)
            for frame in self.frames:
                recorder.write(frame)
            recorder.close()
        return path

    def reasons(self):
        return [finding.reason for finding in self.report.findings]


class RestingScenario(Scenario):
    """A full node: every tenth frame is whole, and the others hold only the pods that the engine or the API names."""

    def __init__(self, **options):
        super().__init__(**options)
        self._unread, self._keys = {}, {}

    def next_frame(self):
        frame = self.frame
        self._keys |= {each.id: each.pod_uid for each in frame.cgroups}
        if len(self.frames) % 10 and not frame.pod_feed:
            keys = {key for want in self.wants if isinstance(want, ReadClosely) for key in want.keys}
            keys |= {each.cgroup_uid for each in frame.pods} | {self._keys[each] for each in frame.gone_cgroup_ids}
            frame.only_pods = sorted(keys | {each.uid for each in frame.answers if isinstance(each, PodFetched)})
        self._unread |= frame.samples
        read = [each for each in self._unread if frame.is_whole or self._keys[each] in frame.only_pods]
        frame.samples = {each: self._unread.pop(each) for each in read}
        return frame


def _limits(values):
    shares = max(2, (values.cpu_request_millicores or 0) * 1024 // 1000)
    return {
        "cpu_quota_us": max(1000, values.cpu_limit_millicores * 100) if values.cpu_limit_millicores else UNLIMITED,
        "cpu_period_us": 100_000,
        "cpu_weight": 1 + (shares - 2) * 9999 // 262142,
        "memory_max_bytes": values.memory_limit_bytes // 4096 * 4096 if values.memory_limit_bytes else UNLIMITED,
    }
