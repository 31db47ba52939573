"""What differs between Kubernetes releases, container runtimes and distributions.

Kernels have no table: distributions backport too much, so the survey looks for each feature (`Survey.features`).
"""

import re
from typing import Final, Literal, NamedTuple

from cgwatch.model.survey import RuntimeName

Version = tuple[int, ...]


def parse_version(text: str | None) -> Version | None:
    """The two or three numbers of `v1.33.4-gke.1`, `containerd://2.1.9` or `1.7.24~ds1`."""
    found = re.match(r"(?:[a-z-]+://)?v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?", text or "")
    return tuple(int(part) for part in found.groups() if part is not None) if found else None


# Kubernetes

NEWEST_KUBERNETES: Final = (1, 37)
KubeletTrait = Literal[
    "takes-runtime-driver",  # it asks the runtime for the cgroup driver, in place of its own setting
    "resizes-by-default",
    "resizes-sidecars",
    "keeps-memory-limits",  # it lowers one only with a restart
    "resizes-pod-level-behind-gate",
    "resizes-pod-level",
    "resizes-init-containers",
    "resizes-stopped-containers",  # it writes the pod's cgroup even if the resized container is down
    "resizes-exclusive-cpus-behind-gate",
]
_EVER: Final = (2, 0)
# The ranges of releases that have it: from the first, up to but without the second.
_KUBELET_TRAITS: Final[dict[KubeletTrait, tuple[tuple[Version, Version], ...]]] = {
    "takes-runtime-driver": (((1, 31), _EVER),),
    "resizes-by-default": (((1, 33), _EVER),),
    "resizes-sidecars": (((1, 33), _EVER),),
    "keeps-memory-limits": (((1, 33), (1, 34)),),
    "resizes-pod-level-behind-gate": (((1, 35), _EVER),),
    "resizes-pod-level": (((1, 36), _EVER),),
    "resizes-init-containers": (((1, 36), _EVER),),
    "resizes-stopped-containers": (((1, 35, 9), (1, 36)), ((1, 36, 4), _EVER)),  # kubernetes#140387
    "resizes-exclusive-cpus-behind-gate": (((1, 37), _EVER),),
}


def kubelet_has(version: Version, trait: KubeletTrait) -> bool:
    return any(first <= version < end for first, end in _KUBELET_TRAITS[trait])


def is_newer_kubernetes(version: Version | None) -> bool:
    """Whether it came out after this table was written, so that its rules may be others."""
    return version is not None and version[:2] > NEWEST_KUBERNETES


# Container runtimes


class RuntimeTraits(NamedTuple):
    title: str
    process: str
    scheme: str  # of the version in the Node's status
    cgroup_prefix: str  # of its containers' cgroups
    config_file: str
    driver_key: str  # {} is the handler
    driver_is_switch: bool = False  # the key takes true for systemd, and not a driver's name
    tells_driver_from: Version = (0,)  # to a kubelet that asks
    refuses_slices: bool = False  # with the cgroupfs driver it starts no pod of a systemd kubelet
    resolves_slices: bool = False  # with the cgroupfs driver it makes a plain directory in the pod's slice
    reports_resources: bool = True  # else the pod's status keeps those of the container's start
    hides_plugin_changes: bool = False  # the pod's status lacks what an NRI plugin changed at creation


RUNTIMES: Final[dict[RuntimeName, RuntimeTraits]] = {
    "containerd": RuntimeTraits(
        *("containerd", "containerd", "containerd", "cri-containerd"),
        *("/etc/containerd/config.toml", "the option SystemdCgroup of {}"),
        driver_is_switch=True,
        tells_driver_from=(2, 0),
        hides_plugin_changes=True,
    ),
    "crio": RuntimeTraits(
        *("CRI-O", "crio", "cri-o", "crio"),
        *("/etc/crio/crio.conf", "crio.runtime.cgroup_manager"),
        refuses_slices=True,
    ),
    "docker": RuntimeTraits(
        *("Docker", "dockerd", "docker", "docker"),
        *("/etc/docker/daemon.json", "exec-opts native.cgroupdriver"),
        resolves_slices=True,
        reports_resources=False,
    ),
}


def runtime_traits(name: str | None) -> RuntimeTraits | None:
    """For `Cgroup.runtime`, which may also name a sandbox or nothing."""
    return next((traits for known, traits in RUNTIMES.items() if known == name), None)


def reported_runtime(runtime_version: str | None) -> RuntimeName | None:
    """From the Node's `containerRuntimeVersion`."""
    scheme = (runtime_version or "").partition("://")[0]
    return next((name for name, traits in RUNTIMES.items() if traits.scheme == scheme), None)


class ContainerdLoader(NamedTuple):
    """How containerd reads its configuration, from one release on."""

    first: Version
    newest_syntax: int  # it refuses a higher `version`
    # When the CRI plugin's table of containerd 1 becomes the one of containerd 2. Without that, an import replaces it.
    migrates: Literal["never", "merged-files", "each-file"]
    old_table_wins: bool = False  # where there are both


NEWEST_CONTAINERD: Final = (2, 4)
CONTAINERD_LOADERS: Final = (
    ContainerdLoader((1, 0), 2, "never"),
    ContainerdLoader((2, 0, 0), 3, "merged-files", old_table_wins=True),
    ContainerdLoader((2, 0, 2), 3, "merged-files"),
    ContainerdLoader((2, 3), 4, "each-file"),
)

# The annotation by which a pod gets containerd's handler `untrusted` without a RuntimeClass.
UNTRUSTED_ANNOTATION: Final = "io.kubernetes.cri.untrusted-workload"
CRIO_NO_QUOTA_ANNOTATION: Final = "cpu-quota.crio.io"
CRIO_SHARED_CPUS_ANNOTATION: Final = "cpu-shared.crio.io"  # CRI-O widens the cpuset, and the quota with it
CRIO_PINNED_ANNOTATIONS: Final = (CRIO_SHARED_CPUS_ANNOTATION, "cpu-load-balancing.crio.io")


class Sandbox(NamedTuple):
    """A runtime whose containers live in a guest."""

    class_pattern: str  # what its RuntimeClass is usually called
    cgroup_prefix: str | None
    placement_fix: str | None  # what puts it in its pod's cgroup under the systemd driver


SANDBOXES: Final = (
    Sandbox("kata", "kata", "sandbox_cgroup_only=true in Kata's configuration.toml"),
    Sandbox("gvisor|runsc", None, 'systemd-cgroup="true" under runsc_config in runsc\'s configuration'),
    Sandbox("firecracker", None, None),
)


def sandbox_of(runtime_class: str | None, cgroup_runtime: str | None = None) -> Sandbox | None:
    for sandbox in SANDBOXES:
        named = cgroup_runtime is not None and cgroup_runtime == sandbox.cgroup_prefix
        if named or re.search(sandbox.class_pattern, runtime_class or ""):
            return sandbox
    return None


# Distributions that run the kubelet inside another program, or bring a containerd of their own


class Distribution(NamedTuple):
    title: str
    processes: tuple[str, ...]  # that hold the kubelet
    marks: tuple[str, ...] = ()  # one is in every path of its containerd: socket, configuration and state
    containerd_files: tuple[str, ...] = ()  # generated from a template at each start
    kubelet_drop_ins: tuple[str, ...] = ()
    subcommands: tuple[str, ...] = ()  # that run a node; with others, the same program is a client


K3S: Final = Distribution(
    "K3s or RKE2",
    ("k3s", "k3s-server", "k3s-agent"),
    ("/k3s/", "/rancher/"),
    tuple(f"/var/lib/rancher/{name}/agent/etc/containerd/config.toml" for name in ("k3s", "rke2")),
    tuple(f"/var/lib/rancher/{name}/agent/etc/kubelet.conf.d" for name in ("k3s", "rke2")),
    ("server", "agent"),
)
MICROK8S: Final = Distribution(
    "MicroK8s", ("kubelite",), ("/snap/microk8s/",), ("/var/snap/microk8s/current/args/containerd.toml",)
)
DISTRIBUTIONS: Final = (K3S, MICROK8S, Distribution("MicroShift", ("microshift",), subcommands=("run",)))


def distribution_of(process: str | None = None, path: str = "") -> Distribution | None:
    """By the name of the kubelet's process, or by a path or command line."""
    found = (each for each in DISTRIBUTIONS if process in each.processes or any(mark in path for mark in each.marks))
    return next(found, None)
