"""What the user may choose, and how the rules for both resources count time."""

from typing import NamedTuple

from cgwatch.sizing.history import DAY_S, Grid, Window

_LEAST_JUDGED_S = 1800


class Policy(NamedTuple):
    stall_target_share: float = 0.01
    remove_cpu_limits: bool = False
    min_history_s: float | None = None

    def needed_history_s(self, grid: Grid) -> float:
        """Unless given, a day; or half of the span, where the user asked for a short one."""
        return min(DAY_S, grid.span_s / 2) if self.min_history_s is None else self.min_history_s


def share_of(time_s: float | None, window: Window, grid: Grid) -> float | None:
    """As a share of the time observed. A pod that was there for moments counts for longer, or start-ups would rule."""
    if time_s is None:
        return None
    return min(1.0, time_s / max(window.observed_s, min(grid.window_s, _LEAST_JUDGED_S)))


def percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 <= share < 0.0995 else f"{share:.0%}"
