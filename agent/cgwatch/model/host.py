"""Facts about the machine as a whole."""

import re
from typing import Literal

from msgspec import Struct

from cgwatch.model.sample import Sample

_DAEMON_UNIT = re.compile(
    r".*/(kubelet|containerd|crio|docker|cri-docker|k3s(-agent)?|rke2-(agent|server)|k0s(worker|controller)"
    r"|snap\.microk8s\.daemon-(kubelite|containerd))(\.service)?|/podruntime/runtime"
)


class Host(Struct, frozen=True, omit_defaults=True):
    """The facts about the machine that do not change while it is up."""

    cgroup_version: Literal[1, 2]
    name: str | None = None
    kernel: str | None = None
    cpu_count: int | None = None
    memory_bytes: int | None = None
    page_size_bytes: int | None = None  # a plain copy does not record it


class Disk(Struct, frozen=True, gc=False, array_like=True):
    """One line of /proc/diskstats: counters since boot."""

    name: str
    moved_bytes: int
    operations: int
    waited_s: float  # summed over operations
    busy_s: float  # with at least one operation under way


class NodeUsage(Struct, frozen=True, omit_defaults=True):
    """One reading of what the node uses, in and outside its pods."""

    at_s: float
    disks: dict[str, Disk] = {}  # by MAJOR:MINOR
    available_bytes: int | None = None
    task_count: int | None = None
    task_limit: int | None = None  # the lower of kernel.pid_max and kernel.threads-max
    # By path. Whole for the daemons and their slices; for other units CPU, memory and disk use, while the node is busy.
    units: dict[str, Sample] = {}


def is_daemon_unit(path: str) -> bool:
    """Whether this cgroup holds a kubelet or a container runtime, going by the names that distributions use."""
    return _DAEMON_UNIT.fullmatch(path) is not None


class HostLoad(Struct, frozen=True, gc=False, omit_defaults=True):
    """The machine's CPU time since boot, summed over its CPUs."""

    busy_s: float
    idle_s: float
    steal_s: float = 0.0
    usage: NodeUsage | None = None  # the latest reading: it is made less often

    def shares_since(self, first: "HostLoad") -> tuple[float, float] | None:
        """Return the shares of all CPU time that were busy and that were stolen, from `first` to this reading."""
        busy_s, steal_s = self.busy_s - first.busy_s, self.steal_s - first.steal_s
        total_s = busy_s + steal_s + self.idle_s - first.idle_s
        return (busy_s / total_s, steal_s / total_s) if total_s > 0 else None


class NodeInfo(Struct, frozen=True, omit_defaults=True):
    """What the Node object in the API server says about this node."""

    uid: str = ""
    kubelet_version: str | None = None
    runtime_version: str | None = None  # such as containerd://1.7.24
    allocatable_millicores: int | None = None
    allocatable_bytes: int | None = None
    labels: dict[str, str] = {}
