"""Leader election. It keeps replicas out of each other's way, but cannot stop a frozen leader's late write."""

import math
import secrets
import socket
import threading
import time
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from cgwatch.kube.client import Api, ApiError, find

LEASE_NAME = "cgwatch-controller"
RENEWALS_PER_DURATION = 5
_TRUSTED_SHARE = 2 / 3  # a leader stands down well before another may take over


class LeaseSpec(Struct, frozen=True, rename="camel"):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(Struct, frozen=True):
    metadata: dict[str, Any]
    spec: LeaseSpec = LeaseSpec()


def leases_path(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


class Election:
    """Takes and renews the Lease on a thread of its own, so that a long round of patches does not cost the lead."""

    def __init__(self, api: Api, namespace: str, duration_s: float) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.error: ApiError | None = None
        self._api = api
        self._collection = leases_path(namespace)
        self._path = f"{self._collection}/{LEASE_NAME}"
        self._duration_s = math.ceil(duration_s)
        self._leads_until_s = -math.inf
        self._seen = LeaseSpec()
        self._seen_s = -math.inf
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="lease", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def leads(self) -> bool:
        return time.monotonic() < self._leads_until_s and not self._stopped.is_set()

    def is_running(self) -> bool:
        return self._thread.is_alive()

    def resign(self) -> None:
        """Hand the Lease back, so that the standby need not wait for it to run out."""
        self._stopped.set()
        self._thread.join(timeout=3)

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._contend()
                self.error = None
            except ApiError as error:
                self.error = None if error.status == 409 else error
            self._stopped.wait(self._duration_s / RENEWALS_PER_DURATION)
        try:
            if (lease := self._read()) and lease.spec.holder_identity == self.identity:
                self._write(lease, LeaseSpec(lease_transitions=lease.spec.lease_transitions))
        except ApiError as error:
            self.error = error

    def _contend(self) -> None:
        started_s = time.monotonic()
        lease = self._read()
        spec = lease.spec if lease else LeaseSpec()
        # The holder's clock is not ours: a Lease has run out when we have seen it unchanged for its duration.
        if spec != self._seen:
            self._seen, self._seen_s = spec, time.monotonic()
        is_ours = spec.holder_identity == self.identity
        if not is_ours:
            self._leads_until_s = -math.inf
            if spec.holder_identity and started_s - self._seen_s < (spec.lease_duration_seconds or self._duration_s):
                return
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        transitions = spec.lease_transitions + (lease is not None and not is_ours)
        acquired = spec.acquire_time if is_ours else stamp
        self._write(lease, LeaseSpec(self.identity, self._duration_s, acquired, stamp, transitions))
        self._leads_until_s = started_s + self._duration_s * _TRUSTED_SHARE

    def _read(self) -> Lease | None:
        return find(self._api, self._path, Lease)

    def _write(self, lease: Lease | None, spec: LeaseSpec) -> None:
        metadata = lease.metadata if lease else {"name": LEASE_NAME, "labels": {"app.kubernetes.io/name": "cgwatch"}}
        body = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        method, path = ("PUT", self._path) if lease else ("POST", self._collection)
        self._api.request(method, path, Lease, body)
