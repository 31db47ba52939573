"""Nodes shaped like those of each distribution: its processes, and where and how its files set the drivers."""

import json
from typing import NamedTuple

OLD = 'plugins."io.containerd.grpc.v1.cri"'
NEW = "plugins.'io.containerd.cri.v1.runtime'"
ETC = "/etc/containerd/config.toml"
SOCKET = "unix:///run/containerd/containerd.sock"
SNAP = "/var/snap/microk8s"
K3S, RKE2 = (f"/var/lib/rancher/{name}/agent/etc" for name in ("k3s", "rke2"))


def handler(plugin, name="runc", kind="io.containerd.runc.v2", **options):
    head = f"{plugin}.containerd.runtimes.{name}"
    lines = [f"[{head}]", *([f'runtime_type = "{kind}"'] if kind else [])]
    if options:
        lines += [f"[{head}.options]", *(f"{key} = {json.dumps(value)}" for key, value in options.items())]
    return "\n".join(lines) + "\n"


def default(plugin, name):
    return f'[{plugin}.containerd]\ndefault_runtime_name = "{name}"\n'


class Shape(NamedTuple):
    processes: list  # of (name, *arguments)
    files: dict
    drivers: tuple  # the kubelet's and the runtime's
    runtime_file: str
    release: tuple | None  # containerd's


SYSTEMD = ("systemd", "systemd")
# A containerd of the distribution's packages, which serves no pod.
BYSTANDER = {ETC: f"version = 2\n{handler(OLD, SystemdCgroup=True)}"}
_EKS_KUBELET = (
    "kubelet",
    "--config=/etc/kubernetes/kubelet/config.json",
    "--config-dir=/etc/kubernetes/kubelet/config.json.d",
)
_EKS_FILES = {
    "/etc/kubernetes/kubelet/config.json": json.dumps(
        {"cgroupDriver": "systemd", "containerRuntimeEndpoint": SOCKET}, indent=4
    ),
    "/etc/kubernetes/kubelet/config.json.d/40-nodeadm.conf": json.dumps({"maxPods": 58}),
}
_AKS_KUBELET = ("kubelet", "--cgroup-driver=systemd", f"--container-runtime-endpoint={SOCKET}")
_AKS = f"version = 2\n{default(NEW, 'runc')}{handler(NEW, SystemdCgroup=True)}"
_AKS += handler(NEW, "untrusted", BinaryName="runc")

SHAPES = {
    "eks-al2023-containerd-1": Shape(
        [_EKS_KUBELET, ("containerd",)],
        _EKS_FILES | {ETC: f"version = 2\n{default(OLD, 'nvidia')}{handler(OLD, 'nvidia', SystemdCgroup=True)}"},
        SYSTEMD,
        ETC,
        (1, 7, 27),
    ),
    "eks-al2023-containerd-2": Shape(
        [_EKS_KUBELET, ("containerd",)],
        _EKS_FILES | {ETC: f"version = 3\n{default(NEW, 'runc')}{handler(NEW, SystemdCgroup=True)}"},
        SYSTEMD,
        ETC,
        (2, 1, 4),
    ),
    "bottlerocket": Shape(
        [
            (
                "kubelet",
                "--config",
                "/etc/kubernetes/kubelet/config",
                "--container-runtime-endpoint=unix:///run/dockershim.sock",
            ),
            ("containerd", "--config", "/etc/host-containerd/config.toml"),
            ("containerd",),
        ],
        {
            "/etc/kubernetes/kubelet/config": "---\nkind: KubeletConfiguration\ncgroupDriver: systemd\n",
            "/etc/host-containerd/config.toml": 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n',
            ETC: f"version = 2\n{default(OLD, 'shimpei')}{handler(OLD, 'shimpei', SystemdCgroup=True)}",
        },
        SYSTEMD,
        ETC,
        (1, 7, 27),
    ),
    "aks": Shape([_AKS_KUBELET, ("containerd",)], {ETC: _AKS}, SYSTEMD, ETC, (2, 1, 4)),
    "aks-kata": Shape(
        [_AKS_KUBELET, ("containerd",)],
        {ETC: _AKS + handler(OLD, "kata", "io.containerd.kata.v2")},
        SYSTEMD,
        ETC,
        (2, 1, 4),
    ),
    "gke": Shape(
        [("kubelet", "--config", "/home/kubernetes/kubelet-config.yaml"), ("containerd",)],
        {
            "/home/kubernetes/kubelet-config.yaml": "cgroupDriver: systemd\ncgroupRoot: /\n",
            ETC: 'version = 2\nrequired_plugins = ["io.containerd.grpc.v1.cri"]\n'
            + handler(OLD, SystemdCgroup=True)
            + handler(OLD, "gvisor", "io.containerd.runsc.v1"),
        },
        SYSTEMD,
        ETC,
        (2, 1, 4),
    ),
    "openshift": Shape(
        [
            (
                "kubelet",
                "--config=/etc/kubernetes/kubelet.conf",
                "--container-runtime-endpoint=/var/run/crio/crio.sock",
            ),
            ("crio",),
        ],
        {
            "/etc/kubernetes/kubelet.conf": json.dumps({"cgroupDriver": "systemd"}),
            "/etc/crio/crio.conf.d/00-default": '[crio.runtime]\ncgroup_manager = "systemd"\n',
            "/etc/crio/crio.conf.d/99-runtimes.conf": '[crio.runtime.runtimes.fast]\nruntime_type = "oci"\n',
        },
        SYSTEMD,
        "/etc/crio/crio.conf.d/00-default",
        None,
    ),
    "k3s": Shape(
        [
            ("k3s-agent", "agent"),
            ("containerd",),
            ("containerd", "-c", f"{K3S}/containerd/config.toml", "-a", "/run/k3s/containerd/containerd.sock"),
        ],
        BYSTANDER
        | {
            f"{K3S}/kubelet.conf.d/00-k3s-defaults.conf": "cgroupDriver: cgroupfs\n",
            f"{K3S}/containerd/config.toml": f'version = 3\nimports = ["{K3S}/containerd/config-v3.toml.d/*.toml"]\n'
            + handler(NEW, SystemdCgroup=False),
        },
        ("cgroupfs", "cgroupfs"),
        f"{K3S}/containerd/config.toml",
        (2, 1, 4),
    ),
    "rke2": Shape(
        [
            ("kubelet", f"--config-dir={RKE2}/kubelet.conf.d"),
            ("containerd",),
            ("containerd", "-c", f"{RKE2}/containerd/config.toml"),
        ],
        {
            ETC: "version = 2\n",
            f"{RKE2}/kubelet.conf.d/00-rke2-defaults.conf": "cgroupDriver: systemd\n"
            "containerRuntimeEndpoint: unix:///run/k3s/containerd/containerd.sock\n",
            f"{RKE2}/containerd/config.toml": f"version = 3\n{handler(NEW, SystemdCgroup=True)}",
        },
        SYSTEMD,
        f"{RKE2}/containerd/config.toml",
        (2, 1, 4),
    ),
    "talos": Shape(
        [
            ("kubelet", "--config=/etc/kubernetes/kubelet.yaml"),
            ("containerd", "--address", "/system/run/containerd/containerd.sock"),
            ("containerd", "--address", "/run/containerd/containerd.sock", "--config", "/etc/cri/containerd.toml"),
        ],
        {
            "/etc/kubernetes/kubelet.yaml": f"cgroupRoot: /\ncontainerRuntimeEndpoint: {SOCKET}\n",
            "/etc/cri/containerd.toml": 'version = 3\nimports = ["/etc/cri/conf.d/cri.toml"]\n',
            "/etc/cri/conf.d/cri.toml": f"version = 3\n{handler(NEW, kind=None, ShimCgroup='/shims')}",
        },
        ("cgroupfs", "cgroupfs"),
        "/etc/cri/conf.d/cri.toml",
        (2, 1, 4),
    ),
    "microk8s": Shape(
        [
            ("kubelite", f"--kubelet-args-file={SNAP}/7394/args/kubelet", "--start-control-plane=true"),
            ("containerd",),
            (
                "containerd",
                "--config",
                f"{SNAP}/7394/args/containerd.toml",
                "--address",
                f"{SNAP}/common/run/containerd.sock",
            ),
        ],
        BYSTANDER
        | {
            f"{SNAP}/7394/args/kubelet": '# a note\n--eviction-hard="memory.available<100Mi"\n'
            "--container-runtime-endpoint=${SNAP_COMMON}/run/containerd.sock\n",
            f"{SNAP}/7394/args/containerd.toml": f"version = 2\n{default(OLD, 'runc')}{handler(OLD)}",
        },
        ("cgroupfs", "cgroupfs"),
        f"{SNAP}/7394/args/containerd.toml",
        (1, 7, 27),
    ),
    "kind": Shape(
        [("kubelet", "--config=/var/lib/kubelet/config.yaml"), ("containerd",)],
        {
            "/var/lib/kubelet/config.yaml": "cgroupDriver: systemd\ncgroupRoot: /kubelet\ncpuCFSQuotaPeriod: 0s\n",
            ETC: f"version = 2\n{handler(OLD, SystemdCgroup=True)}{handler(OLD, 'test-handler', SystemdCgroup=True)}",
        },
        SYSTEMD,
        ETC,
        (2, 1, 4),
    ),
}


def write_shape(node, shape):
    """On a NodeFiles."""
    for pid, process in enumerate(shape.processes, start=10):
        node.process(pid, *process)
    for path, text in shape.files.items():
        node.write(path, text)
