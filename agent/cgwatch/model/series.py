"""How a topic declares its Prometheus series."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from cgwatch.model.report import Row
from cgwatch.model.sample import UNLIMITED

US_PER_S = 1e6


class Family(NamedTuple):
    name: str  # after cgwatch_container_ or cgwatch_pod_; a counter if it ends in _total
    help: str
    value: Callable[[Row], float | None]
    level: Literal["standard", "full"] = "full"  # the least at which it is exported
    standard_if: Callable[[Row], object] | None = None  # a `full` series that these rows have at `standard` too
    for_pods: bool = True


def of_sample(name: str, divisor: float | None = None) -> Callable[[Row], float | None]:
    """Return a function that reads this field of a row's sample, divided by `divisor`."""

    def value(row: Row) -> float | None:
        raw: int | Literal["max"] | None = getattr(row.sample, name)
        if raw is None:
            return None
        return math.inf if raw == UNLIMITED else raw / divisor if divisor else raw

    return value
