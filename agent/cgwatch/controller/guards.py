"""Whether one more node may be tainted."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal

from cgwatch.controller.fleet import FleetNode
from cgwatch.controller.ledger import TaintLedger
from cgwatch.controller.placement import is_leaving, is_virtual, operating_system
from cgwatch.kube.node_json import Node
from cgwatch.model.settings.controller import ControllerSettings, nodes_allowed

Guard = Literal[
    "cap", "pool-cap", "hourly-limit", "last-node", "not-tolerated", "paused", "bad-config", "no-reservations"
]


def pool_of(node: Node, pool_labels: Iterable[str]) -> str:
    """Name the node's pool. Nodes that have none of the labels form one pool, whose name is empty."""
    return next((f"{label}={node.labels[label]}" for label in pool_labels if label in node.labels), "")


class Budget:
    """The room that is left. A node takes room from the moment its name is reserved until the name is freed."""

    def __init__(
        self,
        members: Iterable[FleetNode],
        ledger: TaintLedger,
        settings: ControllerSettings,
        fault_keys: set[str],
        startup_keys: set[str],
        wall_s: float,
    ) -> None:
        self._ledger = ledger
        self._settings = settings
        self._own_keys = fault_keys | startup_keys
        self._taken = {name: reservation.pool for name, reservation in ledger.nodes.items()}
        self._sizes: Counter[str] = Counter()
        self._open: dict[str, dict[frozenset[str], set[str]]] = defaultdict(lambda: defaultdict(set))
        for member in members:
            node = member.node
            pool = pool_of(node, settings.pool_labels)
            self._sizes[pool] += member.counts_for_caps
            if node.name in self._taken or any(taint.key in fault_keys for taint in node.taints):
                self._taken[node.name] = pool
            elif self._is_schedulable(node):
                self._open[pool][self._barriers(node)].add(node.name)
        self._taken_in = Counter(self._taken.values())
        self._cap = nodes_allowed(settings.max_tainted, self._sizes.total())
        self._left_this_hour = nodes_allowed(settings.max_per_hour, self._sizes.total()) - len(ledger.recent(wall_s))

    def admit(self, node: Node) -> Guard | None:
        """Take room for a node that bears no taint of ours yet, or name the guard that forbids it."""
        pool = pool_of(node, self._settings.pool_labels)
        needed = node.name not in self._taken
        is_new = self._ledger.reservation(node.name, node.uid) is None
        pool_cap = nodes_allowed(self._settings.max_tainted_per_pool or self._settings.max_tainted, self._sizes[pool])
        if len(self._taken) + needed > self._cap:
            return "cap"
        if self._taken_in[pool] + needed > pool_cap:
            return "pool-cap"
        if self.must_spare(node):
            return "last-node"
        if is_new and self._left_this_hour < 1:
            return "hourly-limit"
        self._taken[node.name] = pool
        self._taken_in[pool] += needed
        self._left_this_hour -= is_new
        self._open[pool][self._barriers(node)].discard(node.name)
        return None

    def must_spare(self, node: Node) -> bool:
        """Say whether this is the last node of its pool that takes its pods. All of a pool may bear another's taint."""
        barriers, others = self._barriers(node), self._open[pool_of(node, self._settings.pool_labels)]
        return not self._settings.taint_last_node and not any(
            theirs <= barriers and len(names) > (node.name in names) for theirs, names in others.items()
        )

    def _is_schedulable(self, node: Node) -> bool:
        starting = any(taint.key in self._own_keys for taint in node.taints)
        return node.ready and not (node.cordoned or starting or is_leaving(node) or is_virtual(node))

    def _barriers(self, node: Node) -> frozenset[str]:
        """Return what keeps some pods off the node: the taints of others, and its operating system."""
        taints = (str(taint) for taint in node.taints if taint.repels and taint.key not in self._own_keys)
        return frozenset((*taints, operating_system(node)))
