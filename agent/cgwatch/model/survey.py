"""The slow look at a node: its daemons and their configuration, controllers and links.

Nothing here is an age or a fast counter, so that two surveys of a node that did not change are equal.
"""

from typing import Literal

from msgspec import Struct

from cgwatch.model.cgroup import Driver

RuntimeName = Literal["containerd", "crio", "docker"]

CONTROLLERS = ("cpu", "memory", "cpuset", "pids")
"""Those that the kubelet needs."""

LinkState = Literal["up", "down", "no-carrier", "missing"]


class KubeletPolicy(Struct, frozen=True, omit_defaults=True):
    """The kubelet's settings that bear on cgroups.

    A value is None where its configuration is unreadable, as it is by default.
    """

    cfs_quota: bool | None = None
    cfs_period_us: int | None = None
    cpu_manager_policy: str | None = None
    memory_manager_policy: str | None = None


class DriverSetting(Struct, frozen=True):
    """A configured cgroup driver, and the place to change it."""

    driver: Driver
    file: str | None  # None for a flag
    key: str


class Kubelet(Struct, frozen=True, omit_defaults=True):
    pid: int | None = None  # None if only its configuration was found
    settled: bool = False  # it has run long enough to have made its cgroups and started its pods
    setting: DriverSetting | None = None
    cgroups_per_qos: bool | None = None  # without it there is no kubepods


class ContainerRuntime(Struct, frozen=True, omit_defaults=True):
    name: RuntimeName
    pid: int | None = None
    version: str | None = None
    setting: DriverSetting | None = None  # of the default handler
    handlers: dict[str, DriverSetting] = {}  # the others whose driver the configuration tells
    edited: bool = False  # its configuration changed after it started, so may not be in force
    started_newest_container: bool = False  # that container's cgroup shows what this very process does


class Features(Struct, frozen=True, omit_defaults=True):
    burst: bool | None = None
    pressure: bool | None = None
    sched_ext: bool = False  # a BPF scheduler is loaded; it is free to ignore quotas


class Network(Struct, frozen=True, omit_defaults=True):
    """Each required link and route, by its name in the settings."""

    links: dict[str, LinkState] = {}
    routes: dict[str, bool] = {}
    error: str | None = None  # why nothing is known


class Survey(Struct, frozen=True, omit_defaults=True):
    kubelet_policy: KubeletPolicy = KubeletPolicy()
    koordlet_running: bool | None = None
    kubelet: Kubelet | None = None
    runtime: ContainerRuntime | None = None
    features: Features = Features()
    # A cgroup in neither set is newer than this survey, or could not be read.
    populated_ids: frozenset[int] = frozenset()
    empty_ids: frozenset[int] = frozenset()
    root_lacks: tuple[str, ...] | None = None  # of CONTROLLERS
    lacks: dict[int, tuple[str, ...]] = {}  # v2: cgroups without some of the CONTROLLERS that the root has
    sees_kubelet_cgroup: bool = False  # so the hierarchy that we read is the node's, and not a container's part of it
    dying_cgroups: int | None = None  # rounded down to hundreds; without those that died inside running containers
    network: Network | None = None
