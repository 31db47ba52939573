"""A node whose cgroup tree, daemons and surveys a test scripts, for the node checks."""

import itertools

from msgspec.structs import replace

from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.cgroup import Cgroup
from cgwatch.model.frame import PodFeed
from cgwatch.model.sample import UNLIMITED, Sample
from cgwatch.model.survey import ContainerRuntime, DriverSetting, Kubelet, Survey
from cgwatch.topics.node import CHECKS
from tools.support import pods
from tools.support.scenario import Scenario

MEMORY_LIMIT = 64 << 20


def configured(driver, file="/etc/containerd/config.toml", key="SystemdCgroup"):
    return DriverSetting(driver, file, key)


class ScriptedNode(Scenario):
    """As with the default privilege, no configuration is known until `daemons` says otherwise."""

    def __init__(self, driver="systemd", api=True, settings=None):
        super().__init__(CHECKS, settings)
        self.api = api
        self.frame.pod_feed = PodFeed("live" if api else "none")
        self.survey = Survey(
            kubelet=Kubelet(pid=10, settled=True),
            runtime=ContainerRuntime("containerd", pid=11),
            root_lacks=(),
            sees_kubelet_cgroup=True,
        )
        self.populated = {}
        self._tree = {}
        self._numbers = itertools.count(1)
        self.top = self.kubepods(driver) if driver else None

    def daemons(self, kubelet=None, **runtime):
        self.set_survey(
            kubelet=replace(self.survey.kubelet, **kubelet or {}), runtime=replace(self.survey.runtime, **runtime)
        )

    def set_survey(self, **fields):
        self.survey = replace(self.survey, **fields)

    def kubepods(self, driver, below=""):
        return self._make(f"{below}/kubepods{'.slice' * (driver == 'systemd')}", "kubepods", None, driver=driver)

    def pod_cgroup(self, name, top=None, known=True, runtime_class=None):
        pod = pods.pod(name, pods.container(cpu=(100, 200), memory=(None, MEMORY_LIMIT)))
        if runtime_class:
            pod["spec"]["runtimeClassName"] = runtime_class
        if known and self.api:
            self.frame.pods.append(convert_pod(pod))
        top, uid = top or self.top, pod["metadata"]["uid"]
        return self._make(f"{top.path}/pod{uid}", "pod", top, pod_uid=uid, driver=top.driver)

    def start(self, name, shape="proper", populated=True, **options):
        """A pod and its container, which is `proper`, a `stray` or `bare` in a slice, as Docker leaves it."""
        pod = self.pod_cgroup(name, **options)
        container_id = pods.container_id(pod.pod_uid, "app")
        named = {"pod_uid": pod.pod_uid, "container_id": container_id}
        if shape == "stray":
            path = f"/system.slice/{name}.slice:cri-containerd:{container_id}"
            cgroup = self._make(path, "container", None, driver="cgroupfs", runtime="containerd", stray=True, **named)
        elif shape == "bare" or pod.driver == "cgroupfs":
            cgroup = self._make(f"{pod.path}/{container_id}", "container", pod, driver="cgroupfs", **named)
        else:
            path = f"{pod.path}/cri-containerd-{container_id}.scope"
            cgroup = self._make(path, "container", pod, driver="systemd", runtime="containerd", **named)
        self.populated[cgroup.id] = populated
        self.sample(cgroup)
        return cgroup

    def sample(self, cgroup, **values):
        limits = {"cpu_quota_us": 20_000, "cpu_period_us": 100_000, "memory_max_bytes": MEMORY_LIMIT}
        self.frame.samples[cgroup.id] = Sample(**limits | values)

    def unlimit(self, cgroup, *fields):
        self.sample(cgroup, **dict.fromkeys(fields, UNLIMITED))

    def stop(self, cgroup):
        del self._tree[cgroup.id], self.populated[cgroup.id]
        self.frame.gone_cgroup_ids.append(cgroup.id)

    def run(self, seconds=30, step_s=1):
        """With a survey every ten seconds. Returns the reason, cause and severity of each finding."""
        for _ in range(seconds // step_s):
            if len(self.frames) * step_s % 10 == 0:
                full = {level for each, state in self.populated.items() if state for level in self._lineage(each)}
                ids = {"populated_ids": frozenset(full), "empty_ids": frozenset(self._tree.keys() - full)}
                self.frame.survey = replace(self.survey, **ids)
            self.tick(step_s=step_s)
        return [(each.reason, each.cause or each.resource, each.severity) for each in self.report.findings]

    def undecided(self):
        return {reason for each in self.report.skipped for reason in each.reasons}

    def _lineage(self, cgroup_id):
        while cgroup_id is not None:
            yield cgroup_id
            cgroup_id = self._tree[cgroup_id].parent_id

    def _make(self, path, kind, parent, **fields):
        cgroup = Cgroup(next(self._numbers), path, kind, parent and parent.id, **fields)
        self._tree[cgroup.id] = cgroup
        self.frame.cgroups.append(cgroup)
        return cgroup
