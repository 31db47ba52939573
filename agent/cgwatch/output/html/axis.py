"""The time axis that everything on the page shares."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

_DAY_S = 86400
_TICKS_S = (1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_MOST_TICKS = 5
_LAST_TICK_SHARE = 0.97  # its label needs room


class Axis(NamedTuple):
    start_wall_s: float
    end_wall_s: float
    is_relative: bool = False  # its times are seconds from 0, for a close look at a few of them

    @property
    def span_s(self) -> float:
        return self.end_wall_s - self.start_wall_s

    def share(self, wall_s: float) -> float:
        """Return a time's place on the axis, from 0 to 1. A time outside the axis is put at the nearer end."""
        return min(1.0, max(0.0, (wall_s - self.start_wall_s) / max(self.span_s, 1e-3)))

    def time(self, wall_s: float) -> str:
        """Spell a time in UTC, such as 03:10:22. The date is added if the axis covers more than one."""
        is_one_day = len({each // _DAY_S for each in (self.start_wall_s, self.end_wall_s, wall_s)}) == 1
        return utc(wall_s, "%H:%M:%S" if is_one_day else "%b %d %H:%M:%S")

    def ticks(self) -> list[tuple[float, str]]:
        """Return a few round times on the axis, with their labels."""
        if self.is_relative:
            return [(part * self.span_s, f"{part * self.span_s:.3g}s") for part in (0, 0.25, 0.5, 0.75)]
        least_s = self.span_s / _MOST_TICKS
        step_s = next((each for each in _TICKS_S if each >= least_s), math.ceil(least_s / _DAY_S) * _DAY_S)
        first_s = math.ceil(self.start_wall_s / step_s) * step_s
        return [
            (wall_s, utc(wall_s, "%H:%M:%S" if step_s < 60 else "%H:%M" if wall_s % _DAY_S else "%b %d"))
            for wall_s in range(first_s, math.floor(self.start_wall_s + _LAST_TICK_SHARE * self.span_s) + 1, step_s)
        ]


def utc(wall_s: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(wall_s, UTC).strftime(form)
