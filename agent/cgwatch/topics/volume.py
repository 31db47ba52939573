"""Did a claim's resize reach its filesystem?"""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cgwatch.model.finding import Finding, Fix, Severity, Subject
from cgwatch.model.quantity import to_quantity
from cgwatch.model.text import compact_json, format_bytes, shell
from cgwatch.model.volume import ClaimTemplate, Filesystem, VolumeClaim

_MIB = 1 << 20
_INODE_BYTES = 256
_XFS_LOG_BYTES = 64 * _MIB
_XFS_LEAST_BYTES = 300 * _MIB  # a mkfs.xfs that makes such a log refuses a smaller device


class VolumeNote(Struct, frozen=True):
    """Worth knowing before the next resize, and no fault now."""

    topic: Literal["not-expandable", "shrink", "template", "unread"]
    message: str
    fix: Fix | None = None


class VolumeResult(Struct, frozen=True):
    outcome: Literal["landed", "failed", "pending", "unknown", "allowed", "refused"]  # the last two answer a plan
    message: str
    finding: Finding | None = None
    notes: tuple[VolumeNote, ...] = ()

    @property
    def rests_on_measurement(self) -> bool:
        """The kubelet's figure may be two minutes old, so this is believed only of a fresh one."""
        return self.finding is not None and self.finding.cause == "filesystem"


def least_filesystem_bytes(device_bytes: int, inodes: int | None = None, filesystem_type: str | None = None) -> int:
    """The smallest size that a filesystem which fills this device may report."""
    # The densest default of mke2fs is an inode for each 4 KiB. XFS reports more, but makes them only when needed.
    inode_tables_bytes = min(device_bytes // 16, inodes * _INODE_BYTES if inodes else device_bytes)
    journal_bytes = min(_XFS_LOG_BYTES, max(device_bytes // 8, 5 * _MIB))
    if filesystem_type not in ("ext2", "ext3", "ext4") and device_bytes >= _XFS_LEAST_BYTES:
        journal_bytes = _XFS_LOG_BYTES
    # Bitmaps, descriptors and their reserve, and the larger journal of a large filesystem.
    return max(0, device_bytes - inode_tables_bytes - journal_bytes - device_bytes // 50)


class VolumeCheck:
    def __init__(self, claim: VolumeClaim) -> None:
        self._claim = claim

    def verify(self, earlier: VolumeClaim | None = None) -> VolumeResult:
        """`earlier` is the first look at the claim, which may tell what it has grown from."""
        claim = self._claim
        if claim.phase != "Bound" or claim.capacity_bytes is None:
            verdict = VolumeResult("unknown", f"The claim is {claim.phase}: it has no volume to compare.")
        elif claim.request_bytes > claim.capacity_bytes:
            verdict = self._growing(claim.capacity_bytes)
        else:
            verdict = self._settled(earlier or claim)
        notes = [*self._shrink_note(), *self._template_note(claim.request_bytes), *self._unread_notes()]
        if claim.expandable is False and not (verdict.finding and verdict.finding.cause == "not-expandable"):
            notes.insert(0, VolumeNote("not-expandable", f"{self._why_not_expandable()}.", self._allow_expansion()))
        return replace(verdict, notes=tuple(notes))

    def plan(self, size_bytes: int) -> VolumeResult:
        """What the API server would say to this request."""
        claim, size = self._claim, format_bytes(size_bytes)
        notes = tuple(self._unread_notes())
        if size_bytes == claim.request_bytes:
            return VolumeResult("allowed", f"The claim already asks for {size}.", notes=notes)
        if claim.phase != "Bound" or claim.capacity_bytes is None:
            return VolumeResult(
                "refused", f"The claim is {claim.phase}, and only a bound one can be resized.", notes=notes
            )
        if size_bytes < claim.request_bytes and size_bytes <= claim.capacity_bytes:
            note = VolumeNote(
                "shrink", "A volume cannot shrink.", Fix("Make a smaller claim and copy the data into it.")
            )
            message = f"{size} would shrink a claim that holds {format_bytes(claim.capacity_bytes)}."
            return VolumeResult("refused", message, notes=(note, *notes))
        if size_bytes < claim.request_bytes:
            message = f"{size} takes back part of a growth that has not landed; Kubernetes allows that from 1.32."
            return VolumeResult("allowed", message, notes=notes)
        if claim.expandable is False:
            note = VolumeNote("not-expandable", f"{self._why_not_expandable()}.", self._allow_expansion())
            return VolumeResult("refused", f"The claim cannot grow to {size}.", notes=(note, *notes))
        if claim.expandable is None:
            return VolumeResult("unknown", "Whether the claim's class allows expansion could not be read.", notes=notes)
        message = f"The claim may grow to {size}, if its driver and any quota have the room."
        return VolumeResult("allowed", message, notes=(*self._template_note(size_bytes), *notes))

    def _holds(self, filesystem: Filesystem, size_bytes: int) -> bool:
        return filesystem.size_bytes >= self._least_bytes(size_bytes)

    def _least_bytes(self, size_bytes: int) -> int:
        filesystem = self._claim.filesystem
        return least_filesystem_bytes(
            size_bytes, filesystem.inodes if filesystem else None, self._claim.filesystem_type
        )

    def _settled(self, earlier: VolumeClaim) -> VolumeResult:
        """The status says that the claim has what it asks for."""
        claim, filesystem = self._claim, self._claim.filesystem
        capacity = format_bytes(claim.capacity_bytes)
        if filesystem is None:
            why = claim.unmeasured_why or "it was not measured"
            return VolumeResult("unknown", f"The claim's status says {capacity}, but its filesystem is unknown: {why}.")
        size = format_bytes(filesystem.size_bytes)
        if self._holds(filesystem, claim.request_bytes):
            return self._large_enough(filesystem, earlier)
        message = f"The claim's status says {capacity}, but the filesystem on {filesystem.node} holds only {size}."
        text = (
            f"On {filesystem.node}, check that the device has grown (lsblk), then grow the filesystem on it: "
            "resize2fs DEVICE for ext4, xfs_growfs MOUNTPOINT for XFS. Both work while it is mounted."
        )
        return self._found("failed", "filesystem", message, Fix(text))

    def _large_enough(self, filesystem: Filesystem, earlier: VolumeClaim) -> VolumeResult:
        """A filesystem within the allowance for overhead may also be that of a slightly smaller device."""
        claim, size = self._claim, format_bytes(filesystem.size_bytes)
        message = f"The claim asks for {format_bytes(claim.request_bytes)}, and {size} is mounted."
        has_grown = earlier.filesystem is not None and earlier.filesystem.size_bytes < filesystem.size_bytes
        if has_grown or filesystem.size_bytes >= claim.request_bytes:
            return VolumeResult("landed", message)
        for old_bytes in filter(
            None, (earlier.capacity_bytes, claim.template.request_bytes if claim.template else None)
        ):
            if filesystem.size_bytes <= old_bytes < claim.request_bytes:
                why = f"The size cannot prove the growth from {format_bytes(old_bytes)}: overhead may take more."
                return VolumeResult("unknown", f"{message} {why} Compare `df` in the pod with its earlier output.")
        return VolumeResult("landed", f"{message} If it had {size} or more before, the size cannot prove that it grew.")

    def _growing(self, capacity_bytes: int) -> VolumeResult:
        claim, filesystem = self._claim, self._claim.filesystem
        asks = f"The claim asks for {format_bytes(claim.request_bytes)} and has {format_bytes(capacity_bytes)}"
        events = self._command("describe", "pvc", claim.name)
        if claim.error:
            fix = Fix("Remove the cause, or ask for less: any request above the present capacity is allowed.", events)
            return self._found("failed", "error", f"{asks}; the resize failed: {claim.error.rstrip('.')}.", fix)
        # A share of a larger filesystem, as with NFS, reports the whole of it and proves nothing.
        ceiling_bytes = max(claim.request_bytes, claim.volume_bytes or 0)
        if (
            filesystem
            and capacity_bytes < filesystem.size_bytes <= ceiling_bytes
            and self._holds(filesystem, claim.request_bytes)
        ):
            size = format_bytes(filesystem.size_bytes)
            return VolumeResult("landed", f"{asks} by its status, which lags: the filesystem has grown to {size}.")
        if claim.waits_for == "node" and not claim.mounted_by:
            fix = Fix("Start a pod that mounts the claim.")
            return self._found("pending", "not-mounted", f"{asks}; its filesystem grows when it is next mounted.", fix)
        if claim.waits_for == "node":
            pod = claim.mounted_by[0]
            fix = Fix(f"Wait for the kubelet. If the driver cannot grow a volume in use, recreate pod {pod}.", events)
            return self._found("pending", "node", f"{asks}; the volume has grown, and its filesystem is next.", fix)
        if claim.expandable is False and claim.waits_for is None:
            message = f"{asks}. {self._why_not_expandable()}."
            return self._found("failed", "not-expandable", message, self._allow_expansion())
        step = "the driver is growing the volume" if claim.waits_for else "no driver has taken up the request yet"
        fix = Fix("Wait. If it lasts, read the claim's events: a volume with no driver must be grown by hand.", events)
        return self._found("pending", "controller", f"{asks}; {step}.", fix)

    def _found(self, outcome: Literal["failed", "pending"], cause: str, message: str, fix: Fix) -> VolumeResult:
        claim, filesystem = self._claim, self._claim.filesystem
        severity: Severity = "warning" if outcome == "failed" else "info"
        finding = Finding(
            reason="VolumeResizeNotLanded",
            subject=Subject(claim.namespace, filesystem.pod if filesystem else next(iter(claim.mounted_by), None)),
            resource="storage",
            cause=cause,
            severity=severity,
            message=message,
            evidence={
                "claim": claim.name,
                "request_bytes": claim.request_bytes,
                "capacity_bytes": claim.capacity_bytes,
                "filesystem_bytes": filesystem and filesystem.size_bytes,
                "least_filesystem_bytes": self._least_bytes(claim.request_bytes),
            },
            fix=fix,
        )
        return VolumeResult(outcome, message, finding)

    def _why_not_expandable(self) -> str:
        if not self._claim.storage_class:
            return "The claim has no storage class, and only one with a class can grow"
        return f"Storage class {self._claim.storage_class} does not set allowVolumeExpansion, so its claims cannot grow"

    def _allow_expansion(self) -> Fix:
        if not self._claim.storage_class:
            return Fix("To grow, make a larger claim and copy the data into it.")
        patch = ("patch", "storageclass", self._claim.storage_class, "-p", '{"allowVolumeExpansion":true}')
        return Fix("If its driver can grow volumes, allow it.", shell("kubectl", *patch))

    def _shrink_note(self) -> Iterator[VolumeNote]:
        claim = self._claim
        request = format_bytes(claim.request_bytes)
        if claim.allocated_bytes and claim.request_bytes < claim.allocated_bytes:
            before = format_bytes(claim.allocated_bytes)
            yield VolumeNote(
                "shrink", f"The request was lowered from {before} to {request}. What has grown stays grown."
            )
        elif claim.capacity_bytes and claim.request_bytes < claim.capacity_bytes:
            capacity = format_bytes(claim.capacity_bytes)
            yield VolumeNote(
                "shrink", f"The claim asks for {request} and keeps {capacity}: a volume never shrinks to fit."
            )

    def _template_note(self, size_bytes: int) -> Iterator[VolumeNote]:
        template = self._claim.template
        if template is None or template.request_bytes == size_bytes:
            return
        size, old = format_bytes(size_bytes), format_bytes(template.request_bytes)
        makes = f"StatefulSet {template.stateful_set} makes its claims with {old}"
        if template.request_bytes < size_bytes:
            message = f"{makes}, not {size}, so a new replica would get the old size."
            yield VolumeNote("template", message, self._recreate(template, size_bytes))
        else:
            requests = {"storage": to_quantity("storage", template.request_bytes)}
            patch = compact_json({"spec": {"resources": {"requests": requests}}})
            fix = Fix("Grow the claim.", self._command("patch", "pvc", self._claim.name, "-p", patch))
            yield VolumeNote(
                "template", f"{makes}, but this one keeps {size}: a template changes no existing claim.", fix
            )

    def _recreate(self, template: ClaimTemplate, size_bytes: int) -> Fix:
        name, saved = template.stateful_set, f"statefulset-{template.stateful_set}.yaml"
        path = f"/spec/volumeClaimTemplates/{template.index}/spec/resources/requests/storage"
        patch = compact_json([{"op": "replace", "path": path, "value": to_quantity("storage", size_bytes)}])
        read = self._command("get", "statefulset", name, "-o", "yaml")
        edit = self._command("patch", "--local", "-f", "-", "--type=json", "-p", patch, "-o", "yaml")
        steps = (
            f"{read} | {edit} > {shell(saved)}",
            shell("test", "-s", saved),  # a pipe hides the failure of its first half
            self._command("delete", "statefulset", name, "--cascade=orphan"),
            self._command("create", "-f", saved),
        )
        text = (
            "volumeClaimTemplates cannot be edited. Save the StatefulSet with the new size, delete it while its pods "
            "and claims stay, and create it again. Put the size into its manifest or chart too."
        )
        return Fix(text, " && ".join(steps))

    def _unread_notes(self) -> Iterator[VolumeNote]:
        return (VolumeNote("unread", why) for why in self._claim.unread)

    def _command(self, *words: str) -> str:
        return shell("kubectl", "-n", self._claim.namespace, *words)
