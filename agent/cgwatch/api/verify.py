"""What `verify -o json` prints: for a pod, for several, for a plan and for a volume."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct, field

from cgwatch.api.common import FindingEntry, Versioned, entry_of, finding_entry
from cgwatch.model.field import Field, resource_of
from cgwatch.model.finding import Finding
from cgwatch.model.pod import Pod
from cgwatch.model.sample import UNLIMITED, Limit
from cgwatch.model.verification import KernelValue, Landing, LandingOutcome, Layers, Plan, PlanOutcome, Prediction
from cgwatch.model.volume import Filesystem, VolumeClaim
from cgwatch.topics.volume import VolumeNote, VolumeResult


class LayersEntry(Struct, frozen=True):
    """One value of one container, or of the pod, from its spec down to the kernel."""

    container: str | None
    value: Field
    unit: Literal["millicores", "bytes"]
    spec: int | None
    allocated: int | None
    status: int | None
    pod_cgroup: KernelValue | None
    container_cgroup: KernelValue | None
    effective: Limit
    state: str
    note: str | None


class PodDocument(Versioned):
    namespace: str
    pod: str
    pod_uid: str
    generation: int | None


class VerifyDocument(PodDocument):
    """Whether the kernel holds what one pod declares."""

    outcome: LandingOutcome
    message: str
    values: list[LayersEntry]
    findings: list[FindingEntry]


class VerifySummaryDocument(Versioned):
    """One outcome for all the pods that were asked about, from `-o json-summary`."""

    outcome: LandingOutcome
    message: str
    pods: list[VerifyDocument]
    note: str | None = None
    replicas: int | None = None
    differ_from_template: Mapping[str, Sequence[str]] = {}


class PlannedValue(Struct, frozen=True):
    """One value that a plan changes, in millicores or bytes."""

    value: Field
    before: int | None = field(name="from")
    after: int = field(name="to")


class PlanDocument(PodDocument):
    """What would come of the resize in `--plan`."""

    container: str | None
    outcome: PlanOutcome
    changes: list[PlannedValue]
    predictions: list[Prediction]
    notes: list[str]
    command: str | None


class VolumeDocument(Versioned):
    """Whether the resize of a PersistentVolumeClaim reached its filesystem."""

    namespace: str
    claim: str
    outcome: LandingOutcome | Literal["allowed", "refused"]
    message: str
    request_bytes: int
    volume_bytes: int | None
    capacity_bytes: int | None
    filesystem: Filesystem | None
    storage_class: str | None
    expandable: bool | None
    findings: list[FindingEntry]
    notes: tuple[VolumeNote, ...]


def verify_document(
    pod: Pod, landing: Landing, values: Sequence[Layers], findings: Sequence[Finding]
) -> VerifyDocument:
    entries = [_layers_entry(each) for each in values]
    return entry_of(VerifyDocument, _head(pod), landing, values=entries, findings=list(map(finding_entry, findings)))


def plan_document(pod: Pod, plan: Plan) -> PlanDocument:
    changes = [PlannedValue(*each) for each in plan.changes]
    return entry_of(PlanDocument, _head(pod), plan, changes=changes, command=plan.fix and plan.fix.command)


def volume_document(claim: VolumeClaim, result: VolumeResult) -> VolumeDocument:
    findings = [finding_entry(result.finding)] if result.finding else []
    return entry_of(VolumeDocument, claim, result, claim=claim.name, findings=findings)


def _head(pod: Pod) -> PodDocument:
    return PodDocument(pod.namespace, pod.name, pod.uid, pod.generation)


def _layers_entry(layers: Layers) -> LayersEntry:
    unit = "millicores" if resource_of(layers.field) == "cpu" else "bytes"
    spec = None if layers.spec == UNLIMITED else layers.spec
    return entry_of(LayersEntry, layers, value=layers.field, unit=unit, spec=spec)
