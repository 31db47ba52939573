"""Counts cgroups that were removed, but that the kernel cannot free while pages are charged to them."""

from collections.abc import Sequence

from cgwatch.kernel.files import find_number, walk
from cgwatch.kernel.layout import Layout
from cgwatch.kernel.survey.tree import v1_controller_rows
from cgwatch.model.cgroup import Cgroup

_SURVEYS_PER_COUNT = 30
_STEP = 100


class DyingCounter:
    """Counts every five minutes: a leak takes days, and on v1 a count means a walk of the whole hierarchy."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._surveys = 0
        self._count: int | None = None

    def count(self, cgroups: Sequence[Cgroup]) -> int | None:
        if self._surveys % _SURVEYS_PER_COUNT == 0:
            count = self._on_v2(cgroups) if self._layout.version == 2 else self._on_v1(len(cgroups))
            self._count = None if count is None else max(0, count) // _STEP * _STEP
        self._surveys += 1
        return self._count

    def _on_v2(self, cgroups: Sequence[Cgroup]) -> int | None:
        top = str(self._layout.main)
        total = _dying_below(top)
        if total is None or total < _STEP:
            return total
        # What a container makes and removes inside its own cgroup is that workload's affair.
        return total - sum(_dying_below(top + each.path) or 0 for each in cgroups if each.kind == "container")

    def _on_v1(self, listed: int) -> int | None:
        row, top = v1_controller_rows(self._layout.proc).get("memory"), self._layout.hierarchy("memory")
        # Only the top of a hierarchy has a release agent. A part of one would make every other cgroup look dead.
        if row is None or top is None or (self._layout.live and not (top / "release_agent").exists()):
            return None
        return 0 if row.cgroup_count - listed < _STEP else row.cgroup_count - sum(1 for _ in walk(str(top)))


def _dying_below(directory: str) -> int | None:
    return find_number(r"^nr_dying_descendants (\d+)$", f"{directory}/cgroup.stat")
