"""Kubernetes resource quantities."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from cgwatch.model.text import format_cores

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], start=-3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", start=1)},
}
_WRITTEN_SUFFIXES = ("Ti", "Gi", "G", "Mi", "M", "Ki")
_QUANTITY = re.compile(r"([+-]?(?:[0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40}))(?:[eE]([+-]?[0-9]{1,10})|([A-Za-z]{0,2}))")


class OutOfRangeError(ValueError):
    """Something that the API server accepts, but that is too large or too small for us to work with."""


@lru_cache(maxsize=512)
def parse_quantity(text: str) -> Fraction:
    """Return the exact value of a Kubernetes quantity. Raises ValueError for what the API server would refuse."""
    match = _QUANTITY.fullmatch(text.strip())
    if match is None or (match[2] is None and match[3] not in _SUFFIXES):
        raise ValueError(f"{text!r} is not a quantity such as 500m, 2, 129M or 1.5Gi")
    if abs(int(match[2] or 0)) > 99:
        raise OutOfRangeError(f"the quantity {text!r} is out of range")
    scale = _SUFFIXES[match[3]] if match[2] is None else Fraction(10) ** int(match[2])
    return Fraction(match[1]) * scale


@lru_cache(maxsize=512)
def to_millicores(text: str) -> int:
    """Parse a quantity, and round it up to a whole number as the kubelet does."""
    return math.ceil(parse_quantity(text) * 1000)


@lru_cache(maxsize=512)
def to_bytes(text: str) -> int:
    """Parse a quantity, and round it up to a whole number as the kubelet does."""
    return math.ceil(parse_quantity(text))


def to_amount(resource: str, text: str) -> int:
    """Parse a quantity of `cpu` into millicores, and one of anything else into bytes."""
    return to_millicores(text) if resource == "cpu" else to_bytes(text)


def to_quantity(resource: str, value: int) -> str:
    """Spell millicores of `cpu`, or bytes of anything else, as an exact quantity. `format_bytes` may round."""
    if resource == "cpu":
        return format_cores(value / 1000)
    suffix = next((each for each in _WRITTEN_SUFFIXES if value and value % _SUFFIXES[each] == 0), "")
    return f"{value // _SUFFIXES[suffix]}{suffix}"
