"""The node conditions that agents write and the controller reads. True means broken.

An agent may write nothing else on its Node, so whatever the cluster needs to know of it is said here.
"""

import re
from typing import Final, NamedTuple

from cgwatch.model.finding import Reason

HEALTHY_REASONS: Final[dict[Reason, str]] = {
    "CgroupDriverMismatch": "CgroupDriversMatch",
    "CgroupControllerMissing": "CgroupControllersPresent",
    "LimitsNotEnforced": "LimitsEnforced",
    "CgroupLeak": "NoCgroupLeak",
    "RequiredLinkDown": "RequiredLinksUp",  # absent from the Node unless links or routes are required
}
CONDITION_TYPES: Final = tuple(HEALTHY_REASONS)
TAINTING_TYPES: Final[tuple[Reason, ...]] = ("CgroupDriverMismatch", "CgroupControllerMissing", "LimitsNotEnforced")
"""Those that taint by default. An agent always writes them."""

PROVEN: Final = "FaultProven"  # True, from a critical finding: the kernel shows the fault
SUSPECTED: Final = "FaultSuspected"  # True, from a warning, such as configuration alone: never grounds for a taint
UNDECIDED: Final = "Undecided"  # Unknown

HEARTBEAT_S: Final = 300.0
STALE_AFTER_S: Final = 3 * HEARTBEAT_S  # a condition whose lastHeartbeatTime is older has no agent behind it


def is_proven(status: str, reason: str) -> bool:
    return status == "True" and reason == PROVEN


def is_cleared(status: str, reason: str) -> bool:
    """Return whether a node condition says that the agent looked and found no proof of the fault.

    Unknown is not cleared.
    """
    return status == "False" or (status == "True" and reason == SUSPECTED)


class NodeFacts(NamedTuple):
    """What the agent appends to the message of its FACTS_TYPE condition, whatever the status. None is unknown."""

    cgroup_version: int | None = None
    kubelet_driver: str | None = None
    runtime_driver: str | None = None


FACTS_TYPE: Final[Reason] = "CgroupDriverMismatch"
_FACTS = re.compile(r"\[cgroup=(?:v([12])|unknown) kubelet=([a-z]+) runtime=([a-z]+)\]$")


def with_facts(message: str, facts: NodeFacts) -> str:
    """Return the message with these facts at its end, in place of any earlier ones."""
    version = f"v{facts.cgroup_version}" if facts.cgroup_version else "unknown"
    drivers = f"kubelet={facts.kubelet_driver or 'unknown'} runtime={facts.runtime_driver or 'unknown'}"
    return f"{_FACTS.sub('', message).rstrip()} [cgroup={version} {drivers}]"


def parse_facts(message: str) -> NodeFacts:
    match = _FACTS.search(message)
    if match is None:
        return NodeFacts()
    kubelet, runtime = (None if driver == "unknown" else driver for driver in match.group(2, 3))
    return NodeFacts(int(match[1]) if match[1] else None, kubelet, runtime)
