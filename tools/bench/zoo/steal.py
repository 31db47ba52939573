"""Time that the hypervisor took. A workload's clock counts a paused virtual CPU as a stall, and no cgroup does."""

CALM_SHARE = 0.03
MOST_ATTEMPTS = 4  # for each calm measurement


def stolen_share(first, last):
    """Of all CPU time between two HostLoads."""
    return last.shares_since(first)[1]
