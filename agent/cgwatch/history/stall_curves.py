"""Each container's stalls over time, as the findings measure them.

The kernel's counters alone understate some stalls: pressure is averaged over CPUs, and a long step of the history
dilutes a short incident. A diagnosis corrects for both, so its figure is plotted wherever there is one.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from cgwatch.history.timeline import Series, Stretch
from cgwatch.model.finding import Subject
from cgwatch.model.past import PastFinding
from cgwatch.model.report import Report

_MOST_STRETCHES = 2000


class StallCurves:
    """Give it every report of a look that asks for diagnoses, and then ask for each container's curves."""

    def __init__(self) -> None:
        self._judged: defaultdict[Subject, dict[str, list[Stretch]]] = defaultdict(dict)
        self._previous_wall_s: float | None = None

    def add(self, report: Report) -> None:
        before_s, self._previous_wall_s = self._previous_wall_s, report.wall_s
        for each in (one for own in report.diagnoses.values() for one in own):
            if before_s is None or each.stall_share is None or not each.reason or each.wall_s != report.wall_s:
                continue
            if each.start_s is not None:  # a replay may have skipped the time before the window
                start_wall_s = max(before_s, report.wall_s - (report.monotonic_s - each.start_s))
            else:
                start_wall_s = before_s
            self._append(each.subject, each.resource, Stretch(start_wall_s, report.wall_s, each.stall_share))

    def add_stored(self, findings: Iterable[PastFinding]) -> None:
        """Add the worst window of each finding of a history, since only some of them are replayed."""
        for each in findings:
            finding = each.finding
            share, window_s = finding.evidence.get("stall_share"), finding.evidence.get("window_s")
            if finding.resource and isinstance(share, float) and isinstance(window_s, int | float):
                stretch = Stretch(each.worst_wall_s - window_s, each.worst_wall_s, share)
                self._append(finding.subject, finding.resource, stretch)

    def of(self, series: Series) -> dict[str, list[Stretch]]:
        """Return the curve of each resource whose stall is known. The counters fill what no diagnosis covers."""
        judged = {resource: sorted(own) for resource, own in self._judged.get(series.subject, {}).items()}
        curves = {resource: list(own) for resource, own in judged.items()}
        for point in series.points:
            for resource, share in point.stalls.items():
                counted = Stretch(point.start_wall_s, point.end_wall_s, share)
                if not _is_covered(counted, judged.get(resource, [])):
                    curves.setdefault(resource, []).append(counted)
        return curves

    def _append(self, subject: Subject, resource: str, stretch: Stretch) -> None:
        own = self._judged[subject].setdefault(resource, [])
        own.append(stretch)
        if len(own) % _MOST_STRETCHES == 0:
            own[:] = _halved(own)


def _is_covered(stretch: Stretch, ordered: list[Stretch]) -> bool:
    """Whether the others cover nearly all of its time."""
    first = max(0, bisect_right(ordered, stretch.start_wall_s, key=lambda each: each.start_wall_s) - 1)
    last = bisect_right(ordered, stretch.end_wall_s, key=lambda each: each.start_wall_s)
    overlaps_s = (
        min(each.end_wall_s, stretch.end_wall_s) - max(each.start_wall_s, stretch.start_wall_s)
        for each in ordered[first:last]
    )
    return sum(max(0.0, each) for each in overlaps_s) >= 0.99 * (stretch.end_wall_s - stretch.start_wall_s)


def _halved(stretches: list[Stretch]) -> list[Stretch]:
    """Join each pair of neighbours that touch, keeping the higher value. This bounds the memory of a long replay."""
    kept = []
    for first, second in list(pairwise(stretches))[::2]:
        joined = Stretch(first.start_wall_s, second.end_wall_s, max(first.value, second.value))
        kept += [joined] if first.end_wall_s == second.start_wall_s else [first, second]
    return kept
