"""The four values that size a container: its request and its limit, for CPU and for memory."""

from typing import Final, Literal

Field = Literal["cpu-limit", "cpu-request", "memory-limit", "memory-request"]
FIELDS: Final[tuple[Field, ...]] = ("cpu-limit", "cpu-request", "memory-limit", "memory-request")


def resource_of(field: Field) -> str:
    return field.partition("-")[0]


def is_limit(field: Field) -> bool:
    return field.endswith("limit")
