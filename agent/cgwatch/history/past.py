"""A Past as the things that the commands show: a timeline, a report, and its gaps as doubts."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from cgwatch.history.batch import EXPIRED
from cgwatch.history.episodes import gravity
from cgwatch.history.marks import subject_of
from cgwatch.history.timeline import Episode, Series, Timeline, point_of
from cgwatch.model.doubt import NOT_JUDGED, SHORT_HISTORY, Doubt
from cgwatch.model.finding import FindingKey, Subject
from cgwatch.model.frame import PodFeed
from cgwatch.model.past import Gap, Past, PastContainer, PastFinding, PastPod
from cgwatch.model.pod import Pod
from cgwatch.model.report import AskedPod, Report, Row
from cgwatch.model.sample import Sample
from cgwatch.model.text import counted, format_duration, format_time

_NAMED_GAPS = 3
_UNSEEN_S = 70.0  # more than the longest interval


def joined(pieces: Iterable[Past]) -> Past:
    """The pieces of an answer as one. The first holds what is not a list."""
    pieces = list(pieces)
    past = replace(pieces[0], gaps=[], notes=[], pods=[], findings=[], marks=[], chapters=[])
    containers: dict[Subject, PastContainer] = {}
    positions = {name: index for index, name in enumerate(past.counters)}
    for piece in pieces:
        for name in ("gaps", "notes", "pods", "findings", "marks", "chapters"):
            getattr(past, name).extend(getattr(piece, name))
        for each in piece.containers:
            for usage in each.usage:
                usage.positions = positions
            if containers.setdefault(each.subject, each) is not each:
                containers[each.subject].usage += each.usage
    past.containers = list(containers.values())
    past.findings = sorted(_mended(past.findings), key=lambda each: each.opened_wall_s)
    past.marks.sort(key=lambda each: each.wall_s)
    return past


def _mended(findings: list[PastFinding]) -> list[PastFinding]:
    """A finding that a gap cut off, and that went on after it, is one. They come in the order of their runs."""
    whole: dict[tuple[FindingKey, float], PastFinding] = {}
    for index, each in enumerate(findings):
        key = each.finding.key, each.opened_wall_s
        if (before := whole.get(key)) and not before.is_cut_off:
            key = each.finding.key, -index
        elif before:
            worst = max(before, each, key=lambda one: (gravity(one.finding), one.worst_wall_s))
            each = replace(each, finding=worst.finding, worst_wall_s=worst.worst_wall_s)
        whole[key] = each
    return list(whole.values())


def within_lives(past: Past) -> Past:
    """Without the gaps in which none of its pods existed. For a question about pods by name."""
    if not past.pods:
        return past
    deleted = {each.subject.pod_uid: each.wall_s for each in past.marks if each.kind == "deleted"}
    start_wall_s = min(each.pod.created_wall_s or 0.0 for each in past.pods)
    end_wall_s = max(deleted.get(each.pod.uid, math.inf) for each in past.pods)
    gaps = [each for each in past.gaps if each.end_wall_s > start_wall_s and each.start_wall_s < end_wall_s]
    since_wall_s = min(max(past.since_wall_s, start_wall_s), *(each.first_wall_s for each in past.pods))
    return replace(past, gaps=gaps, since_wall_s=max(past.since_wall_s, since_wall_s))


def superseded(pasts: Sequence[Past]) -> dict[Subject, Pod]:
    """The containers of gone pods whose workload has had other resources since, each with its newest pod."""
    pods = sorted((each for past in pasts for each in past.pods), key=lambda each: each.pod.created_wall_s or 0.0)
    newest = {(each.pod.namespace, each.pod.workload): each.pod for each in pods}
    return {
        subject_of(pod, container.name): newest[pod.namespace, pod.workload]
        for pod in (each.pod for each in pods if each.is_gone and each.pod.workload)
        for container in pod.containers
        for successor in newest[pod.namespace, pod.workload].containers
        if successor.name == container.name and successor.spec != container.spec
    }


def doubts_of(past: Past) -> Iterator[Doubt]:
    gaps = list(past.gaps)
    if gaps and gaps[0].why == EXPIRED:
        first, asked = gaps.pop(0), format_duration(past.until_wall_s - past.since_wall_s)
        had, start = format_duration(past.until_wall_s - first.end_wall_s), format_time(first.end_wall_s)
        why = f"the history covers only the last {had} of {asked}, from {start}"
        yield Doubt(
            SHORT_HISTORY, why if first.end_wall_s < past.until_wall_s else "the history is younger than that span"
        )
    gaps.sort(key=lambda each: each.start_wall_s - each.end_wall_s)
    for gap in sorted(gaps[:_NAMED_GAPS], key=lambda each: each.start_wall_s):
        yield Doubt(NOT_JUDGED if gap.was_watched else SHORT_HISTORY, _in_words(gap))
    if shorter := gaps[_NAMED_GAPS:]:
        total = format_duration(sum(each.end_wall_s - each.start_wall_s for each in shorter))
        yield Doubt(SHORT_HISTORY, f"the history has {counted(len(shorter), 'shorter gap')} too, of {total} in all")


def _in_words(gap: Gap) -> str:
    span = f"for {format_duration(gap.end_wall_s - gap.start_wall_s)} " if gap.end_wall_s > gap.start_wall_s else ""
    return f"{'' if gap.was_watched else 'a gap '}{span}from {format_time(gap.start_wall_s)}: {gap.why}"


def is_open_at_end(episode: PastFinding, past: Past) -> bool:
    return episode.ended_wall_s is None or episode.ended_wall_s > past.until_wall_s


def report_of(past: Past) -> Report:
    """A report on the whole span: every container that ran in it, and the findings that were open at its end."""
    assert past.host is not None
    span_s = covered_s(past)
    rows = [Row(each.subject, each.cgroup, Sample(), None, None) for each in past.containers]
    if past.step_s is None:
        subjects = (subject_of(each.pod, spec.name) for each in past.pods for spec in each.pod.containers)
        rows = [Row(subject, "", Sample(), None, None) for subject in subjects]
    by_name = {(each.pod.namespace, each.pod.name): each.pod for each in past.pods}
    return Report(
        monotonic_s=span_s,
        wall_s=past.until_wall_s,
        age_s=span_s,
        watched_s=span_s,
        host=past.host,
        node_info=None,
        pod_feed=PodFeed("live" if past.pods or not rows else "none"),
        containers=tuple(rows),
        pods=(),
        findings=tuple(each.finding for each in past.findings if is_open_at_end(each, past)),
        pending=frozenset(),
        closed=(),
        checks=(),
        reasons=frozenset(past.reasons),
        skipped=past.skipped,
        doubts=tuple(doubts_of(past)),
        changes=(),
        receipts=(),
        asked_pods=tuple(AskedPod(subject_of(pod), pod) for pod in by_name.values()),
    )


def series_of(container: PastContainer, node: str | None = None, is_gone: bool = False) -> Series:
    kills = [each.oom_kills for each in container.usage if each.oom_kills is not None]
    return Series(container.subject, list(map(point_of, container.usage)), sum(kills) if kills else None, node, is_gone)


def timeline_of(past: Past, keeps: Callable[[Subject], bool] = lambda _: True) -> Timeline:
    timeline = Timeline(past.until_wall_s - covered_s(past), past.until_wall_s)
    pods = {each.pod.uid: each for each in past.pods}
    for container in (each for each in past.containers if keeps(each.subject)):
        pod, seen_wall_s = pods.get(container.subject.pod_uid or ""), container.usage[-1].end_wall_s
        has_gone = pod is not None and pod.is_gone and pod.last_wall_s < past.until_wall_s
        is_gone = has_gone or seen_wall_s < past.until_wall_s - _UNSEEN_S
        timeline.series[container.subject] = series_of(container, past.node, is_gone)
    timeline.episodes = [_episode(each, past) for each in past.findings if keeps(each.finding.subject)]
    timeline.marks = [each for each in past.marks if keeps(each.subject)]
    timeline.gaps = [each for each in past.gaps if each.why != EXPIRED and not each.was_watched]
    return timeline


def merged_timelines(timelines: Sequence[Timeline]) -> Timeline:
    """Those of several nodes as one."""
    merged = Timeline(min(each.start_wall_s for each in timelines), max(each.end_wall_s for each in timelines))
    merged.series = {subject: series for each in timelines for subject, series in each.series.items()}
    merged.episodes = sorted((one for each in timelines for one in each.episodes), key=lambda one: one.opened_wall_s)
    merged.marks = sorted((one for each in timelines for one in each.marks), key=lambda one: one.wall_s)
    merged.gaps = [one for each in timelines for one in each.gaps]
    return merged


def covered_s(past: Past) -> float:
    """The span that was asked for, less what comes before the history."""
    return past.until_wall_s - max([past.since_wall_s, *(gap.end_wall_s for gap in past.gaps if gap.why == EXPIRED)])


def _episode(each: PastFinding, past: Past) -> Episode:
    if is_open_at_end(each, past):
        return Episode(each.finding, each.opened_wall_s, each.last_severity)
    return Episode(each.finding, each.opened_wall_s, each.last_severity, each.ended_wall_s, each.is_cut_off)


def worst_finding(pod: PastPod, past: Past) -> PastFinding | None:
    """Return the most severe finding that the pod had. A muted one comes last."""
    its = (each for each in past.findings if each.finding.subject.pod_uid == pod.pod.uid)
    return max(its, key=lambda each: (not each.finding.muted, gravity(each.finding), each.worst_wall_s), default=None)
