"""A kubepods tree in this machine's real cgroups, with a pods file that describes it."""

import json
import os
import sys
from pathlib import Path

from cgwatch.demo.cgroups import OwnCgroups
from cgwatch.kernel.layout import find_layout
from cgwatch.model.settings import Settings
from tools.support.kubelet import levels

SPIN = ["/bin/sh", "-c", "while :; do :; done"]
CGWATCH = [sys.executable, "-m", "cgwatch"]
_KUBELET_CONTROLLERS = "+cpuset +io +memory +pids"  # beside cpu


class RealNode:
    """Use it in a `with`, or as the `node` fixture. `args` points a command at it, and `settings()` a source.

    On cgroup v1 memory cgroups are made and given limits, but no process ever joins one.
    """

    def __init__(self, directory):
        machine = find_layout(Settings())
        self.cgroups = OwnCgroups(machine, "test")
        self.layout = self.cgroups.layout
        self.pods = {}
        self.pods_file = Path(directory) / "pods.json"
        self.root = Path(directory) / "cgroup"
        self._memory = None
        if "memory" in machine.v1:
            self._memory = machine.v1["memory"] / self.layout.main.name
        self.args = ["--cgroup-root", str(self.root), "--pods", str(self.pods_file)]

    def __enter__(self):
        self.make("kubepods")
        self.cgroups.set_request("", 256_000)  # so that the machine's other work hardly disturbs a measurement
        if self.layout.version == 2:
            self.root.symlink_to(self.layout.unified)
        else:
            self.root.mkdir()
            for name, top in {**self.layout.v1, "unified": self.layout.unified, "memory": self._memory}.items():
                if top:
                    (self.root / name).symlink_to(top)
        self.publish()
        return self

    def __exit__(self, *_):
        self.remove("")

    def settings(self, **more):
        return Settings(**{"cgroup_root": str(self.root), "pods": str(self.pods_file), **more})

    def add(self, pod, publish=True):
        """Make the pod's cgroups as a kubelet would. Given a pod that is there already, this is a resize."""
        self.pods[pod["metadata"]["name"]] = pod
        found = levels(pod)
        for level in found:
            self.make(level.path)
        self.cgroups.set_quota(found[0].path, None)  # v1 refuses a quota above the parent's
        for _, path, resources in reversed(found):
            self.cgroups.set_quota(path, resources.cpu_limit_millicores)
            self.cgroups.set_request(path, resources.cpu_request_millicores)
            self.set_memory_limit(path, resources.memory_limit_bytes)
        if publish:
            self.publish()
        return pod

    def delete(self, name):
        self.remove(self.path(name, None))
        del self.pods[name]
        self.publish()

    def publish(self):
        """Write `pods` to the file, which a running cgwatch follows."""
        draft = self.pods_file.with_suffix(".new")
        draft.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(self.pods.values())}))
        draft.replace(self.pods_file)

    def path(self, name, container="app"):
        """A container's cgroup or, with None, the pod's: for `cgroups.set_quota`, `cgroups.write` and the like."""
        return next(level.path for level in levels(self.pods[name]) if level.name == container)

    def start(self, name, command, container="app", **popen_options):
        return self.cgroups.start(self.path(name, container), command, **popen_options)

    def make(self, path):
        self.cgroups.make(path)
        if self._memory:
            (self._memory / path).mkdir(parents=True, exist_ok=True)
        elif self.layout.version == 2:
            ours = (self.layout.directory(str(each)) for each in Path(path).parents[::-1])
            for parent in (self.layout.main.parent, *ours):
                (parent / "cgroup.subtree_control").write_text(_KUBELET_CONTROLLERS)

    def remove(self, path):
        try:
            self.cgroups.remove(path)
        finally:
            for directory, _, _ in os.walk(self._memory / path, topdown=False) if self._memory else ():
                os.rmdir(directory)

    def set_memory_limit(self, path, size_bytes):
        if self._memory:
            (self._memory / path / "memory.limit_in_bytes").write_text(str(size_bytes or -1))
        elif self.layout.version == 2:
            self.cgroups.write(path, "memory.max", size_bytes or "max")
