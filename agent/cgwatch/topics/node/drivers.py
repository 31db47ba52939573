"""Which cgroup drivers the kubelet and the runtime really use."""

from typing import NamedTuple

from cgwatch.model.cgroup import Driver
from cgwatch.model.finding import NODE, Finding
from cgwatch.model.survey import Survey
from cgwatch.model.view import NodeView, Track
from cgwatch.rules.platforms import RUNTIMES, reported_runtime
from cgwatch.topics.node.tree import Tree, find_tree, has_own_handler, is_populated, pod_of


class Placement(NamedTuple):
    """The containers that hold processes, by whether they are where the kubelet's driver would put them."""

    proper: list[Track]
    misplaced: list[Track]  # by the default handler
    by_other_handler: list[Track]  # misplaced too, but perhaps by a sandbox or another handler
    mended: bool  # since the last misplaced one, a container was placed properly or the runtime was set right


def drivers(node: NodeView) -> tuple[Driver | None, Driver | None]:
    """Return the kubelet's driver and the runtime's, each None where nothing tells."""
    tree = find_tree(node)
    placement = find_placement(node, tree)
    kubelet = kubelet_driver(node, tree)
    if (placement.misplaced and not placement.mended) or standing_proof(node, placement, kubelet):
        return kubelet, "cgroupfs"
    runtime = (node.survey or Survey()).runtime
    configured = runtime.setting.driver if runtime and runtime.setting else None
    return kubelet, kubelet if placement.proper else configured


def kubelet_driver(node: NodeView, tree: Tree) -> Driver | None:
    """Return the kubelet's driver. Cgroup paths outrank its configuration, since a newer kubelet asks the runtime."""
    if tree.top is not None:
        return tree.top.cgroup.driver
    if any(is_populated(node, stray) for stray in tree.strays):
        return "systemd"
    kubelet = (node.survey or Survey()).kubelet
    return kubelet.setting.driver if kubelet and kubelet.setting else None


def find_placement(node: NodeView, tree: Tree) -> Placement:
    running = [track for track in tree.containers if is_populated(node, track)]
    misplaced = [track for track in tree.strays if is_populated(node, track)]
    # Docker resolves the slice by itself, and then makes a directory in it that systemd knows nothing of.
    bare = [track for track in running if _is_bare_in_slice(track)] if _resolves_slices(node) else []
    proper = [track for track in running if track not in bare] if bare else running
    misplaced += bare
    # A pod with the host's cgroups may run a cluster of its own. Stale pods still tell its containers from ours.
    if proper and (node.knows_pods or any(pod_of(node, track) for track in proper)):
        misplaced = [track for track in misplaced if pod_of(node, track)]
    if not misplaced:
        return Placement(proper, [], [], mended=False)
    by_default = [track for track in proper if not ((pod := pod_of(node, track)) and has_own_handler(pod))]
    others = _not_proven_default(node, misplaced, by_default)
    misplaced = [track for track in misplaced if track not in others]
    newest_id = max((track.cgroup.id for track in misplaced), default=0)
    mended = bool(misplaced) and (_started_after(node, by_default, newest_id) or _restarted_with_systemd(node))
    return Placement(proper, misplaced, others, mended)


def _not_proven_default(node: NodeView, misplaced: list[Track], by_default: list[Track]) -> list[Track]:
    """Return the misplaced containers that another handler than the default one may have made."""
    runtime = (node.survey or Survey()).runtime
    setting = runtime.setting if runtime and not runtime.edited else None
    is_misconfigured = setting is not None and setting.driver == "cgroupfs"
    unknown = [track for track in misplaced if not pod_of(node, track)]
    # A sandbox has one cgroup on the host. Every node runs some pod under the default handler.
    all_are = not by_default and len(unknown) > 1 and (setting is None or runtime is None or not runtime.handlers)

    def is_default(track: Track) -> bool:
        if pod := pod_of(node, track):
            return not has_own_handler(pod) or (is_misconfigured and not by_default)
        return is_misconfigured or all_are or not track.cgroup.stray

    return [track for track in misplaced if not is_default(track)]


def _restarted_with_systemd(node: NodeView) -> bool:
    runtime = (node.survey or Survey()).runtime
    if node.is_copy or runtime is None or runtime.pid is None or runtime.setting is None:
        return False
    return runtime.setting.driver == "systemd" and not runtime.edited and not runtime.started_newest_container


def standing_proof(node: NodeView, placement: Placement, kubelet: Driver | None) -> Finding | None:
    """Return the open finding of misplaced containers, if it still holds though they are gone.

    The kubelet kills such pods and a taint keeps new ones away, so the finding must outlive them. It must not outlive
    the daemons that misplaced them: under the taint, nothing else might ever end it.
    """
    proof, survey = _open_proof(node), node.survey or Survey()
    if proof is None or survey.runtime is None or kubelet != "systemd":
        return None
    newest_id = proof.memo["newest_cgroup_id"]
    if _started_after(node, placement.proper, newest_id):
        return None
    if (witness := node.tracks.get(newest_id)) and is_populated(node, witness):
        return None  # that container runs and no longer counts as misplaced, so drop the old finding
    same_daemons = survey.runtime.pid is not None and proof.memo["daemon_pids"] == _daemon_pids(survey)
    setting = survey.runtime.setting
    return proof if same_daemons or (setting and setting.driver == "cgroupfs") else None


def provenance(node: NodeView, placement: Placement) -> dict[str, object]:
    """Return the id of the newest misplaced cgroup, and the pids of the kubelet and runtime that made it, if known.

    Containers outlive a restart of the runtime, so the one that runs now may have been mended since.
    """
    survey, newest_id = node.survey or Survey(), max(track.cgroup.id for track in placement.misplaced)
    is_newest = not _started_after(node, placement.proper, newest_id)
    by_these = is_newest and survey.runtime is not None and survey.runtime.started_newest_container
    pids: object = _daemon_pids(survey) if by_these else None
    proof = _open_proof(node)
    if proof and proof.memo["newest_cgroup_id"] >= newest_id:
        newest_id, pids = proof.memo["newest_cgroup_id"], proof.memo["daemon_pids"] or pids
    return {"newest_cgroup_id": newest_id, "daemon_pids": pids}


def restarted_since(node: NodeView, facts: dict[str, object]) -> bool:
    """Whether the runtime is another process than the one that misplaced the container of this `provenance`."""
    runtime = (node.survey or Survey()).runtime
    if node.is_copy or runtime is None or runtime.pid is None:
        return False
    pids = facts["daemon_pids"]
    return pids[1] != runtime.pid if isinstance(pids, list) else not runtime.started_newest_container


def _open_proof(node: NodeView) -> Finding | None:
    finding = node.open.get(("CgroupDriverMismatch", None, NODE))
    return finding if finding and finding.cause == "misplaced" else None


def _daemon_pids(survey: Survey) -> list[int | None]:
    return [daemon.pid if daemon else None for daemon in (survey.kubelet, survey.runtime)]


def _started_after(node: NodeView, tracks: list[Track], cgroup_id: int) -> bool:
    """Return whether any of these cgroups is newer than that one. Ids grow with time, except in a copy."""
    return not node.is_copy and any(track.cgroup.id > cgroup_id for track in tracks)


def _is_bare_in_slice(track: Track) -> bool:
    in_slice = track.parent is not None and track.parent.cgroup.driver == "systemd"
    return in_slice and track.cgroup.path.rpartition("/")[2] == track.cgroup.container_id


def _resolves_slices(node: NodeView) -> bool:
    if node.info and node.info.runtime_version:
        name = reported_runtime(node.info.runtime_version)
        return name is not None and RUNTIMES[name].resolves_slices
    runtime = (node.survey or Survey()).runtime
    return runtime is None or RUNTIMES[runtime.name].resolves_slices
