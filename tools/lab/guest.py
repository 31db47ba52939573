"""What the chosen machine boots: the default disk, with the machine's own parts laid over it."""

import shutil
from pathlib import Path
from typing import NamedTuple

from . import debian, disk
from .host import CACHE, digest, locked, run, stale
from .matrix import MACHINE, Machine
from .tools import tool


class Boot(NamedTuple):
    disk: Path
    kernel: Path
    initrd: Path


def build():
    disk.build()
    if Machine(MACHINE.name, cpus=MACHINE.cpus) == MACHINE:
        return _boot(disk.DISK, disk.ROOT / "boot")
    directory = CACHE / f"guest{MACHINE.suffix}"
    with stale(directory.name, digest(MACHINE, CACHE / "disk.stamp")) as needed:
        if needed:
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            _make(directory)
    return _boot(directory / "disk.img", directory / "boot")


def _boot(image, directory):
    (kernel,) = directory.glob("vmlinuz-*")
    (initrd,) = directory.glob("initrd.img-*")
    return Boot(image, kernel, initrd)


def _make(directory):
    root = directory / "root"
    with locked("root"), locked("disk"), locked("staged"):
        run("cp", "--archive", "--reflink=auto", disk.ROOT, root)
    shutil.copy(tool("kubelet", MACHINE), root / "usr/local/bin/kubelet")
    if MACHINE.containerd_suite:
        _lay_over(root, MACHINE.containerd_suite, "containerd")
    if MACHINE.crun_suite:  # conda-forge's crun is built without the systemd driver
        _lay_over(root, MACHINE.crun_suite, "crun", "libblake3-0", "libjson-c5")
    if MACHINE.kernel_suite:
        _replace_kernel(root, debian.unpacked(MACHINE.kernel_suite, "linux-image-cloud-amd64"))
    run("mke2fs", "-q", "-t", "ext4", "-d", root, directory / "disk.img", "12G")
    (root / "boot").rename(directory / "boot")
    shutil.rmtree(root)


def _lay_over(root, suite, *packages):
    for package in packages:
        run("cp", "--archive", "--remove-destination", debian.unpacked(suite, package) / "usr", root)


def _replace_kernel(root, package):
    for old in ("boot", "usr/lib/modules"):
        shutil.rmtree(root / old)
    (modules,) = package.glob("**/lib/modules/*-amd64")
    release = modules.name
    shutil.copytree(modules, root / "usr/lib/modules" / release, symlinks=True)
    if (package / "boot").exists():
        shutil.copytree(package / "boot", root / "boot")
    else:  # newer packages keep these beside the modules
        (root / "boot").mkdir()
        for name in ("vmlinuz", "config"):
            shutil.copy(modules / name, root / f"boot/{name}-{release}")
    run("chroot", root, "depmod", release)
    run("chroot", root, "mkinitramfs", "-o", f"/boot/initrd.img-{release}", release)
