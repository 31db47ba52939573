"""What the evidence says that one request or limit should be, and the answer that `recommend/` gives."""

from typing import Literal

from msgspec import Struct

from cgwatch.model.field import Field

Scaler = Literal["HPA", "VPA"]
CapCode = Literal["limit-range", "quota", "node-room", "node-size", "heap", "deepest-cut", "ceiling", "node-budget"]
RefusalCode = CapCode | Literal["fits", "unknown", "harmed", "growing", "guaranteed", "HPA", "VPA"]


class Need(Struct, frozen=True, kw_only=True):
    """What the evidence says that one request or limit must be.

    Amounts are millicores or bytes, and are not rounded.
    """

    field: Field
    at_least: float  # with a margin for what the evidence cannot show
    at_most: float | None = None  # it could not use more than this
    cause: str  # a word of the finding's, such as limit-too-low, spikes or leak
    span_s: float  # how long the evidence covers
    is_harmed: bool = False  # it is stalled or killed at its present value, so even a small raise is worth making
    unknown: tuple[str, ...] = ()  # what was not seen and could call for more, such as "OOM kills". Each forbids a cut
    growth_bytes_per_s: float | None = None  # if its memory still grows, no value is a cure


class Cap(Struct, frozen=True):
    """One constraint that forbids a value, such as the node's room or a quota."""

    code: CapCode
    text: str  # words that follow "but", such as "LimitRange small allows at most 100m as the CPU limit"


class Recommendation(Struct, frozen=True, kw_only=True):
    """A value to set, in millicores or bytes. `rules.resize.valid_edits` keeps the pod in its QoS class with it."""

    need: Need
    present: int | None
    wanted: int  # what the need alone asks for
    value: int
    cap: Cap | None = None  # what held `value` back from `wanted`
    scaler: Scaler | None = None  # it acts on this resource too

    @property
    def buys_s(self) -> float | None:
        """How much later a container whose memory keeps growing reaches the new limit than the present one."""
        rate = self.need.growth_bytes_per_s
        return (self.value - self.present) / rate if rate and self.present else None


class Refusal(Struct, frozen=True, kw_only=True):
    """Why no new value is recommended. The code `fits` means that nothing is wrong with the present one."""

    need: Need
    present: int | None
    wanted: int
    code: RefusalCode
    cap: Cap | None = None  # if `code` is a cap's
