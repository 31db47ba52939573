"""The closer look at an OOM kill: what filled the memory, plotted over the time before."""

from collections.abc import Iterator

from msgspec.structs import replace

from cgwatch.model.explanation import Explanation, Plot, PlotColumn
from cgwatch.model.question import Question
from cgwatch.model.text import format_bytes, format_duration, format_time
from cgwatch.model.view import NodeView
from cgwatch.recommend.growth import amount_at
from cgwatch.topics.base import Examiner, Followed
from cgwatch.topics.memory.postmortem import peak_of
from cgwatch.topics.memory.state import OomKill, OomLog, key_of

_PARTS = {
    "program_bytes": "the program's own",
    "tmpfs_bytes": "tmpfs and shared",
    "dirty_bytes": "dirty cache",
    "kernel_bytes": "the kernel's",
}
_COLUMNS = 60
_LONGEST_PLOT_S = 3600.0
_PLOTTED_SHARE = 0.1  # of the peak, for a part to get a plot


class MemoryExaminer(Examiner):
    def __init__(self) -> None:
        self._kills: dict[str, OomKill] = {}  # by the time in their evidence

    def observe(self, followed: Followed, _node: NodeView) -> None:
        kill = OomLog.of(followed.pod).latest.get(key_of(followed.container.subject))
        if kill and kill.wall_s is not None:
            self._kills[format_time(kill.wall_s)] = kill

    def explain(self, followed: Followed, node: NodeView, question: Question, alone: bool) -> Explanation:
        explanation = super().explain(followed, node, question, alone)
        when = str(explanation.evidence.get("last_kill"))
        if (kill := self._kills.get(when)) is None:
            return explanation
        facts = [("killed", when), ("kills", str(explanation.evidence["kills"]))]
        if kill.earlier and kill.earlier.wall_s is not None:
            kill = kill.earlier
            facts.append(
                ("memory shown for", f"the kill at {format_time(kill.wall_s or 0.0)}; later runs were too short")
            )
        if (peak := peak_of(kill)) is None:
            note = "Its memory was not sampled before the kill: the run was too short, or ended before cgwatch looked."
            return replace(explanation, facts=facts, notes=[note])
        facts += [(label, format_bytes(getattr(peak, name))) for name, label in _PARTS.items()]
        facts.append(("last sampled", f"{format_duration(max(0, round(kill.at_s - peak.at_s)))} before the kill"))
        plotted = [name for name in _PARTS if getattr(peak, name) >= _PLOTTED_SHARE * peak.total_bytes]
        return replace(explanation, facts=facts, plots=list(_plots(kill, plotted, peak.at_s)))


def _plots(kill: OomKill, names: list[str], peak_s: float) -> Iterator[Plot]:
    points = [point for point in kill.run.points if point.at_s <= peak_s] if kill.run else []
    span_s = min(_LONGEST_PLOT_S, kill.at_s - points[0].at_s)
    if span_s < 1 or kill.wall_s is None:
        return
    column_s = span_s / _COLUMNS
    ends_s = [kill.at_s - (_COLUMNS - 1 - index) * column_s for index in range(_COLUMNS)]
    for name in names:
        sizes = [(point.at_s, getattr(point, name)) for point in points]
        columns = [PlotColumn(amount_at(sizes, end_s), kill.limit_bytes, None) for end_s in ends_s]
        yield Plot(f"Memory before the kill: {_PARTS[name]}", "bytes", column_s, columns, kill.wall_s - span_s)
