"""The outcome of one resize."""

from typing import Literal

from msgspec import Struct

from cgwatch.model.finding import Subject

ReceiptOutcome = Literal["landed", "failed", "superseded", "deleted"]


class Receipt(Struct, frozen=True):
    subject: Subject
    generation: int | None
    outcome: ReceiptOutcome  # deleted: the pod went in mid-resize
    latency_s: float
    message: str
    muted: bool = False  # ResizeNotLanded is muted for this pod
    workload_uid: str | None = None
