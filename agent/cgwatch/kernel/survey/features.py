"""What the kernel offers, told from the files that it has."""

import os

from cgwatch.kernel.files import read_text, subdirectories
from cgwatch.kernel.layout import Layout


def has_burst(layout: Layout) -> bool | None:
    top = layout.hierarchy("cpu")
    if top is None:
        return None
    quota, burst = ("cpu.max", "cpu.max.burst") if layout.version == 2 else ("cpu.cfs_quota_us", "cpu.cfs_burst_us")
    for directory in (str(top), *subdirectories(str(top))):  # the root of v2 has no limits
        if os.path.exists(f"{directory}/{quota}"):
            return os.path.exists(f"{directory}/{burst}")
    return None


def has_pressure(layout: Layout) -> bool:
    """For cgroups, which takes a v2 hierarchy. With `psi=0` the file may be there and refuse to be read."""
    if layout.unified is None:
        return False
    top = str(layout.unified)
    return any(read_text(f"{directory}/cpu.pressure") for directory in (top, *subdirectories(top)[:1]))


def has_sched_ext(layout: Layout) -> bool:
    # The file has no namespace, so a pod's own /sys will do.
    root = "" if layout.live else layout.root
    return read_text(f"{root}/sys/kernel/sched_ext/state") == "enabled\n"
