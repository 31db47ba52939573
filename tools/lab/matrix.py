"""The nodes that the lab can be. $LAB_NODE names one."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    """A suite is one of Debian's, and gives whichever release it has now. None keeps the part of Debian 13."""

    name: str
    kubernetes: str = "1.34.3"
    kernel_suite: str | None = None
    containerd_suite: str | None = None
    prometheus_suite: str | None = None  # None for conda-forge's
    helm: str | None = None  # None for the newest
    crun_suite: str | None = None  # the node then starts containers with crun
    cgroup_version: int = 2
    cpus: int = 2

    @property
    def suffix(self):
        """For the names of its files and its network namespace, so that machines can be up side by side."""
        return "" if self.name == "default" else f"-{self.name}"

    @property
    def minor(self):
        return int(self.kubernetes.split(".")[1])

    @property
    def feature_gates(self):
        return {"InPlacePodVerticalScaling": True} if self.minor < 33 else {}


MACHINES = {
    machine.name: machine
    for machine in (
        Machine("default"),
        Machine("1.32-v1", "1.32.3", kernel_suite="bookworm", cgroup_version=1),
        Machine("1.33", "1.33.4", containerd_suite="forky", prometheus_suite="forky", helm="3"),
        Machine("1.34-crun", kernel_suite="trixie-backports", containerd_suite="forky", crun_suite="forky"),
        Machine("16-cpus", cpus=16),
    )
}


def _chosen():
    name = os.environ.get("LAB_NODE") or "default"
    if name not in MACHINES:
        raise SystemExit(f"LAB_NODE={name} names no node; there are {', '.join(MACHINES)}")
    return MACHINES[name]


MACHINE = _chosen()
