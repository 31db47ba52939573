"""Joins findings and explanations into the problems of a page, puts them in order, and sums them up."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from datetime import datetime

from cgwatch.history.timeline import Episode, Timeline
from cgwatch.model.explanation import ContainerExplanation, Explanation
from cgwatch.model.finding import NODE, FindingKey, Subject, by_name, is_alarm
from cgwatch.model.report import Report
from cgwatch.model.text import counted
from cgwatch.output.html.content import EndState, PageProblem
from cgwatch.topics.catalog import by_harm, harm_key

_CLEAR = "No warning in this time.", "clear"
_LATEST_S = 5.0  # a stall that was judged this near the end was still going on
_LONGEST_PAUSE_S = 600.0  # between two deaths in a loop: twice the kubelet's longest back-off


def problems_of(
    report: Report, timeline: Timeline, gone_uids: Set[str], remarks: Mapping[Subject, str], is_of_history: bool
) -> Iterator[PageProblem]:
    """Yield one node's problems: each finding with its explanation, and each explanation that has no finding.

    A finding decides the severity, as in `check`. The report of a history holds open findings at their worst.
    """
    episodes: defaultdict[FindingKey, list[Episode]] = defaultdict(list)
    at_the_end = {each.key: each for each in report.findings}
    for episode in timeline.episodes:
        latest = None if is_of_history or episode.closed_wall_s else at_the_end.get(episode.finding.key)
        episodes[episode.finding.key].append(replace(episode, last_severity=latest.severity) if latest else episode)
    explained: dict[FindingKey, tuple[ContainerExplanation, Explanation]] = {
        (each.reason, each.resource, container.subject): (container, each)
        for container in report.explanations
        for each in container.resources
        if each.reason and each.severity
    }
    for key in dict.fromkeys((*episodes, *explained)):
        (reason, resource, subject), own = key, episodes[key]
        container, explanation = explained.get(key, (None, None))
        worst = min((each.finding for each in own), key=by_harm, default=None)
        graded, is_gone = worst or explained[key][1], subject.pod_uid in gone_uids
        problem = PageProblem(
            subject=subject,
            node=report.host.name,
            reason=reason,
            resource=resource,
            severity=graded.severity or "info",
            muted=graded.muted,
            state="over",
            episodes=own,
            finding=worst,
            explanation=explanation,
            lost_to=container.lost_to if container else {},
            remarks=[*["Its pod is gone."] * is_gone, *filter(None, [remarks.get(subject)])],
        )
        if last := next((each for each in own if each.closed_wall_s is None), None):
            finding, has_eased = at_the_end.get(key, last.finding), last.last_severity == "info" != problem.severity
            severity = problem.severity if has_eased else last.last_severity
            state: EndState = "eased" if has_eased else "open"
            yield replace(problem, state=state, severity=severity, finding=finding, muted=finding.muted)
        elif own and any(each.reason == reason and each.severity for each in report.diagnoses.get(subject, ())):
            yield replace(problem, state="coming back")
        elif own:
            yield replace(problem, state="cut off" if own[-1].is_cut_off else "over")
        elif explanation:
            yield replace(problem, state="open" if not is_gone and _goes_on(explanation, timeline) else "over")


def _goes_on(explanation: Explanation, timeline: Timeline) -> bool:
    age_s = timeline.end_wall_s - datetime.fromisoformat(explanation.at).timestamp()
    if explanation.stall_share is not None:
        return age_s < _LATEST_S
    return not explanation.running or age_s < _LONGEST_PAUSE_S


def in_order(problem: PageProblem) -> tuple[object, ...]:
    """Return a key that keeps the order of `check`.

    Its warnings come first. Then come those that only `explain` gives, those that are over, and what is only `info`.
    """
    is_open, subject = problem.state == "open", problem.subject
    judged = (problem.finding if is_open else None) or problem.explanation or problem.finding
    harm = harm_key(problem, problem.reason, judged and judged.evidence.get("stall_share"), subject == NODE)
    where = by_name(subject)
    return not is_alarm(problem), not is_open, not problem.episodes, harm, where, problem.reason, problem.resource or ""


def verdict(problems: Sequence[PageProblem], is_unsure: bool, is_partial: bool) -> tuple[str, str]:
    """Return the page's first sentence and its tone. `problems` are in order.

    It `is_unsure` if something forbids an all-clear, and `is_partial` if a check could not run.
    """
    alarms = [each for each in problems if is_alarm(each)]
    open_count = sum(each.state == "open" for each in alarms)
    down_count = len({each.subject.pod_uid for each in problems if each.is_down})
    if open_count or down_count:
        sentences = (
            open_count and f"{counted(open_count, 'problem')} open at the end.",
            down_count and f"{counted(down_count, 'pod')} down or not ready.",
            len(alarms) - open_count and f"{counted(len(alarms) - open_count, 'problem')} earlier.",
        )
        return " ".join(each for each in sentences if isinstance(each, str)), alarms[
            0
        ].severity if open_count else "warning"
    if not alarms:
        if is_unsure:
            return "Not everything was seen, so this is no all-clear.", "warning"
        return ("Not everything could be checked. The rest has no warning.", "info") if is_partial else _CLEAR
    if is_unsure or any(each.state != "over" for each in alarms):
        return f"{counted(len(alarms), 'problem')}, not all seen to end.", "warning"
    return f"{counted(len(alarms), 'problem')}, over by the end.", "info"
