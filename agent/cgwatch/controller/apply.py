"""Carries out a plan so that the cap holds even when two controllers believe that they lead.

A Lease cannot stop a leader that was frozen with a patch in its hand. The order of these steps does:

- To taint: read the node, swap its name into the ledger, then patch the node at the version that was read.
- To free a name: read the ledger, give the node a new version that has no taint of ours, then swap the name out.

Take any patch that is still on its way. If its reservation came before the freeing side read the ledger, it names a
version of the node that is now gone. If it came after, the freeing side's swap fails. So no node bears our taint
without its name in the ledger. Hence a name is swapped in even when it is there already, and a failed swap is never
retried by itself: the next round starts from the top.
"""

from collections.abc import Callable

from msgspec import Struct

from cgwatch.controller.fleet import Roster
from cgwatch.controller.plan import NodeChange, TaintPlan, next_ledger
from cgwatch.controller.rules import Now, judge_daemon_set
from cgwatch.controller.store import ClusterStore, StoredLedger
from cgwatch.kube.client import ApiError

_BATCH = 25  # of each kind, between two looks at the cluster, the settings and the pause
_RETRY_S = 10.0
_OVERTAKEN = (404, 409)  # the node has changed or gone, and the watch is about to say so


class Applied(Struct):
    stored: StoredLedger | None  # None when it must be read again
    done: list[NodeChange] = []
    ledger_error: ApiError | None = None


class TaintApplier:
    def __init__(self, store: ClusterStore, may_write: Callable[[], bool]) -> None:
        self._store = store
        self._may_write = may_write
        self._retry_after: dict[str, tuple[str, float]] = {}  # by node: the version that was tried, and a time
        self.refusals: dict[str, ApiError] = {}  # by node, until it is tried again

    def apply(self, plan: TaintPlan, fleet: Roster, stored: StoredLedger | None, now: Now) -> Applied:
        """Write one batch of the plan's changes. `stored` is the ledger that the plan was made from."""
        self._retry_after = {name: each for name, each in self._retry_after.items() if now.monotonic_s < each[1]}
        self.refusals = {name: error for name, error in self.refusals.items() if name in self._retry_after}
        changes = [each for each in plan.changes if not self._must_wait(each.node.name, each.node.version)]
        outcome = Applied(stored)

        # A change that only says what a new node waits for must not delay the lifting of a taint.
        releasing = sorted((each for each in changes if not each.reserve), key=lambda each: not each.lift)[:_BATCH]
        freed = [each.node.name for each in releasing if self._patch(each, outcome, now) and each.free]
        vanished = [name for name in plan.vanished if not self._must_wait(name, "")][:_BATCH]
        freed += [name for name in vanished if self._is_gone(name, now)]
        if stored is None:
            return outcome

        reserving = [change for change in changes if change.reserve][:_BATCH]
        reserving = [change for change in reserving if self._is_confirmed(change, fleet, now)]
        ledger = stored.ledger
        keys_differ = (ledger.keys, ledger.startup_keys) != (plan.keys, plan.startup_keys)
        if (reserving or freed or keys_differ) and self._may_write():
            try:
                outcome.stored = self._store.swap_ledger(stored, next_ledger(ledger, plan, reserving, freed, now))
            except ApiError as error:
                outcome.stored, outcome.ledger_error = None, None if error.status in _OVERTAKEN else error
                return outcome
            for change in reserving:
                if change.add or change.lift:
                    self._patch(change, outcome, now)
        return outcome

    def _must_wait(self, name: str, version: str) -> bool:
        return name in self._retry_after and (self._retry_after[name][0] == version or name in self.refusals)

    def _postpone(self, name: str, version: str, now: Now, error: ApiError | None = None) -> None:
        self._retry_after[name] = (version, now.monotonic_s + _RETRY_S)
        if error and error.status not in _OVERTAKEN:
            self.refusals[name] = error

    def _patch(self, change: NodeChange, outcome: Applied, now: Now) -> bool:
        """Write one node, and say whether it now has a new version with the planned taints."""
        if not self._may_write():
            return False
        node, taints = change.node, change.taints_after(now.wall_s)
        try:
            written = self._store.write_taints(node, taints, change.waiting_for)
            # An admission webhook may have undone our edit, and then nothing was fenced.
            if written.version == node.version or any(written.bears(lift.taint) for lift in change.lift):
                raise ApiError(f"the API server accepted a patch of the node {node.name}, but did not keep it")
        except ApiError as error:
            self._postpone(node.name, node.version, now, error)
            return False
        self._postpone(node.name, node.version, now)
        outcome.done.append(change)
        return True

    def _is_gone(self, name: str, now: Now) -> bool:
        """Ask whether the node is gone, since our watch may lag. No waiting patch fits one that is created again."""
        try:
            if self._may_write() and self._store.read_node(name) is None:
                return True
            self._postpone(name, "", now)
        except ApiError as error:
            self._postpone(name, "", now, error)
        return False

    def _is_confirmed(self, change: NodeChange, fleet: Roster, now: Now) -> bool:
        """Read the missing DaemonSets' pods again before a taint: the node's version covers only its conditions."""
        node = change.node
        try:
            if self._may_write() and all(
                judge_daemon_set(node, *self._store.read_daemon_set(rule.name, node.name), fleet.own_keys) == "faulty"
                for rule in change.add
                if rule.kind == "daemon-set"
            ):
                return True
            self._postpone(node.name, node.version, now)
        except ApiError as error:
            self._postpone(node.name, node.version, now, error)
        return False
