"""The slow look at a node."""

import os
import time
from collections.abc import Sequence

from cgwatch.kernel.files import read_text
from cgwatch.kernel.host import read_uptime_s
from cgwatch.kernel.layout import Layout
from cgwatch.kernel.survey import features
from cgwatch.kernel.survey.config_files import Cached
from cgwatch.kernel.survey.daemons import KUBELET_NAMES, Daemon, Daemons
from cgwatch.kernel.survey.dying import DyingCounter
from cgwatch.kernel.survey.kubelet import KubeletConfig, read_kubelet_config
from cgwatch.kernel.survey.network import NetworkReader
from cgwatch.kernel.survey.runtime import (
    ChosenRuntime,
    RuntimeConfig,
    choose_runtime,
    read_runtime_config,
    read_version,
)
from cgwatch.kernel.survey.tree import TreeReader, root_lacks
from cgwatch.model.cgroup import Cgroup
from cgwatch.model.settings import Settings
from cgwatch.model.survey import CONTROLLERS, ContainerRuntime, Features, Kubelet, KubeletPolicy, Survey
from cgwatch.topics.node.settings import NodeSettings

SURVEY_INTERVAL_S = 10.0
_SETTLED_AFTER_S = 120.0


class Surveyor:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._daemons = Daemons(layout)
        self._kubelet_config: Cached[KubeletConfig | None] = Cached(layout)
        self._runtime_config: Cached[RuntimeConfig] = Cached(layout)
        self._runtime_version: tuple[Daemon | None, str | None] = (None, None)
        self._newest_start: tuple[int, float] | None = None  # by cgroup id
        self._tree = TreeReader(layout)
        self._dying = DyingCounter(layout)
        self._network = NetworkReader(layout)
        self._pressure = features.has_pressure(layout)
        self._burst: bool | None = None

    def survey(self, cgroups: Sequence[Cgroup], settings: Settings) -> Survey:
        """Called for the first frame, then every SURVEY_INTERVAL_S on a worker thread."""
        layout = self._layout
        daemons = self._daemons.refresh()
        uptime_s = read_uptime_s(layout.proc)
        kubelet = next((daemon for daemon in daemons if daemon.name in KUBELET_NAMES), None)
        config = self._kubelet_config.get(kubelet, lambda files: read_kubelet_config(files, kubelet))
        lacking = root_lacks(layout)
        tree = self._tree.read(cgroups, [name for name in CONTROLLERS if name not in (lacking or ())])
        containers = [each for each in cgroups if each.kind == "container" and each.id in tree.populated_ids]
        choice = choose_runtime(daemons, kubelet, config.runtime_endpoint if config else None)
        if self._burst is None:
            self._burst = features.has_burst(layout)
        koordlet = any(daemon.name == "koordlet" for daemon in daemons)
        return Survey(
            kubelet_policy=config.policy if config else KubeletPolicy(),
            koordlet_running=koordlet if koordlet or kubelet or self._daemons.sees_kernel_threads() else None,
            kubelet=_describe_kubelet(kubelet, config, uptime_s) if config else None,
            runtime=self._describe_runtime(choice, containers, uptime_s),
            features=Features(self._burst, self._pressure, features.has_sched_ext(layout)),
            populated_ids=tree.populated_ids,
            empty_ids=tree.empty_ids,
            root_lacks=lacking,
            lacks=tree.lacks,
            sees_kubelet_cgroup=kubelet is not None and self._sees_cgroup_of(kubelet),
            dying_cgroups=self._dying.count(cgroups),
            network=self._network.read(NodeSettings.of(settings), kubelet.pid if kubelet else None),
        )

    def _describe_runtime(
        self, choice: ChosenRuntime, containers: Sequence[Cgroup], uptime_s: float | None
    ) -> ContainerRuntime | None:
        daemon = choice.daemon
        if self._runtime_version[0] != daemon:
            self._runtime_version = (daemon, read_version(self._layout, daemon) if daemon else None)
        version = self._runtime_version[1]
        config = self._runtime_config.get(choice, lambda f: read_runtime_config(f, self._layout, choice, version))
        setting, others = config.handlers
        if daemon is None:
            return ContainerRuntime(choice.name, setting=setting, handlers=others) if setting else None
        edited = started_newest = False
        # A copy's files have the times and inodes of the copying.
        if self._layout.live and uptime_s is not None:
            edited = config.modified_wall_s > time.time() - uptime_s + daemon.started_s + 1
            started_s = self._started_s(max(containers, key=lambda each: each.id)) if containers else None
            started_newest = started_s is not None and started_s > daemon.started_s
        return ContainerRuntime(choice.name, daemon.pid, version, setting, others, edited, started_newest)

    def _started_s(self, container: Cgroup) -> float | None:
        """When its oldest process started."""
        if self._newest_start is None or self._newest_start[0] != container.id:
            starts = (self._daemons.started_s(pid) for pid in self._tree.some_pids(container))
            oldest_s = min((each for each in starts if each is not None), default=None)
            self._newest_start = None if oldest_s is None else (container.id, oldest_s)
        return self._newest_start[1] if self._newest_start else None

    def _sees_cgroup_of(self, kubelet: Daemon) -> bool:
        """Its path is relative to our cgroup namespace: it leads to the kubelet only if both are the node's."""
        for line in (read_text(f"{self._layout.proc}/{kubelet.pid}/cgroup") or "").splitlines():
            _, controllers, path = [*line.split(":", 2), "", ""][:3]
            if (self._layout.version == 2 and not controllers) or "cpu" in controllers.split(","):
                below = os.path.normpath(f"/{path.lstrip('/')}")  # drops the steps up and out of our namespace
                pids = read_text(f"{self._layout.main}{below}/cgroup.procs", 1 << 16) or ""
                return str(kubelet.pid) in pids.split()
        return False


def _describe_kubelet(daemon: Daemon | None, config: KubeletConfig, uptime_s: float | None) -> Kubelet:
    settled = daemon is not None and uptime_s is not None and uptime_s - daemon.started_s >= _SETTLED_AFTER_S
    return Kubelet(daemon.pid if daemon else None, settled, config.setting, config.cgroups_per_qos)
