"""Where a DaemonSet's pods belong, by the rules of Kubernetes' own DaemonSet controller."""

import re
from collections.abc import Container
from typing import Literal

from cgwatch.kube.daemon_set_json import DaemonPod, DaemonSet, Term, Toleration
from cgwatch.kube.node_json import Node, Taint
from cgwatch.model.selector import matches

# Every DaemonSet pod is given these.
_IMPLIED = (
    Toleration("node.kubernetes.io/not-ready", "Exists", effect="NoExecute"),
    Toleration("node.kubernetes.io/unreachable", "Exists", effect="NoExecute"),
    Toleration("node.kubernetes.io/disk-pressure", "Exists", effect="NoSchedule"),
    Toleration("node.kubernetes.io/memory-pressure", "Exists", effect="NoSchedule"),
    Toleration("node.kubernetes.io/pid-pressure", "Exists", effect="NoSchedule"),
    Toleration("node.kubernetes.io/unschedulable", "Exists", effect="NoSchedule"),
)
_HOST_NETWORK = (Toleration("node.kubernetes.io/network-unavailable", "Exists", effect="NoSchedule"),)

# Taints that their owners lift by themselves. Were they taken to exclude a DaemonSet for good, a new node would
# seem to need none, and lose its start-up taint early.
_PASSING_PREFIXES = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "karpenter.sh/",
    "readiness.k8s.io/",
    "nidhogg.uswitch.com/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
_PASSING_SUFFIX = "not-ready"  # as in node.cilium.io/agent-not-ready and efs.csi.aws.com/agent-not-ready
_UNLABELLED_KEYS = ("node.cloudprovider.kubernetes.io/uninitialized", "karpenter.sh/unregistered")  # labels follow
# Nodes that stand for a service, and have no kernel that a DaemonSet could run on. The chart keeps off the same.
VIRTUAL_NODE_LABELS = {
    "eks.amazonaws.com/compute-type": "fargate",
    "type": "virtual-kubelet",
    "liqo.io/type": "virtual-node",
    "node.kubernetes.io/instance-type": "eklet",
}
_VIRTUAL_NODE_TAINT = "virtual-kubelet.io/provider"
_OPT_OUT_LABEL = "cgwatch/isolate"
_CONTROL_PLANE_LABELS = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}
_DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,18}")
_LEAVING_KEYS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")


def belongs(daemon_set: DaemonSet, node: Node, own_keys: Container[str]) -> Literal["yes", "no", "later"]:
    """Say whether the node should run the DaemonSet. Our own taints are ignored, or they would excuse its absence."""
    if is_virtual(node):
        return "no"
    if not selects(daemon_set, node):
        return "later" if any(taint.key in _UNLABELLED_KEYS for taint in node.taints) else "no"
    barring = [taint for taint in node.taints if taint.key not in own_keys and not tolerates(daemon_set, taint)]
    if not barring:
        return "yes"
    passing = (taint.key.startswith(_PASSING_PREFIXES) or taint.key.endswith(_PASSING_SUFFIX) for taint in barring)
    return "later" if all(passing) else "no"


def selects(daemon_set: DaemonSet, node: Node) -> bool:
    pod, required = daemon_set.placement, daemon_set.placement.affinity.node_affinity.required
    return (
        pod.node_name in ("", node.name)
        and pod.node_selector.items() <= node.labels.items()
        and (required is None or any(_fits(term, node) for term in required.node_selector_terms))
    )


def _fits(term: Term, node: Node) -> bool:
    return (
        bool(term.match_expressions or term.match_fields)  # an empty term matches nothing
        and matches(term.match_expressions, node.labels)
        and matches(term.match_fields, {"metadata.name": node.name})
    )


def tolerates(daemon_set: DaemonSet, taint: Taint) -> bool:
    pod = daemon_set.placement
    tolerations = (*pod.tolerations, *_IMPLIED, *(_HOST_NETWORK if pod.host_network else ()))
    return not taint.repels or any(
        each.key in ("", taint.key) and each.effect in ("", taint.effect) and _accepts(each, taint.value)
        for each in tolerations
    )


def _accepts(toleration: Toleration, value: str) -> bool:
    if toleration.operator in ("Gt", "Lt"):
        theirs, bound = _int64(value), _int64(toleration.value)
        if theirs is None or bound is None:
            return False
        return theirs > bound if toleration.operator == "Gt" else theirs < bound
    return toleration.operator == "Exists" or (toleration.operator in ("", "Equal") and toleration.value == value)


def _int64(text: str) -> int | None:
    """Parse a whole number as Kubernetes does, with no plus sign and no leading zero. None if it is not one."""
    return int(text) if _DECIMAL.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


def owns(daemon_set: DaemonSet, pod: DaemonPod) -> bool:
    """Say whether a pod that the selector matches is the DaemonSet's. One without an owner is about to be adopted."""
    return pod.owner in (None, f"DaemonSet/{daemon_set.name}")


def is_leaving(node: Node) -> bool:
    """Say whether an autoscaler or an operator is removing the node, and so its DaemonSet pods too."""
    return node.deleting or any(taint.key in _LEAVING_KEYS for taint in node.taints)


def is_virtual(node: Node) -> bool:
    labelled = not node.labels.items().isdisjoint(VIRTUAL_NODE_LABELS.items())
    return labelled or any(taint.key == _VIRTUAL_NODE_TAINT for taint in node.taints)


def is_exempt(node: Node) -> bool:
    in_control_plane = not _CONTROL_PLANE_LABELS.isdisjoint(node.labels)
    return node.labels.get(_OPT_OUT_LABEL) == "false" or in_control_plane or is_virtual(node)


def operating_system(node: Node) -> str:
    return node.labels.get("kubernetes.io/os", "linux")
