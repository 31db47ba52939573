"""What the engine publishes each tick. Immutable, so other threads may read it."""

from typing import Literal

from msgspec import Struct

from cgwatch.model.cgroup import Driver
from cgwatch.model.finding import Finding, Reason, Subject
from cgwatch.model.frame import PodFeed
from cgwatch.model.host import Host, NodeInfo
from cgwatch.model.receipt import Receipt
from cgwatch.model.sample import Sample


class Row(Struct, frozen=True, gc=False):
    """A running container or a pod's cgroup. The same object stands in each report until something in it changes."""

    subject: Subject
    cgroup: str
    sample: Sample
    cpu_limit_cores: float | None  # effective; infinite for none
    memory_limit_bytes: float | None
    stalled_s: float | None = None
    oom_kills: int | None = None


class Skipped(Struct, frozen=True):
    """A check that could not run, in whole or in part."""

    check: str
    reasons: tuple[Reason, ...]
    why: str
    failed: bool = False  # it raised: a defect of ours


class Change(Struct, frozen=True):
    kind: Literal["opened", "changed", "closed"]  # changed: in severity, cause or muting
    finding: Finding
    wall_s: float


class Report(Struct, frozen=True, kw_only=True):
    monotonic_s: float
    wall_s: float
    age_s: float  # since the first frame
    host: Host
    node_info: NodeInfo | None
    kubelet_driver: Driver | None
    runtime_driver: Driver | None
    pod_feed: PodFeed
    containers: tuple[Row, ...]
    pods: tuple[Row, ...]
    findings: tuple[Finding, ...]  # open; worst first
    pending: frozenset[Reason]  # suspected, but not yet held or confirmed: no all-clear for these
    closed: tuple[Change, ...]  # within the last hour
    checks: tuple[str, ...]
    skipped: tuple[Skipped, ...]
    changes: tuple[Change, ...]  # in this tick
    receipts: tuple[Receipt, ...]  # in this tick
