"""The lab: a control plane on this machine and one node in QEMU, in a network namespace.

The namespace's only link leads to the guest. The lab's state is all in files, so any number of
processes can use one that is up.
"""

import os
import shutil
import signal
from contextlib import contextmanager, suppress
from functools import cached_property

import pytest

from . import disk, guest, oci, pods, tree
from .cluster import Cluster
from .control_plane import GATE_FLAGS, ControlPlane
from .daemon import Daemon
from .host import CACHE, locked, run, wait_for
from .kube import condition
from .matrix import MACHINE
from .node import Node
from .node_setup import NodeSetup
from .tools import require, tool

NETNS = f"cgwatch-lab{MACHINE.suffix}"
NODE_NAME = "lab-node"
HOST_ADDRESS = "10.0.2.2"
NODE_ADDRESS = "10.0.2.15"
POD_NETWORK = "10.244.0.0/24"
STATE = CACHE / f"run{MACHINE.suffix}"
KUBELET_USER = f"system:node:{NODE_NAME}"


class Lab(Cluster):
    def __init__(self):
        super().__init__(STATE / "admin.kubeconfig", STATE, NETNS)

    @cached_property
    def node(self):
        options = {
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": "/dev/null",
            "LogLevel": "ERROR",
            "ConnectTimeout": "60",
            "ControlMaster": "auto",
            "ControlPath": STATE / "ssh",
            "ControlPersist": "yes",
        }
        ssh = [
            "ssh",
            "-F/dev/null",
            f"-i{disk.SSH_KEY}",
            *(f"-o{k}={v}" for k, v in options.items()),
        ]
        return Node(self, NODE_NAME, [*ssh, f"root@{NODE_ADDRESS}"])

    def up(self):
        """Start the lab unless it is up already, and say whether this call started it."""
        if os.geteuid():
            pytest.skip("the lab needs root")
        require("ip", "ssh", "openssl", "mke2fs", "qemu-img", "qemu-system-x86_64")
        with locked(f"lab{MACHINE.suffix}"):
            if (STATE / "ready").exists() and _processes():
                return False
            self.down()
            boot = guest.build()
            try:
                self._start(boot)
            except BaseException:
                self.down()
                raise
            (STATE / "ready").touch()
            return True

    @contextmanager
    def running(self):
        """A lab that was up already stays up."""
        started = self.up()
        try:
            yield self
        finally:
            if started:
                self.down()

    def down(self):
        for pid in _processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        run("ip", "netns", "delete", NETNS, check=False)
        (STATE / "ready").unlink(missing_ok=True)

    def _start(self, boot):
        shutil.rmtree(STATE, ignore_errors=True)
        if not any(CACHE.glob("run*/ready")):  # another machine's tests may be using them
            tree.forget_sources()
        STATE.mkdir(mode=0o700)
        _make_network()
        _start_guest(boot)
        plane = _start_control_plane()
        wait_for(lambda: self.node.run("true"), f"the guest: see {STATE}/guest.log", timeout_s=900)
        self.node.write("/etc/kubernetes/kubelet.conf", plane.kubeconfig_text(KUBELET_USER))
        self.node.write("/etc/kubernetes/admin.conf", plane.kubeconfig_text("admin"))
        self.configure(NodeSetup())

    def configure(self, setup, *, reboot=False):
        """Restart the kubelet and containerd with this setup, and wait until the node is ready."""
        self.node.sh("systemctl stop kubelet containerd")
        self.node.write("/etc/containerd/config.toml", setup.containerd_toml())
        self.node.write("/var/lib/kubelet/config.yaml", setup.kubelet_yaml())
        # The kubelet refuses to start on the state of another CPU policy.
        self.node.sh("rm -f /var/lib/kubelet/cpu_manager_state")
        if reboot:
            self._reboot()
        if MACHINE.cgroup_version == 1:
            # runc freezes a container for each resize. The kernel patches its own code for the first frozen cgroup
            # and again after the last, which hangs QEMU 7.2 once in some hundred times. So one stays frozen.
            self.node.sh("cd /sys/fs/cgroup/freezer && mkdir -p lab && echo FROZEN >lab/freezer.state")
        self.node.sh("systemctl start containerd")
        oci.load(self.node, pods.BUSYBOX, pods.busybox_image)
        # Only a Ready that the new kubelet wrote counts.
        before = self._heartbeat()
        self.node.sh("systemctl start kubelet")
        wait_for(lambda: self._heartbeat() not in (None, before), "the node", timeout_s=900)

    @contextmanager
    def reconfigured(self, *, reboot=False, **changes):
        """Change NodeSetup's fields for a while. Running containers stay, unless it reboots.

        A new kubelet driver always means a reboot: the old driver's cgroups would stay behind.
        """
        setup = NodeSetup(**changes)
        reboot = reboot or setup.kubelet_driver != NodeSetup().kubelet_driver
        try:
            self.configure(setup, reboot=reboot)
            yield
        finally:
            self.configure(NodeSetup(), reboot=reboot)

    def _heartbeat(self):
        for node in self.get("nodes", f"--field-selector=metadata.name={NODE_NAME}"):
            if condition(node, "Ready") == "True":
                ready = (c for c in node["status"]["conditions"] if c["type"] == "Ready")
                return next(ready)["lastHeartbeatTime"]
        return None

    def _reboot(self):
        boot_id = "/proc/sys/kernel/random/boot_id"
        before = self.node.read(boot_id)
        # An orderly shutdown would wait 90 s for each container's first process, which ignores SIGTERM.
        self.node.sh("sync; (sleep 1; systemctl reboot --force --force) >/dev/null 2>&1 </dev/null &")

        def rebooted():
            # The shared connection would wait for ever on a peer that has gone.
            self.run(*self.node.shell[:-1], "-Oexit", self.node.shell[-1], check=False)
            return self.node.sh(f"cat {boot_id}", timeout=90).strip() != before

        wait_for(rebooted, "the guest to reboot", timeout_s=900, pause_s=5)


def _processes():
    return [int(pid) for pid in run("ip", "netns", "pids", NETNS, check=False).stdout.split()]


def _make_network():
    run("ip", "netns", "add", NETNS)
    for step in (
        "link set lo up",
        "tuntap add dev guest mode tap",
        f"address add {HOST_ADDRESS}/24 dev guest",
        "link set guest up",
        f"route add {POD_NETWORK} via {NODE_ADDRESS}",
    ):
        run("ip", "-netns", NETNS, *step.split())


def _start_guest(boot):
    overlay = STATE / "disk.qcow2"
    run("qemu-img", "create", "-f", "qcow2", "-b", boot.disk, "-F", "raw", overlay)
    options = "root=/dev/vda rw quiet console=ttyS0 mitigations=off delayacct norandmaps panic=1"
    if MACHINE.cgroup_version == 1:
        options += " systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"
    command = [
        "qemu-system-x86_64",
        # Emulation needs nothing of this machine. A CPU without AVX is the quickest to emulate.
        *("-accel", "tcg,thread=multi", "-cpu", "Nehalem", "-smp", MACHINE.cpus, "-m", "4G", "-nographic"),
        *("-kernel", boot.kernel, "-initrd", boot.initrd),
        # QEMU translates code once for each address, so random addresses would cost every new process dearly.
        # Under QEMU 7.2 a rare boot panics while the kernel patches its own code; panic=1 makes it boot again.
        *("-append", options),
        *("-drive", f"file={overlay},if=virtio,cache=unsafe", "-device", "virtio-rng-pci"),
        *("-nic", "tap,ifname=guest,script=no,downscript=no,model=virtio-net-pci"),
    ]
    Daemon(command, STATE / "guest.log", NETNS)


def _start_control_plane():
    plane = ControlPlane(
        STATE,
        netns=NETNS,
        address=HOST_ADDRESS,
        port=6443,
        flags=["--kubelet-preferred-address-types=InternalIP"],
        users=[(KUBELET_USER, "system:nodes")],
    )
    common = (f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--secure-port=0", *GATE_FLAGS)
    controllers = (
        f"--root-ca-file={plane.certificate}",
        f"--service-account-private-key-file={plane.signing_key}",
        # A guest that is starved or rebooting must not be taken for a dead node.
        "--node-monitor-grace-period=15m",
    )
    Daemon([tool("kube-scheduler"), *common], STATE / "scheduler.log", NETNS)
    Daemon([tool("kube-controller-manager"), *common, *controllers], STATE / "manager.log", NETNS)
    return plane
