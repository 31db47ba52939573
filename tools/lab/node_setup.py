"""How the guest's kubelet and containerd are configured."""

from dataclasses import dataclass, field

import yaml

from .matrix import MACHINE
from .pods import BUSYBOX

OCI_RUNTIMES = {
    "runc": "/usr/sbin/runc",
    "runc-new": "/usr/local/bin/runc-new",
    "crun": "/usr/bin/crun",
}


@dataclass(frozen=True)
class NodeSetup:
    kubelet_driver: str = "systemd"
    runtime_driver: str = "systemd"
    oci_runtime: str = "crun" if MACHINE.crun_suite else "runc"
    kubelet_config: dict = field(default_factory=dict)

    def kubelet_yaml(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupDriver": self.kubelet_driver,
            "staticPodPath": "/etc/kubernetes/manifests",
            # Nothing outside the lab's network namespace can reach this kubelet.
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "readOnlyPort": 10255,
        }
        gates = MACHINE.feature_gates | self.kubelet_config.get("featureGates", {})
        return yaml.safe_dump(config | self.kubelet_config | {"featureGates": gates})

    def containerd_toml(self):
        if MACHINE.containerd_suite:
            cri = 'plugins."io.containerd.cri.v1.runtime"'
            images = '[plugins."io.containerd.cri.v1.images".pinned_images]'
            head = ("version = 3", images, f'sandbox = "{BUSYBOX}"', f"[{cri}]")
        else:
            cri = 'plugins."io.containerd.grpc.v1.cri"'
            head = ("version = 2", f"[{cri}]", f'sandbox_image = "{BUSYBOX}"')
        lines = (
            *head,
            "disable_apparmor = true",
            f"[{cri}.cni]",
            'bin_dirs = ["/usr/lib/cni"]' if MACHINE.containerd_suite else 'bin_dir = "/usr/lib/cni"',
            f"[{cri}.containerd.runtimes.runc]",
            'runtime_type = "io.containerd.runc.v2"',
            f"[{cri}.containerd.runtimes.runc.options]",
            f"SystemdCgroup = {str(self.runtime_driver == 'systemd').lower()}",
            f'BinaryName = "{OCI_RUNTIMES[self.oci_runtime]}"',
        )
        return "\n".join(lines) + "\n"
