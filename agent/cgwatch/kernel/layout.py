"""Where a node's files are, and which cgroup hierarchy holds each controller."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cgwatch.kernel.proc_formats import Mount, parse_mounts
from cgwatch.model.errors import UserError
from cgwatch.model.settings import Settings

V1_CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "pids")


@dataclass(frozen=True)
class Layout:
    root: Path
    proc: Path
    live: bool  # False for a plain copy
    unified: Path | None  # the v2 hierarchy; on a hybrid host it has no controllers, but has pressure files
    v1: dict[str, Path]  # by controller

    @property
    def version(self) -> Literal[1, 2]:
        return 1 if self.v1 else 2

    def hierarchy(self, controller: str) -> Path | None:
        """The top of the tree that holds this controller's files."""
        return self.v1.get(controller) if self.v1 else self.unified

    @property
    def main(self) -> Path:
        """The hierarchy in which cgroups are discovered, and whose inodes name them."""
        return self.hierarchy("cpu") or self.hierarchy("memory") or next(iter(self.v1.values()))

    def directory(self, cgroup_path: str) -> Path:
        """A cgroup's directory in the main hierarchy."""
        return self.main / cgroup_path.lstrip("/")


def find_layout(settings: Settings) -> Layout:
    root = Path(settings.root)
    cgroup_root = Path(settings.cgroup_root or root / "sys/fs/cgroup")
    proc = Path(settings.proc_root or root / "proc")
    for flag, given in (("root", root), ("cgroup-root", settings.cgroup_root), ("proc-root", settings.proc_root)):
        if given and not os.path.isdir(given):
            raise UserError(f"--{flag} {given}: no such directory")
    try:
        candidates = [cgroup_root, *sorted(path for path in cgroup_root.iterdir() if path.is_dir())]
    except OSError as error:
        raise UserError(f"no cgroup mount at {cgroup_root}: {error.strerror}") from error

    mounts = _own_mounts()
    mounted = {path: mount for path in candidates if (mount := _cgroup_mount_of(path, mounts))}
    unified, v1 = _from_mounts(mounted) if mounted else _from_copy(candidates)
    if unified is None and not v1:
        raise UserError(f"no cgroup mount at {cgroup_root}: it holds neither cgroup v2 nor the controllers of v1")
    return Layout(root, proc, live=bool(mounted), unified=unified, v1=v1)


def _own_mounts() -> list[Mount]:
    try:
        return list(parse_mounts(Path("/proc/self/mountinfo").read_bytes()))
    except OSError:
        return []  # not Linux: only a copy can be read here


def _cgroup_mount_of(path: Path, mounts: list[Mount]) -> Mount | None:
    real = path.resolve()
    # Of mounts on one point, the last hides the others.
    holders = (mount for mount in reversed(mounts) if real.is_relative_to(mount.point))
    holder = max(holders, key=lambda mount: len(mount.point.parts), default=None)
    return holder if holder and holder.filesystem in ("cgroup", "cgroup2") else None


def _from_mounts(mounted: dict[Path, Mount]) -> tuple[Path | None, dict[str, Path]]:
    unified = next((path for path, mount in mounted.items() if mount.filesystem == "cgroup2"), None)
    v1: dict[str, Path] = {}
    for path, mount in mounted.items():
        for controller in V1_CONTROLLERS:
            if mount.filesystem == "cgroup" and controller in mount.options:
                v1.setdefault(controller, path)
    return unified, v1


def _from_copy(candidates: list[Path]) -> tuple[Path | None, dict[str, Path]]:
    """A copy has no mounts, but its directories are named after their controllers."""
    unified = next((path for path in candidates if os.path.exists(path / "cgroup.controllers")), None)
    if unified == candidates[0]:
        return unified, {}
    v1: dict[str, Path] = {}
    for path in candidates[1:]:
        for controller in path.name.split(","):
            if controller in V1_CONTROLLERS:
                v1.setdefault(controller, path)
    return unified, v1
