"""An arm64 guest without Kubernetes, whose kubelet no registry has. It runs one script from memory, and powers off.

Nothing of arm64 runs on this machine: packages are unpacked, never configured, and the guest compiles the reader.
"""

import shutil
import subprocess
import sys

from . import disk, tree
from .host import CACHE, REPO, digest, run, stale
from .tools import require

HOME = CACHE / "arm64"
_PACKAGES = (
    *("linux-image-cloud-arm64", "base-files", "dash", "coreutils", "util-linux", "mount", "procps", "kmod"),
    *("iproute2", "iptables", "openssl", "grep", "sed", "libc-bin", "nginx"),
    *("python3", "python3-dev", "gcc", "libc6-dev"),
    *("default-jdk-headless", "nodejs", "prometheus"),  # the runtimes that inspection must recognise
)
_FOR_TESTS = ("setuptools", "pytest", "pytest-xdist", "hypothesis", "jsonschema", "gunicorn", "numpy")
_SITE = f"usr/local/lib/python{tree.PYTHON_VERSION}/dist-packages"
_INIT = """#!/bin/sh
export PATH=/usr/local/bin:/usr/bin:/usr/sbin:/usr/lib/jvm/default-java/bin HOME=/root LANG=C.UTF-8
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs dev /dev; mkdir /dev/pts /dev/shm; mount -t devpts devpts /dev/pts
echo +cpu +cpuset +memory +io +pids >/sys/fs/cgroup/cgroup.subtree_control
echo root:x:0:0::/root:/bin/sh >/etc/passwd; echo nobody:x:65534:65534::/:/bin/false >>/etc/passwd
echo root:x:0: >/etc/group; echo nogroup:x:65534: >>/etc/group; echo 127.0.0.1 localhost >/etc/hosts
ip link set lo up; ldconfig
cd /cgwatch
sh -e /script 2>&1 </dev/null | cat
echo o >/proc/sysrq-trigger; sleep 60
"""


def run_script(script, directory):
    """What the script printed, run as root in a copy of the working tree. The console is echoed as it goes."""
    require("qemu-system-aarch64", "cpio", "depmod")
    kernel, system = _system()
    top = directory / "top"
    for name in run("git", "-C", REPO, "ls-files", "-z").stdout.split("\0")[:-1]:
        (top / "cgwatch" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPO / name, top / "cgwatch" / name)
    (top / "script").write_text(script)
    (top / "init").write_text(_INIT)
    (top / "init").chmod(0o755)
    initrd = shutil.copy(system, directory / "initrd")  # the kernel unpacks one archive after another
    _append_archive(top, initrd)
    command = [
        *("qemu-system-aarch64", "-machine", "virt", "-accel", "tcg,thread=multi", "-cpu", "cortex-a72", "-smp", "2"),
        *("-m", "6G", "-nographic", "-no-reboot", "-nic", "none", "-kernel", kernel, "-initrd", initrd),
        *("-append", "quiet console=ttyAMA0 mitigations=off delayacct norandmaps panic=1"),
    ]
    lines = []
    with subprocess.Popen(
        ["timeout", "--foreground", "2h", *command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as guest:
        for line in guest.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    return "".join(lines)


def _system():
    """The kernel, and an archive of Debian with the Python packages that cgwatch and its tests import."""
    root, archive = HOME / "root", HOME / "system.cpio"
    requirements = (*tree.project()["dependencies"], *_FOR_TESTS)
    with stale("arm64", digest(*_PACKAGES, *requirements)) as needed:
        if needed:
            shutil.rmtree(HOME, ignore_errors=True)
            for name in ("bin", "sbin", "lib"):
                (root / "usr" / name).mkdir(parents=True)
                (root / name).symlink_to(f"usr/{name}")
            options = ("--architectures=arm64", "--variant=extract", "--skip=check/empty,check/qemu")
            disk.bootstrap_debian(root, *options, f"--include={','.join(_PACKAGES)}")
            run(
                *(sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:"),
                *(f"--platform=manylinux{libc}_aarch64" for libc in ("2014", "_2_28", "_2_34")),
                *(f"--python-version={tree.PYTHON_VERSION}", f"--target={root / _SITE}", *requirements),
            )
            (root / _SITE / "cgwatch.pth").write_text("/cgwatch/agent\n")
            (root / "usr/bin/cc").symlink_to("gcc")
            (root / "usr/sbin/iptables").symlink_to("iptables-nft")
            (modules,) = (root / "usr/lib/modules").iterdir()
            run("depmod", f"--basedir={root}", modules.name)
            (root / "boot").rename(HOME / "boot")
            _append_archive(root, archive)
            shutil.rmtree(root)
    (kernel,) = (HOME / "boot").glob("vmlinuz-*")
    return kernel, archive


def _append_archive(directory, archive):
    run("sh", "-c", 'find . | cpio --quiet --create --format=newc >>"$0"', archive, cwd=directory)
