"""A PersistentVolumeClaim and what surrounds it, cut down to what a resize touches."""

from typing import Literal

from msgspec import Struct


class Filesystem(Struct, frozen=True):
    """The kubelet's last measurement of a mounted claim."""

    node: str
    pod: str
    size_bytes: int
    used_bytes: int | None = None
    inodes: int | None = None
    measured_at: str | None = None  # by the node's clock, so it is only ever compared with itself


class ClaimTemplate(Struct, frozen=True):
    """The entry of a StatefulSet's volumeClaimTemplates from which a claim was made."""

    stateful_set: str
    index: int
    request_bytes: int


class VolumeClaim(Struct, frozen=True, kw_only=True):
    """A claim with its volume, class and filesystem. None means unknown, or that the field does not apply."""

    namespace: str
    name: str
    request_bytes: int
    phase: str = "Bound"
    allocated_bytes: int | None = None  # the most that was ever asked of the driver
    capacity_bytes: int | None = None
    volume_bytes: int | None = None  # the PersistentVolume's
    filesystem_type: str | None = None
    storage_class: str | None = None
    expandable: bool | None = None
    waits_for: Literal["controller", "node"] | None = None
    error: str | None = None
    template: ClaimTemplate | None = None
    mounted_by: tuple[str, ...] = ()
    filesystem: Filesystem | None = None
    unmeasured_why: str | None = None
    measurement_due: bool = False  # asking again may bring one
    unread: tuple[str, ...] = ()  # why other objects could not be read
