"""The few lines at the top of the page: how it ended, and what happened on the way."""

from collections.abc import Iterator, Sequence

from cgwatch.history.timeline import STALLS, Episode, Series, Timeline
from cgwatch.model.diagnosis import MINOR_SHARE
from cgwatch.model.finding import is_alarm
from cgwatch.model.text import counted, format_duration, format_share
from cgwatch.output.html.axis import Axis
from cgwatch.output.html.events import Event
from cgwatch.topics.catalog import TITLES


def verdict(episodes: Sequence[Episode], axis: Axis, is_doubtful: bool) -> tuple[str, str]:
    """Return the page's first sentence and its CSS class. `episodes` come with the most urgent first."""
    serious = [each for each in episodes if is_alarm(each.finding)]
    if not serious:
        if is_doubtful:
            return "No warning in what was seen, but not everything was seen.", "warning"
        return "No warning in this time." if axis.span_s else "No warning at this moment.", "clear"
    first = serious[0]
    worst = f"{first.finding.reason} on {first.finding.subject}"
    if still_open := sum(each.closed_wall_s is None for each in serious):
        which = "The worst is " if still_open > 1 else "It is "
        since = axis.time(first.opened_wall_s)
        return f"{counted(still_open, 'problem')} still open. {which}{worst}, since {since}.", first.finding.severity
    end = axis.time(max(each.closed_wall_s or 0.0 for each in serious))
    if any(each.is_cut_off for each in serious):
        return f"{counted(len(serious), 'problem')}, not all seen to end. The worst was {worst}.", "warning"
    which = "The worst was" if len(serious) > 1 else "It was"
    return f"{counted(len(serious), 'problem')}, over by {end}. {which} {worst}.", "info"


def highlights(history: Timeline, events: Sequence[Event], axis: Axis) -> Iterator[str]:
    for resource in STALLS.values():
        losses = [(*_loss(series, resource), series.subject) for series in history.series.values()]
        if stalled := [each for each in losses if each[1] >= MINOR_SHARE]:
            lost_s, share, subject = max(stalled, key=lambda each: each[0])
            whose = f"Of {len(stalled)} containers, {subject} stalled longest" if stalled[1:] else f"{subject} stalled"
            yield f"{whose} on {TITLES[resource]}: {format_duration(lost_s)}, or {format_share(share)} of its time."
    marks = sorted(history.marks, key=lambda mark: mark.wall_s)
    times_s = {
        noun: [mark.wall_s for mark in marks if mark.kind == kind]
        for kind, noun in (("oom-kill", "OOM kill"), ("evicted", "eviction"), ("resize", "resize"))
    }
    times_s["rollout"] = [event.marks[0].wall_s for event in events if event.is_rollout]
    for noun, own in times_s.items():
        if own:
            when = (
                f"from {axis.time(own[0])} to {axis.time(own[-1])}" if own[0] < own[-1] else f"at {axis.time(own[0])}"
            )
            yield f"{counted(len(own), noun)}, {when}."


def _loss(series: Series, resource: str) -> tuple[float, float]:
    """Return the time lost to a resource, in seconds and as a share of the time that was measured."""
    known = [point for point in series.points if resource in point.stalls]
    lost_s = sum(point.stalls[resource] * point.span_s for point in known)
    return lost_s, lost_s / max(sum(point.span_s for point in known), 1e-3)
