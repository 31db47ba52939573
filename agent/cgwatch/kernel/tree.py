"""Finds pods and containers in a tree of directory names. No I/O: the caller lists directories."""

import re
from collections.abc import Mapping
from typing import Protocol

from cgwatch.model.cgroup import Cgroup, CgroupKind, Driver
from cgwatch.model.errors import UserError
from cgwatch.model.text import printable
from cgwatch.rules.platforms import RUNTIMES, SANDBOXES

MAX_CGROUPS = 50_000
MAX_DEPTH = 16

# Under systemd each name repeats its ancestors', custom root included.
_KUBEPODS = re.compile(r"(?:.*-)?kubepods(?:\.slice)*")
_QOS = re.compile(r"(?:.*[-_])?(?:burstable|besteffort)(?:\.slice)*")
_POD = re.compile(r"(?:.*?kubepods.*?[-_])?pod([0-9A-Za-z_-]+)(?:\.slice)*")
_PREFIXES = "|".join(
    filter(
        None,
        ("libpod", *(each.cgroup_prefix for each in RUNTIMES.values()), *(each.cgroup_prefix for each in SANDBOXES)),
    )
)
_CONTAINER = re.compile(rf"(?:({_PREFIXES})[-_])?([0-9a-f]{{12,64}})(\.scope)?")
_STRAY = re.compile(r"(.+\.slice):([a-z-]+):([0-9a-f]{12,64})")
# Below these, somebody other than the node's administrator may choose the names.
_DELEGATED = re.compile(r"user\.slice|machine\.slice|lxc.*|.*\.scope|.*[0-9a-f]{32}.*", re.DOTALL)
_RUNTIMES: dict[str, str] = {traits.cgroup_prefix: name for name, traits in RUNTIMES.items()}


class Lister(Protocol):
    def children(self, path: str, inode: int) -> Mapping[str, int]:
        """The inode of each directory in this one."""

    def inner(self, path: str, inode: int) -> int | None:
        """The inode of the child that crun makes in a container, if it is there."""


def find_cgroups(lister: Lister, root_inode: int, with_units: bool) -> dict[str, Cgroup]:
    """By real path, parents first. Raises UserError past MAX_CGROUPS."""
    walk = _Walk(lister, with_units)
    walk.outside("", root_inode, None, trusted=True, depth=0)
    # A kubelet inside a container (kind, seen from its host) counts only where the machine has none of its own.
    # Otherwise a workload could make up pods, or a mismatch, in its own cgroup.
    nested = not walk.has_kubepods
    if nested or with_units:
        for path, inode, depth in walk.delegated:
            walk.outside(path, inode, inode if with_units else None, trusted=nested, depth=depth, below_delegated=True)
    return walk.found


class _Walk:
    def __init__(self, lister: Lister, with_units: bool) -> None:
        self._lister = lister
        self._with_units = with_units
        self._visited = 0
        self.found: dict[str, Cgroup] = {}
        self.delegated: list[tuple[str, int, int]] = []
        self.has_kubepods = False

    def outside(
        self, path: str, inode: int, parent_id: int | None, trusted: bool, depth: int, below_delegated: bool = False
    ) -> None:
        if depth >= MAX_DEPTH:
            return
        for name, child_inode in self._children(path, inode).items():
            child = f"{path}/{name}"
            if trusted and _KUBEPODS.fullmatch(name):
                self.has_kubepods = True
                self._kubepods(child, child_inode, "kubepods", parent_id, depth + 1)
                continue
            if trusted and self._stray(child, name, child_inode):
                continue
            if self._with_units:
                self.found[child] = Cgroup(child_inode, printable(child), "unit", parent_id)
            if not below_delegated and _DELEGATED.fullmatch(name):
                self.delegated.append((child, child_inode, depth + 1))
            else:
                unit_id = child_inode if self._with_units else None
                self.outside(child, child_inode, unit_id, trusted, depth + 1, below_delegated)

    def _kubepods(self, path: str, inode: int, kind: CgroupKind, parent_id: int | None, depth: int) -> None:
        self.found[path] = Cgroup(inode, printable(path), kind, parent_id, driver=_kubelet_driver(path))
        for name, child_inode in self._children(path, inode).items():
            child = f"{path}/{name}"
            if kind == "kubepods" and _QOS.fullmatch(name):
                self._kubepods(child, child_inode, "qos", inode, depth + 1)
            elif kind == "kubepods" and name == "kubepods" and depth < MAX_DEPTH:  # Docker Desktop
                self._kubepods(child, child_inode, "kubepods", inode, depth + 1)
            elif uid := _pod_uid(name):
                self._pod(child, Cgroup(child_inode, printable(child), "pod", inode, uid, driver=_kubelet_driver(name)))

    def _pod(self, path: str, pod: Cgroup) -> None:
        self.found[path] = pod
        for name, inode in self._children(path, pod.id).items():
            if match := _CONTAINER.fullmatch(name):
                prefix, container_id, scope = match.groups()
                driver = _runtime_driver(prefix, bool(scope), pod.driver)
                runtime = _RUNTIMES.get(prefix, prefix)
                child = f"{path}/{name}"
                self._container(
                    child,
                    Cgroup(inode, printable(child), "container", pod.id, pod.pod_uid, container_id, driver, runtime),
                )

    def _stray(self, path: str, name: str, inode: int) -> bool:
        match = _STRAY.fullmatch(name)
        if not (match and (uid := _pod_uid(match[1]))):
            return False
        runtime = _RUNTIMES.get(match[2], match[2])
        self._container(
            path, Cgroup(inode, printable(path), "container", None, uid, match[3], "cgroupfs", runtime, True)
        )
        return True

    def _container(self, path: str, container: Cgroup) -> None:
        """Never listed: what is below a container is its own business, and may be thousands of directories."""
        self.found[path] = container
        if (inode := self._lister.inner(path, container.id)) is not None:
            self.found[f"{path}/container"] = Cgroup(
                inode, f"{container.path}/container", "inner", container.id, container.pod_uid, container.container_id
            )

    def _children(self, path: str, inode: int) -> Mapping[str, int]:
        children = self._lister.children(path, inode)
        self._visited += len(children)
        if self._visited > MAX_CGROUPS:
            raise UserError(f"more than {MAX_CGROUPS:,} cgroups; the count ran out in {printable(path) or '/'}")
        return children


def _pod_uid(name: str) -> str | None:
    match = _POD.fullmatch(name)
    return match[1].replace("_", "-") if match else None


def _kubelet_driver(name: str) -> Driver:
    return "systemd" if name.endswith(".slice") else "cgroupfs"


def _runtime_driver(prefix: str | None, is_scope: bool, kubelet_driver: Driver | None) -> Driver | None:
    if is_scope:
        return "systemd"
    if prefix is None:
        return "cgroupfs"
    # CRI-O leaves `crio-<id>` for a sandbox under either driver, and Kata has names of its own: they prove nothing.
    return "cgroupfs" if prefix == "crio" and kubelet_driver == "cgroupfs" else None
