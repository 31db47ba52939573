"""Takes everything that cgwatch wrote off the nodes. Needs no chart, and can be run again and again."""

import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import quote

from msgspec import Raw, Struct

from cgwatch.controller.ledger import TaintLedger
from cgwatch.controller.store import LEDGER_NAME, ClusterStore, StoredLedger
from cgwatch.kube.backoff import Backoff
from cgwatch.kube.client import Api, ApiError, find
from cgwatch.kube.lease import LEASE_NAME, RENEWALS_PER_DURATION, Lease, leases_path
from cgwatch.kube.node_json import FENCE_ANNOTATION, NODES, Node, decode_node, node_path
from cgwatch.kube.watch import list_all
from cgwatch.model.conditions import CONDITION_TYPES
from cgwatch.model.errors import UserError
from cgwatch.model.settings.controller import ControllerSettings
from cgwatch.model.text import counted

T = TypeVar("T")

_OWN_PREFIX = "cgwatch/"
_ATTEMPTS = 20
_WORKERS = 8
_REFUSALS = 5
_MAX_PAUSE_S = 30.0


class UndoLine(Struct, frozen=True):
    text: str
    is_warning: bool = False


class PersistentApi(Api):
    """Repeats a request that is refused for a reason that may pass. Every request of `undo` is safe to repeat."""

    _hopeless: frozenset[tuple[str, int]] = frozenset()  # so that a lasting refusal is waited for once, not per node

    def request(self, method: str, *arguments: Any, **options: Any) -> Any:
        backoff, attempts = Backoff(0.25, _MAX_PAUSE_S), 0
        while True:
            try:
                return super().request(method, *arguments, **options)
            except ApiError as error:
                status, attempts = error.status, attempts + 1
                # A 403 passes too: the job may start before its role is bound.
                if status is None or (status < 500 and status not in (403, 429)):
                    raise
                if attempts == _REFUSALS or (method, status) in self._hopeless:
                    self._hopeless |= {(method, status)}
                    raise
                time.sleep(backoff.failed(error))


def is_installed(api: Api, namespace: str, release: str) -> bool:
    """Return whether the chart's ConfigMap of this name is there, and is not being deleted."""
    found = find(api, f"/api/v1/namespaces/{namespace}/configmaps/{quote(release, safe='')}", dict)
    return found is not None and "deletionTimestamp" not in found["metadata"]


class Undo:
    def __init__(
        self,
        api: Api,
        namespace: str,
        settings: ControllerSettings,
        more_keys: Collection[str],
        dry_run: bool,
        keep_conditions: bool = False,
    ) -> None:
        self._api = api
        self._settings = settings
        self._store = ClusterStore(api, namespace)
        self._lease_path = f"{leases_path(self._store.namespace)}/{LEASE_NAME}"
        self._keys = {*settings.fault_keys, settings.startup.key, *more_keys}
        self._dry_run = dry_run
        self._conditions = () if keep_conditions else CONDITION_TYPES
        self._verb = "would remove" if dry_run else "removed"
        self._warnings: list[str] = []

    def run(self) -> Iterator[UndoLine]:
        """Clean every node, and yield what was done. If some fail, it raises UserError after the rest."""
        problems = []
        try:
            stored = self._store.read_ledger()
        except UserError as error:
            if isinstance(error, ApiError) and error.status is None:
                raise
            stored = None
            problems.append(f"taints with keys of your own may remain, since the record of them was not read: {error}")
        lease = self._optional(self._read_lease)
        lease_read_s = time.monotonic()
        ledger = stored.ledger if stored else TaintLedger()
        self._keys |= {*ledger.keys, *ledger.startup_keys}
        nodes, _ = list_all(self._api, NODES, {}, decode_node)
        failures = []
        with ThreadPoolExecutor(_WORKERS) as pool:
            for lines, failure in pool.map(lambda node: self._clean(node, node.name in ledger.nodes), nodes):
                yield from map(UndoLine, lines)
                failures += [failure] if failure else []
        self._warn_of_startup(nodes, ledger)
        if lease and self._is_renewed(lease, lease_read_s):
            self._warnings.append("a controller is still running, and will taint nodes again: uninstall it first")
        elif not failures and not problems:
            yield from map(UndoLine, self._forget(stored, lease))
        yield from (UndoLine(warning, is_warning=True) for warning in self._warnings)
        if failures:
            problems.append(f"could not clean {counted(len(failures), 'node')}; the first: {failures[0]}")
        if problems:
            raise UserError("; ".join(problems))

    def _clean(self, node: Node, is_reserved: bool) -> tuple[list[str], ApiError | None]:
        done: list[str] = []
        try:
            done += self._remove_taints(node, is_reserved)
            done += self._remove_conditions(node)
        except ApiError as error:
            return done, None if error.status == 404 else error
        return done, None

    def _remove_taints(self, listed: Node, is_reserved: bool) -> list[str]:
        node: Node | None = listed
        for _ in range(_ATTEMPTS):
            if node is None:
                return []
            ours = [taint for taint in node.taints if taint.key in self._keys or taint.key.startswith(_OWN_PREFIX)]
            try:
                # A reserved node gets a new version in any case, so that no frozen controller's patch can land later.
                if not self._dry_run and (ours or is_reserved or node.waiting_for):
                    node = self._store.write_taints(node, [taint for taint in node.taints if taint not in ours])
                if not self._dry_run and node.fenced:
                    patch = {"metadata": {"annotations": {FENCE_ANNOTATION: None}}}
                    self._api.patch(node_path(node.name), patch, Raw, "merge")
                return [f"{self._verb} the taint {taint} from {node.name}" for taint in ours]
            except ApiError as error:
                if error.status != 409:
                    raise
            node = self._store.read_node(listed.name)
        raise ApiError(f"{listed.name} changed under each of {_ATTEMPTS} attempts")

    def _remove_conditions(self, node: Node) -> list[str]:
        kinds = [kind for kind in self._conditions if kind in node.conditions]
        if kinds and not self._dry_run:
            patch = {"status": {"conditions": [{"type": kind, "$patch": "delete"} for kind in kinds]}}
            self._api.patch(f"{node_path(node.name)}/status", patch, Raw, "strategic")
        return [f"{self._verb} {counted(len(kinds), 'condition')} from {node.name}"] if kinds else []

    def _warn_of_startup(self, nodes: list[Node], ledger: TaintLedger) -> None:
        startup = self._settings.startup
        borne = {taint.key for node in nodes for taint in node.taints}
        keys = {*ledger.startup_keys, *([startup.key] if startup.enabled or startup.key in borne else [])}
        if keys:
            self._warnings.append(
                f"new nodes may still register with the taint {' or '.join(sorted(keys))}, and nothing will lift it: "
                "take it out of your node templates, then run this again"
            )

    def _read_lease(self) -> Lease | None:
        return find(self._api, self._lease_path, Lease)

    def _is_renewed(self, lease: Lease, read_s: float) -> bool:
        """Say whether a controller still runs, by waiting for a renewal: one that just ended leaves a fresh Lease."""
        if not lease.spec.holder_identity:
            return False
        wait_s = min(2 * (lease.spec.lease_duration_seconds or 0) / RENEWALS_PER_DURATION + 1, 30)
        while (later := self._optional(self._read_lease)) and later.spec.renew_time == lease.spec.renew_time:
            if time.monotonic() - read_s > wait_s:
                return False
            time.sleep(0.5)
        return bool(later and later.spec.holder_identity)

    def _forget(self, stored: StoredLedger | None, lease: Lease | None) -> Iterator[str]:
        if stored:
            yield from self._delete(f"ConfigMap {self._store.namespace}/{LEDGER_NAME}", self._store.ledger_path)
        if lease:
            yield from self._delete(f"Lease {self._store.namespace}/{LEASE_NAME}", self._lease_path)

    def _delete(self, what: str, path: str) -> Iterator[str]:
        if self._dry_run or self._optional(lambda: self._api.request("DELETE", path, Raw)) is not None:
            yield f"{self._verb} the {what}"

    def _optional(self, step: Callable[[], T]) -> T | None:
        """Run a step that the cleaning of nodes does not need. A refusal becomes a warning, and gives None."""
        try:
            return step()
        except UserError as error:
            if isinstance(error, ApiError) and error.status is None:
                raise
            self._warnings.append(str(error))
            return None
