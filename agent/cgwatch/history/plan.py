"""Chooses the chapters to replay. A week cannot be, so a long span gets those of its worst moments and of its end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cgwatch.history.episodes import gravity
from cgwatch.model.past import DEATHS, ChapterEntry, ChaptersQuery, Past, PastFinding, owner_of

_REPLAYED_WHOLE = 3  # chapters
_MOST_NAMED_PODS = 150  # what a request has room for
_AFTERMATH_S = 45.0  # in which the pod's status tells how a container died


class ReplayPlan(NamedTuple):
    stretches: list[ChaptersQuery]  # in the order of time
    is_whole: bool  # every chapter of the span is in it
    unplayed: list[PastFinding]  # warnings whose frames have expired, or that are past the limit


def plan_everything(past: Past, step_s: float) -> ReplayPlan:
    """For a recording: all that is kept, with each frame near an incident."""
    stretches = _stretches(past.chapters, {}, step_s, incidents_in_full=True)
    return ReplayPlan(list(stretches), True, [])


def plan_worst(past: Past, step_s: float, most_chapters: int, whole_node: bool) -> ReplayPlan:
    """The worst moment of each kind of finding on each container of a workload, and the end of the span."""
    owners = {each.pod.uid for each in past.pods} | {owner_of(each.subject) for each in past.containers}
    held = [each for each in past.chapters if each.holds_any(owners) and _overlaps_lives(each, past)]
    is_whole = len(held) <= _REPLAYED_WHOLE
    wanted: defaultdict[ChapterEntry, set[str]] = defaultdict(set)
    for chapter in held if is_whole else held[-1:]:
        wanted[chapter] |= owners
    unplayed = []
    for alike in _worst_first(past.findings):
        found = ((each, _chapters_for(each, held, past)) for each in alike)
        episode, chapters = next((pair for pair in found if pair[1]), (alike[0], []))
        if chapters and len(wanted.keys() | chapters) <= most_chapters:
            for chapter in chapters:
                wanted[chapter].add(owner_of(episode.finding.subject))
        elif episode.finding.severity != "info" and not episode.finding.muted:
            unplayed.append(episode)
    for mark in [each for each in past.marks if each.kind in DEATHS][-1:] if not whole_node else ():
        for chapter in _around(mark.wall_s, owner_of(mark.subject), held):
            wanted[chapter].add(owner_of(mark.subject))
    pods = {key: each for key, each in wanted.items() if not (whole_node and each == owners)}
    return ReplayPlan(list(_stretches(wanted, pods, step_s)), is_whole, unplayed)


def _overlaps_lives(chapter: ChapterEntry, past: Past) -> bool:
    return not past.pods or any(
        each.first_wall_s <= chapter.end_wall_s and each.last_wall_s >= chapter.start_wall_s for each in past.pods
    )


def _worst_first(findings: Iterable[PastFinding]) -> list[list[PastFinding]]:
    """Groups of those that a workload's replicas share, or that came again and again."""
    groups: defaultdict[object, list[PastFinding]] = defaultdict(list)
    for each in sorted(findings, key=lambda each: (gravity(each.finding), each.worst_wall_s), reverse=True):
        finding, subject = each.finding, each.finding.subject
        if owner := owner_of(subject):
            groups[subject.namespace, subject.workload or owner, subject.container, *finding.key[:2]].append(each)
    return list(groups.values())


def _chapters_for(episode: PastFinding, held: list[ChapterEntry], past: Past) -> list[ChapterEntry]:
    """Those of its worst moment in the span, or else the nearest in which it was open."""
    owner, wall_s = (
        owner_of(episode.finding.subject),
        min(max(episode.worst_wall_s, past.since_wall_s), past.until_wall_s),
    )
    if around := _around(wall_s, owner, held):
        return around
    end_wall_s = episode.ended_wall_s or past.until_wall_s
    during = (each for each in held if each.end_wall_s >= episode.opened_wall_s and each.start_wall_s <= end_wall_s)
    return sorted((each for each in during if each.holds_any({owner})), key=lambda each: abs(each.end_wall_s - wall_s))[
        :1
    ]


def _around(wall_s: float, owner: str, held: list[ChapterEntry]) -> list[ChapterEntry]:
    near = (each for each in held if each.start_wall_s - _AFTERMATH_S <= wall_s <= each.end_wall_s)
    return [each for each in near if each.holds_any({owner})]


def _stretches(
    chapters: Iterable[ChapterEntry], pods: dict[ChapterEntry, set[str]], step_s: float, incidents_in_full: bool = False
) -> Iterator[ChaptersQuery]:
    """Chapters that follow each other and hold the same pods are replayed as one. One not in `pods` is whole."""
    runs: list[list[ChapterEntry]] = []
    for chapter in sorted(chapters, key=lambda each: each.id):
        last = runs[-1][-1] if runs else None
        goes_on = last and (last.id + 1, last.run, last.pods) == (chapter.id, chapter.run, chapter.pods)
        if last and goes_on and pods.get(last) == pods.get(chapter):
            runs[-1].append(chapter)
        else:
            runs.append([chapter])
    for run in runs:
        named = pods.get(run[0])
        uids = None if named is None or len(named) > _MOST_NAMED_PODS else ",".join(sorted(named))
        is_by_path = uids is not None and "/" in uids  # a cgroup without a pod is never cut out
        yield ChaptersQuery(run[0].id, run[-1].id, None if is_by_path else uids, step_s, incidents_in_full)
