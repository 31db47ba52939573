"""What a namespace's LimitRanges and ResourceQuotas allow."""

from collections.abc import Iterator

from msgspec import Struct

from cgwatch.model.field import Field
from cgwatch.model.pod import Pod
from cgwatch.model.verification import name_of, show_amount
from cgwatch.rules.expected import amount, spec_total
from cgwatch.rules.resize import (
    request_and_limit,
)


class Range(Struct, frozen=True):
    """One resource of one item of a LimitRange, in millicores or bytes."""

    name: str
    per_pod: bool  # else for each container
    resource: str
    least: int | None = None
    most: int | None = None
    most_ratio: float | None = None  # of the limit to the request


class Allowance(Struct, frozen=True):
    """What is left of one value of a ResourceQuota."""

    name: str
    field: Field
    left: int


class Bounds(Struct, frozen=True):
    ranges: tuple[Range, ...] = ()
    allowances: tuple[Allowance, ...] = ()


def violation(before: Pod, after: Pod, bounds: Bounds, replicas: int) -> str | None:
    """Why that many pods may not make this change, in words that follow "but"."""
    for each in bounds.allowances:
        growth = replicas * (_total(after, each.field) - _total(before, each.field))
        if growth > max(0, each.left):
            left = show_amount(each.field, max(0, each.left))
            return f"ResourceQuota {each.name} has only {left} of {name_of(each.field)}s left"
    return next((why for each in bounds.ranges for why in _outside(before, after, each)), None)


def _total(pod: Pod, field: Field) -> int:
    return total if isinstance(total := spec_total(pod, field), int) else 0


def _outside(before: Pod, after: Pod, allowed: Range) -> Iterator[str]:
    fields, says = request_and_limit(allowed.resource), f"LimitRange {allowed.name} allows"
    if allowed.per_pod:
        levels = [[_total(pod, field) or None for field in fields] for pod in (before, after)]
        pairs = [(levels[0], levels[1])]
    else:
        specs = zip(before.containers, after.containers, strict=True)
        pairs = [([amount(a.spec, f) for f in fields], [amount(b.spec, f) for f in fields]) for a, b in specs]
    for old, new in pairs:
        for field, value in zip(fields, new, strict=True) if old != new else ():
            whose = f"{name_of(field)} for a {'pod' if allowed.per_pod else 'container'}"
            if value and allowed.most is not None and value > allowed.most:
                yield f"{says} at most {show_amount(field, allowed.most)} as the {whose}"
            if value and allowed.least is not None and value < allowed.least:
                yield f"{says} no less than {show_amount(field, allowed.least)} as the {whose}"
        request, limit = new
        if old != new and request and limit and allowed.most_ratio and limit > allowed.most_ratio * request:
            yield f"{says} a {name_of(fields[1])} of at most {allowed.most_ratio:g} times the request"
