"""The whole result of one tick: nothing above the engine sees more. Immutable, so other threads may read it."""

from typing import Literal

from msgspec import Struct

from cgwatch.model.cgroup import Driver
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.doubt import Doubt, Skipped
from cgwatch.model.explanation import ContainerExplanation
from cgwatch.model.finding import Finding, Reason, Subject
from cgwatch.model.frame import PodFeed
from cgwatch.model.host import Host, NodeInfo
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.receipt import Receipt
from cgwatch.model.sample import Sample
from cgwatch.model.verification import Verification


class Row(Struct, frozen=True, gc=False):
    """A running container or a pod's cgroup. The same object stands in each report until something in it changes."""

    subject: Subject
    cgroup: str
    sample: Sample
    cpu_limit_cores: float | None  # effective; infinite for none
    memory_limit_bytes: float | None
    totals: dict[str, float] = {}  # the counters that topics keep for it
    spec: Container | None = None  # what the pod says of it

    @property
    def resources(self) -> Resources:
        """The requests and limits that the kubelet says are in force, or else those of the spec."""
        return (self.spec.status or self.spec.spec) if self.spec else Resources()

    @property
    def oom_kills(self) -> int | None:
        """The number of OOM kills, or None if unknown. A container's count includes its earlier runs."""
        return int(self.totals["oom_kills"]) if "oom_kills" in self.totals else self.sample.oom_kills

    @property
    def stalled_s(self) -> dict[str, float]:
        """The running total of each resource whose stall can be told."""
        return {
            key.removesuffix("_stalled_s"): value for key, value in self.totals.items() if key.endswith("_stalled_s")
        }


class AskedPod(Struct, frozen=True):
    """A pod, or a cgroup without one, that matches the question's focus."""

    subject: Subject
    pod: Pod | None


class FindingChange(Struct, frozen=True):
    kind: Literal["opened", "changed", "closed"]  # changed: in severity, cause or muting
    finding: Finding
    wall_s: float


class Report(Struct, frozen=True, kw_only=True):
    monotonic_s: float
    wall_s: float
    age_s: float  # since the first report on this question
    watched_s: float = 0.0  # since the engine started, or the agent whose checkpoint it started from
    is_copy: bool = False
    host: Host
    node_info: NodeInfo | None
    kubelet_driver: Driver | None = None
    runtime_driver: Driver | None = None
    pod_feed: PodFeed
    containers: tuple[Row, ...]
    pods: tuple[Row, ...]
    stopped: tuple[Row, ...] = ()  # containers that are down and have totals; their rows hold nothing else
    node_totals: dict[str, float] = {}  # the counters that topics keep for the node
    findings: tuple[Finding, ...]  # open; worst first
    pending: frozenset[Reason]  # suspected, but not yet held or confirmed
    closed: tuple[FindingChange, ...]  # within the last hour
    checks: tuple[str, ...]
    reasons: frozenset[Reason] = frozenset()  # those that the checks look for
    skipped: tuple[Skipped, ...] = ()
    doubts: tuple[Doubt, ...] = ()  # with any of these, the lack of a finding is no all-clear
    changes: tuple[FindingChange, ...]  # in this tick
    receipts: tuple[Receipt, ...]  # in this tick

    # The rest is there only if the Question asks for it.
    diagnoses: dict[Subject, tuple[Diagnosis, ...]] = {}  # one for each resource, worst first
    asked_pods: tuple[AskedPod, ...] = ()
    is_waiting: bool = False  # for something that would make an explanation better
    explanations: tuple[ContainerExplanation, ...] = ()  # only in the last report
    verifications: tuple[Verification, ...] = ()
    capabilities: dict[str, object] | None = None
