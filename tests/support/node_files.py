"""A plain copy of a node, written file by file."""

import shutil

from cgwatch.kernel.layout import find_layout
from cgwatch.kernel.survey import Surveyor
from cgwatch.model.settings import Settings

ALL_CONTROLLERS = "cpuset cpu io memory pids"
KUBELET_FILE = "/var/lib/kubelet/config.yaml"
CONTAINERD_FILE = "/etc/containerd/config.toml"


def containerd_toml(systemd, handler="runc", version=2):
    plugin = "io.containerd.cri.v1.runtime" if version >= 3 else "io.containerd.grpc.v1.cri"
    runtime = f'plugins."{plugin}".containerd.runtimes.{handler}'
    return (
        f'version = {version}\n[{runtime}]\nruntime_type = "io.containerd.runc.v2"\n'
        f"[{runtime}.options]\nSystemdCgroup = {str(systemd).lower()}\n"
    )


class NodeFiles:
    def __init__(self, root):
        self.root = root
        self._surveyor = None
        self.write("/sys/fs/cgroup/cgroup.controllers", ALL_CONTROLLERS)
        self.write("/proc/uptime", "1000.00 0.00\n")
        self.write("/proc/stat", "btime 1700000000\n")

    def write(self, path, text):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def remove(self, path):
        shutil.rmtree(self.root / path.lstrip("/"))

    def process(self, pid, name, *arguments, parent=1, uid=0, started_s=10, cgroup=None, inner_pid=""):
        cgroup = cgroup or f"/system.slice/{name}.service"
        self.write(f"/proc/{pid}/comm", f"{name}\n")
        self.write(f"/proc/{pid}/cmdline", "\0".join((f"/usr/bin/{name}", *arguments, "")))
        self.write(f"/proc/{pid}/stat", f"{pid} ({name}) S {parent} {'0 ' * 17}{started_s * 100} 0\n")
        self.write(f"/proc/{pid}/status", f"Uid:\t{uid}\t{uid}\nNSpid:\t{pid}\t{inner_pid}\nNSpgid:\t1\n")
        self.write(f"/proc/{pid}/cgroup", f"0::{cgroup}\n")

    def cgroup(self, path, populated=True, controllers=ALL_CONTROLLERS):
        self.write(f"/sys/fs/cgroup{path}/cgroup.events", f"populated {int(populated)}\nfrozen 0\n")
        self.write(f"/sys/fs/cgroup{path}/cgroup.controllers", controllers)

    def survey(self, cgroups=()):
        """The same surveyor serves every call, as it does in the daemon."""
        settings = Settings(root=str(self.root))
        self._surveyor = self._surveyor or Surveyor(find_layout(settings))
        return self._surveyor.survey(cgroups, settings)
