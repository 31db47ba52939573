"""How a topic declares a plot of its counters over time."""

from collections.abc import Mapping
from typing import Literal, NamedTuple


class Curve(NamedTuple):
    """The page draws it for each container, and `explain` for the topic's findings. A total is shown per second."""

    counter: str
    title: str
    unit: Literal["cores", "bytes", "count", "share"]
    column: str | None = None  # the heading of its value over the whole span, in the page's table
    limit_counter: str | None = None
    limit_title: str = "Limit"
    limit_divisor: float = 1  # brings the limit to the same unit
    reasons: tuple[str, ...] | None = None  # the findings that it explains; None for all of the topic's
    has_lane: bool = False  # the page's timeline shows the node's highest too
    is_rare: bool = False  # the page leaves it out where it is zero throughout

    def limit(self, values: Mapping[str, float]) -> float | None:
        """Return the limit among a point's values: infinite for none, and None if it is unknown."""
        found = values.get(self.limit_counter or "")
        return None if found is None else found / self.limit_divisor
