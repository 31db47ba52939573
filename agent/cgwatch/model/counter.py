"""How a topic declares a number that history keeps for each container."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from cgwatch.model.report import Row

CounterKind = Literal["total", "peak", "floor", "last", "peak_rate"]
"""What is kept for a span: the increase of a running total; the highest, lowest or latest value of a level; or the
fastest increase per second of a running total between two samples."""

ReadRow = Callable[[Row], float | None]


@dataclass(frozen=True, slots=True)
class Counter:
    """One named number in the history. Stored history is found by the name, so a released name never changes.

    The name ends with the unit. Values in `_s`, `_cores` and `_share` are kept to a millionth, and all others as whole
    numbers. A total named RESOURCE_stalled_s is the time that the container lost to that resource.
    """

    name: str
    kind: CounterKind
    read: ReadRow | None = None  # 0 or more, None for unknown, or infinity for unlimited; by default row.totals[name]
    weight: ReadRow | None = None  # a total's increase is multiplied by this, as a count of periods is by their length
    each_sample: bool = False  # read a peak or floor at every sample, and not only every 20 seconds
    ranks_neighbours: bool = False  # the frames of an incident include the pods that have the most of this

    def of(self, row: Row) -> float | None:
        """Return the counter's present value in this row."""
        return self.read(row) if self.read else row.totals.get(self.name)
