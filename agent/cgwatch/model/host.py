"""Facts about the machine as a whole."""

from typing import Literal

from msgspec import Struct


class Host(Struct, frozen=True, omit_defaults=True):
    """What does not change while the machine is up."""

    cgroup_version: Literal[1, 2]
    name: str | None = None
    kernel: str | None = None
    cpu_count: int | None = None
    memory_bytes: int | None = None
    page_size_bytes: int | None = None  # a plain copy does not record it


class HostLoad(Struct, frozen=True, gc=False, omit_defaults=True):
    """Counters since boot, summed over CPUs."""

    busy_s: float
    idle_s: float
    steal_s: float = 0.0

    def shares_since(self, first: "HostLoad") -> tuple[float, float] | None:
        """The busy and the stolen share of all CPU time between the two."""
        busy_s, steal_s = self.busy_s - first.busy_s, self.steal_s - first.steal_s
        total_s = busy_s + steal_s + self.idle_s - first.idle_s
        return (busy_s / total_s, steal_s / total_s) if total_s > 0 else None


class NodeInfo(Struct, frozen=True, omit_defaults=True):
    """From the Node object."""

    uid: str = ""
    kubelet_version: str | None = None
    runtime_version: str | None = None  # such as containerd://1.7.24
    allocatable_millicores: int | None = None
    allocatable_bytes: int | None = None
    labels: dict[str, str] = {}
