"""The outcome of one resize."""

from typing import Literal

from msgspec import Struct

from cgwatch.model.finding import Subject


class Receipt(Struct, frozen=True):
    subject: Subject
    generation: int | None
    outcome: Literal["landed", "failed", "superseded", "deleted"]  # deleted: the pod went in mid-resize
    latency_s: float
    message: str


class ResizeHistory:
    """What the engine remembers of one pod's resizes."""
