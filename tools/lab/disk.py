"""The guest's disk: Debian 13 with systemd, containerd, the kubelet, Python and a JVM."""

import os
import shutil
from pathlib import Path

from .host import CACHE, digest, run, stale
from .tools import CONDA_PACKAGES, require, tool

SUITE = "trixie"
ROOT = CACHE / "root"
DISK = CACHE / "disk.img"
SSH_KEY = CACHE / "ssh-key"
FILES = Path(__file__).with_name("guest-files")
PACKAGES = (
    *("linux-image-cloud-amd64", "systemd-sysv", "dbus", "udev", "kmod", "openssh-server"),
    *("containerd", "runc", "crun", "containernetworking-plugins", "iproute2", "iptables"),
    *("busybox-static", "python3", "openjdk-21-jre-headless", "e2fsprogs", "procps", "curl"),
)
JVM = "/usr/lib/jvm/java-21-openjdk-amd64"


def bootstrap_debian(target, *options):
    """Install Debian into a directory or tar file, from this machine's mirror."""
    require("mmdebstrap")
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").stdout
    mirror = os.environ.get("LAB_MIRROR") or mirrors.split()[0]
    run(
        *("mmdebstrap", "--quiet", "--dpkgopt=force-unsafe-io"),
        *(f"--dpkgopt=path-exclude=/usr/share/{part}/*" for part in ("doc", "locale", "info")),
        # A caching mirror may serve an index past its date.
        *(f'--aptopt=Acquire::Check-{check} "false"' for check in ("Valid-Until", "Date")),
        *options,
        *(SUITE, target, f"deb {mirror} {SUITE} main"),
        timeout=3600,
    )


def build():
    with stale("root", digest(SUITE, *PACKAGES)) as needed:
        if needed:
            shutil.rmtree(ROOT, ignore_errors=True)
            bootstrap_debian(ROOT, "--variant=apt", f"--include={','.join(PACKAGES)}")
    files = sorted(path for path in FILES.rglob("*") if path.is_file())
    with stale("disk", digest(SUITE, *PACKAGES, *CONDA_PACKAGES, *files)) as needed:
        if needed:
            _configure()
            DISK.unlink(missing_ok=True)
            run("mke2fs", "-q", "-t", "ext4", "-d", ROOT, DISK, "12G")


def _configure():
    shutil.copytree(FILES, ROOT, dirs_exist_ok=True)
    shutil.copy(tool("kubelet"), ROOT / "usr/local/bin/kubelet")
    shutil.copy(tool("runc"), ROOT / "usr/local/bin/runc-new")
    if not SSH_KEY.exists():
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", SSH_KEY)
    for directory in ("root/.ssh", "var/lib/kubelet", "etc/kubernetes/manifests", "opt/cgwatch"):
        (ROOT / directory).mkdir(parents=True, exist_ok=True)
    shutil.copy(SSH_KEY.with_suffix(".pub"), ROOT / "root/.ssh/authorized_keys")
    (ROOT / "etc/resolv.conf").write_text("")
    run("chroot", ROOT, "systemctl", "enable", "systemd-networkd", "api-address")
    run("chroot", ROOT, "systemctl", "disable", "containerd")
    idle = ("apt-daily", "apt-daily-upgrade", "dpkg-db-backup", "e2scrub_all", "fstrim")
    run("chroot", ROOT, "systemctl", "mask", *(f"{name}.timer" for name in idle))
    _make_jvm_portable()


def _make_jvm_portable():
    """Pods see the guest's /usr only, and Debian's JVM has links into /etc."""
    script = f"""
        find {JVM} -lname '/etc/*' -xtype f | while read -r link; do
            cp --remove-destination "$(readlink -f "$link")" "$link"
        done
        ln -sf {JVM}/bin/java /usr/bin/java
        LD_LIBRARY_PATH={JVM}/lib {JVM}/bin/java \\
            -m jdk.compiler/com.sun.tools.javac.Main /usr/local/share/lab/Idle.java
    """
    run("chroot", ROOT, "sh", "-ec", script)
