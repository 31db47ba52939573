"""Keeps what the node checks need of earlier surveys."""

from dataclasses import dataclass, field

from cgwatch.model.view import NodeView, State

GROWTH_WINDOW_S = 6 * 3600.0


@dataclass(slots=True)
class SurveyTrend(State):
    """What earlier surveys showed."""

    empty_since_s: dict[int, float] = field(default_factory=dict)
    dying: list[tuple[float, int]] = field(default_factory=list)  # each count holds until the next one's time


def advance_trend(node: NodeView) -> None:
    """Called in each frame that brought a survey, before the checks run."""
    survey, trend = node.survey, SurveyTrend.of(node)
    if survey is None:
        return
    trend.empty_since_s = {each: trend.empty_since_s.get(each, node.now_s) for each in survey.empty_ids}
    if survey.dying_cgroups is None:
        trend.dying.clear()
    elif not trend.dying or trend.dying[-1][1] != survey.dying_cgroups:
        trend.dying.append((node.now_s, survey.dying_cgroups))
    while len(trend.dying) > 1 and trend.dying[1][0] <= node.now_s - GROWTH_WINDOW_S:
        del trend.dying[0]
