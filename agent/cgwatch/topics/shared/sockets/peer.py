"""How a finding names the other end of a connection."""

from cgwatch.model.view import NodeView
from cgwatch.topics.shared.sockets.tables import Endpoint


def named(peer: Endpoint, node: NodeView) -> tuple[str, dict[str, object]]:
    """Return words for a peer, and the evidence for it. An agent knows only the pods of its own node by name."""
    pods = (each.pod for each in node.pods.values() if each.pod and not each.pod.finished)
    name = next((f"pod {pod.namespace}/{pod.name}" for pod in pods if peer.address in pod.addresses), None)
    evidence: dict[str, object] = {"peer": str(peer), "peer_address": peer.address, "peer_name": name}
    return f"{peer} ({name})" if name else str(peer), evidence
