"""Time that the hypervisor took. A workload's clock counts a paused virtual CPU as a stall, and no cgroup does."""

CALM_SHARE = 0.03


def stolen_share(first, last):
    """Of all CPU time between two HostLoads."""
    stolen_s = last.steal_s - first.steal_s
    return stolen_s / (stolen_s + last.busy_s - first.busy_s + last.idle_s - first.idle_s)
