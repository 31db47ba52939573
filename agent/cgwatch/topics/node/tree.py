"""The kubelet's cgroups, as all node checks need to see them."""

from collections.abc import Iterable
from typing import NamedTuple

from cgwatch.model.finding import Finding
from cgwatch.model.pod import Pod
from cgwatch.model.view import NodeView, Track, once_a_frame
from cgwatch.rules.platforms import UNTRUSTED_ANNOTATION
from cgwatch.topics.base import CONFIRM_AFTER_S, Claim

_FIRST_SURVEYS_S = 20.0
_OPEN_AFTER_S = 25.0  # three surveys
_CLOSE_AFTER_S = 25.0
_EXAMPLES = 5


def lasting(node: NodeView, finding: Finding) -> Claim:
    """Return the claim for a finding. It opens soon if it was there at our start, and else once it is no blip."""
    at_start = node.now_s - node.started_s < _FIRST_SURVEYS_S
    return Claim(finding, CONFIRM_AFTER_S if at_start else _OPEN_AFTER_S, _CLOSE_AFTER_S)


def pod_of(node: NodeView, track: Track) -> Pod | None:
    view = node.pods.get(track.cgroup.pod_uid or "")
    return view.pod if view else None


def has_own_handler(pod: Pod) -> bool:
    """Return whether the pod may run under another runtime handler than the node's default one."""
    return pod.runtime_class is not None or pod.annotations.get(UNTRUSTED_ANNOTATION) == "true"


def is_populated(node: NodeView, track: Track) -> bool:
    return node.survey is not None and track.cgroup.id in node.survey.populated_ids


def is_empty(node: NodeView, track: Track) -> bool:
    return node.survey is not None and track.cgroup.id in node.survey.empty_ids


def examples(tracks: Iterable[Track]) -> list[str]:
    return sorted(track.cgroup.path for track in tracks)[:_EXAMPLES]


class Tree(NamedTuple):
    """The one kubepods that the kubelet uses. Others are left over from another driver, or are a nested cluster's."""

    top: Track | None
    qos: list[Track]
    pods: list[Track]
    containers: list[Track]  # sandboxes too
    strays: list[Track]


@once_a_frame
def find_tree(node: NodeView) -> Tree:
    trees: dict[Track, Tree] = {}
    strays: list[Track] = []
    for track in node.tracks.values():
        kind = track.cgroup.kind
        if track.cgroup.stray:
            strays += [track] if kind == "container" else []
        elif kind not in ("unit", "inner") and (top := _top_of(track)):
            tree = trees.get(top) or trees.setdefault(top, Tree(top, [], [], [], strays))
            if kind != "kubepods":
                (tree.containers if kind == "container" else tree.pods if kind == "pod" else tree.qos).append(track)
    if len(trees) < 2:
        return next(iter(trees.values()), Tree(None, [], [], [], strays))
    return trees[max(trees, key=lambda top: _in_use(node, top, trees[top]))]


def _top_of(track: Track) -> Track | None:
    level: Track | None = track
    while level is not None and level.cgroup.kind != "kubepods":
        level = level.parent
    return level


def _in_use(node: NodeView, top: Track, tree: Tree) -> tuple[bool, bool, bool, int, int, bool]:
    """Return a key that is highest for the tree that the kubelet uses. The strongest sign comes first."""
    setting = node.survey.kubelet.setting if node.survey and node.survey.kubelet else None
    newest_id = 0 if node.is_copy else max((pod.cgroup.id for pod in tree.pods), default=0)
    return (
        any(pod_of(node, pod) for pod in tree.pods),
        is_populated(node, top),
        bool(tree.pods),
        -top.cgroup.path.count("/"),
        newest_id,
        setting is not None and setting.driver == top.cgroup.driver,
    )
