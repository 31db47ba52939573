"""CgroupV1, and what stands in the way of leaving it."""

from collections.abc import Iterator

from cgwatch.model.finding import Finding, Fix
from cgwatch.model.frame import Inspect
from cgwatch.model.view import NodeView
from cgwatch.topics.base import CheckOutcome, Claim, NodeCheck

_FINDING = Finding(
    reason="CgroupV1",
    severity="info",
    message="This machine uses cgroup v1. From 1.35 the kubelet refuses to start on it by default.",
    fix=Fix(
        "Move to cgroup v2 (systemd.unified_cgroup_hierarchy=1). First, `cgwatch check --scope node` lists the JVMs "
        "and Node processes that would lose sight of their limits."
    ),
)


def run(node: NodeView) -> Iterator[CheckOutcome]:
    if node.host.cgroup_version == 1:
        yield Claim(_FINDING)


def inspect_all(node: NodeView) -> Iterator[CheckOutcome]:
    """Ask for one look at every container's processes. That is too costly for the agent, so only a gate does it."""
    if node.host.cgroup_version == 1:
        yield from (Inspect(each.track.cgroup.id) for _, each in node.running() if each.track and not each.inspection)


CHECK = NodeCheck("cgroup-version", ("CgroupV1",), run, every_s=60.0)
GATE_CHECK = NodeCheck("v2-readiness", ("CgroupV1",), inspect_all)
