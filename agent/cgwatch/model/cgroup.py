"""A cgroup's place in the tree, as its path tells it."""

from typing import Literal

from msgspec import Struct

Driver = Literal["systemd", "cgroupfs"]
CgroupKind = Literal[
    "kubepods",  # the top of the kubelet's tree
    "qos",
    "pod",
    "container",  # a sandbox too: only the pod's status tells them apart
    "inner",  # crun's child of a container, which holds the processes and the exact limits
    "unit",  # anything outside Kubernetes; listed only when there is no source of pods
]


class Cgroup(Struct, frozen=True, gc=False, omit_defaults=True):
    id: int  # the inode, so a path that is made again is a new cgroup
    path: str  # from the hierarchy's root, made printable
    kind: CgroupKind
    parent_id: int | None = None  # None for a stray, and where the parent is not listed
    pod_uid: str | None = None  # with dashes; a static pod's config hash
    container_id: str | None = None
    driver: Driver | None = None  # of whoever named it: the kubelet down to pods, the runtime for containers
    runtime: str | None = None  # containerd, crio, docker or kata, where the name says so
    stray: bool = False  # a `slice:prefix:id` directory outside its pod's cgroup, which a driver mismatch leaves
