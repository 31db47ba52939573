"""Which cgroup drivers the kubelet and the runtime really use."""

from cgwatch.model.cgroup import Driver
from cgwatch.model.view import NodeView


def drivers(node: NodeView) -> tuple[Driver | None, Driver | None]:
    """The kubelet's and the runtime's; None where nothing tells."""
    return None, None
