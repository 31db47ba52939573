"""CgroupLeak: directories that nothing removes, and removed cgroups that the kernel cannot free."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from cgwatch.model.finding import NODE, Finding, Fix, Severity, Undecided
from cgwatch.model.survey import Survey
from cgwatch.model.text import format_duration
from cgwatch.model.view import NodeView, State, Track
from cgwatch.topics.base import CheckOutcome, Claim, NodeCheck
from cgwatch.topics.node.settings import NodeSettings
from cgwatch.topics.node.tree import examples, find_tree, is_empty, pod_of

_GROWTH_WINDOW_S = 6 * 3600.0
_MIN_GROWTH_SPAN_S = 3600.0
_MIN_GROWTH = 200  # counts are rounded to hundreds, so one step may be a single cgroup
_HOPELESS_FACTOR = 5  # times the limit: no trend is needed
_GRACE_S = 600.0
_CLOSE_AFTER_S = 60.0


@dataclass(slots=True)
class SurveyTrend(State):
    """What earlier surveys showed."""

    empty_since_s: dict[int, float] = field(default_factory=dict)
    dying: list[tuple[float, int]] = field(default_factory=list)  # each count holds until the next one's time


def advance_trend(node: NodeView, survey: Survey) -> None:
    """Note what a new survey shows. This runs before the checks."""
    trend = SurveyTrend.of(node)
    trend.empty_since_s = {each: trend.empty_since_s.get(each, node.now_s) for each in survey.empty_ids}
    if survey.dying_cgroups is None:
        trend.dying.clear()
    elif not trend.dying or trend.dying[-1][1] != survey.dying_cgroups:
        trend.dying.append((node.now_s, survey.dying_cgroups))
    while len(trend.dying) > 1 and trend.dying[1][0] <= node.now_s - _GROWTH_WINDOW_S:
        del trend.dying[0]


def left_over(node: NodeView) -> Iterator[CheckOutcome]:
    survey, limit = node.survey, NodeSettings.of(node.settings).leftover_cgroups
    if survey is None or len(survey.empty_ids) < limit:
        return
    if node.pod_feed.state == "stale":
        yield Undecided(("CgroupLeak",), "the pod data is stale")
        return
    tracks = list(_unowned(node))
    if len(tracks) >= limit and (survey.kubelet is None or survey.kubelet.pid is None):
        # Without the kubelet nothing cleans up; and on v1, whoever cannot see it takes every cgroup for empty.
        why = f"{len(tracks)} cgroups look left over, but the kubelet that should remove them was not found"
        yield Undecided(("CgroupLeak",), why)
        return
    since_s = SurveyTrend.of(node).empty_since_s
    old = [each for each in tracks if node.is_copy or node.now_s - since_s.get(each.cgroup.id, node.now_s) >= _GRACE_S]
    if len(old) >= limit:
        finding = Finding(
            reason="CgroupLeak",
            resource="directories",
            severity="warning",
            message=f"{len(old)} empty cgroups of pods and containers that are gone have not been removed.",
            evidence={"count": len(old), "cgroups": examples(old)},
            fix=Fix("Read the kubelet's log for why it cannot remove them. Draining and rebooting clears them."),
        )
        yield Claim(finding, close_after_s=_CLOSE_AFTER_S)
    elif len(tracks) >= limit:
        why = f"{len(tracks)} cgroups look left over, and count once they have stayed for {format_duration(_GRACE_S)}"
        yield Undecided(("CgroupLeak",), why)


def _unowned(node: NodeView) -> Iterator[Track]:
    tree = find_tree(node)
    # A sandbox may keep one empty cgroup outside its pod's, for as long as the pod lives.
    living = {pod.cgroup.pod_uid for pod in tree.pods if pod_of(node, pod) or not is_empty(node, pod)}
    for stray in filter(lambda each: is_empty(node, each), tree.strays):
        if stray.cgroup.pod_uid not in living:
            yield stray
        living.discard(stray.cgroup.pod_uid)
    if not node.knows_pods:
        # A pod that is still starting has no container yet, or only a sandbox.
        children = Counter(track.parent for track in tree.containers)
        dead = {pod for pod in tree.pods if is_empty(node, pod) and children[pod] > 1}
        yield from (*dead, *(track for track in tree.containers if track.parent in dead))
        return
    yield from (pod for pod in tree.pods if is_empty(node, pod) and not pod_of(node, pod))
    # gVisor leaves the cgroup of each running container empty, and CRI-O that of the sandbox.
    spare = Counter[str | None]()
    for track in filter(lambda each: is_empty(node, each), tree.containers):
        pod = pod_of(node, track)
        spare[track.cgroup.pod_uid] += 1
        if pod is None and track.parent and not is_empty(node, track.parent):
            continue  # a static pod without its mirror
        if pod is None or spare[track.cgroup.pod_uid] > len(pod.containers) + 1:
            yield track


def dying(node: NodeView) -> Iterator[CheckOutcome]:
    count, limit = node.survey.dying_cgroups if node.survey else None, NodeSettings.of(node.settings).dying_cgroups
    if count is None or count < limit or not SurveyTrend.of(node).dying:
        return
    first_s, first_count = SurveyTrend.of(node).dying[0]
    span_s = min(node.now_s - first_s, _GROWTH_WINDOW_S)
    per_hour = round((count - first_count) * 3600 / span_s) if span_s >= _MIN_GROWTH_SPAN_S else None
    # Reclaim frees dying cgroups, so a large number that falls now and then is no leak.
    peak = max(each for _, each in SurveyTrend.of(node).dying)
    growing = per_hour is not None and count - first_count >= _MIN_GROWTH and count >= peak * 0.95
    was_leaking = (before := node.open.get(("CgroupLeak", "dying", NODE))) and before.severity == "warning"
    leaking = growing or count >= limit * _HOPELESS_FACTOR or bool(was_leaking)
    severity: Severity = "warning" if leaking and node.survey and node.survey.kubelet else "info"
    trend = f", {per_hour} more each hour" if per_hour and per_hour > 0 else ""
    finding = Finding(
        reason="CgroupLeak",
        resource="dying",
        severity=severity,
        message=f"The kernel still holds {count} cgroups that were removed{trend}.",
        evidence={"count": count, "growth_per_hour": per_hour},
        fix=Fix(
            "Page cache pins them, and dropping it frees most. If it does not, drain the node and reboot it.",
            "echo 3 > /proc/sys/vm/drop_caches",
        ),
    )
    yield Claim(finding, close_after_s=_CLOSE_AFTER_S)
    if per_hour is None and not leaking:
        yield Undecided(("CgroupLeak",), "the trend of dying cgroups takes an hour to tell")


CHECKS = (
    NodeCheck("left-over-cgroups", ("CgroupLeak",), left_over, every_s=30.0),
    NodeCheck("dying-cgroups", ("CgroupLeak",), dying, every_s=30.0),
)
