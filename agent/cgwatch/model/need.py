"""What the evidence says that one request or limit should be. Only `recommend/` turns that into a value."""

from msgspec import Struct

from cgwatch.model.field import Field


class Need(Struct, frozen=True, kw_only=True):
    """Amounts are millicores or bytes, and are not rounded."""

    field: Field
    at_least: float  # with a margin for what the evidence cannot show
    at_most: float | None = None  # it could not use more than this
    cause: str  # a word of the finding's, such as limit-too-low, spikes or leak
    span_s: float  # how long the evidence covers
    is_harmed: bool = False  # it is stalled or killed at its present value, so even a small raise is worth making
    unknown: tuple[str, ...] = ()  # what was not seen and could call for more, such as "OOM kills". Each forbids a cut
    growth_bytes_per_s: float | None = None  # if its memory still grows, no value is a cure
