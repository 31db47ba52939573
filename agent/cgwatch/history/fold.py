"""Several frames into one."""

from cgwatch.model.frame import Frame
from cgwatch.model.pod import Pod


class Fold:
    """What a source would have yielded had it looked only at the time of the last frame.

    A cgroup that died on the way keeps its last sample: then the result is two frames of one time, the second with
    the deaths and with what became of pods after the first of them.
    """

    def __init__(self) -> None:
        self._frame = Frame(0.0, 0.0, only_pods=[])
        self._pods: dict[str, Pod] = {}
        self._afterwards = Frame(0.0, 0.0)
        self._pods_afterwards: dict[str, Pod] = {}

    def add(self, frame: Frame) -> None:
        folded, afterwards = self._frame, self._afterwards
        for each in (folded, afterwards):
            each.monotonic_s, each.wall_s, each.still = frame.monotonic_s, frame.wall_s, frame.still
        folded.host = frame.host or folded.host
        folded.node_info = frame.node_info or folded.node_info
        folded.survey = frame.survey or folded.survey
        folded.load = frame.load or folded.load
        folded.pod_feed = frame.pod_feed or folded.pod_feed
        folded.answers += frame.answers
        folded.collected += frame.collected
        if folded.only_pods is not None:
            folded.only_pods = None if frame.only_pods is None else sorted({*folded.only_pods, *frame.only_pods})
        afterwards.only_pods = folded.only_pods
        if frame.gone_cgroup_ids:
            afterwards.gone_cgroup_ids += frame.gone_cgroup_ids
            afterwards.cgroups = [each for each in afterwards.cgroups if each.id not in frame.gone_cgroup_ids]
        for cgroup in frame.cgroups:  # one that was renamed, as v1 allows, is both gone and new
            (afterwards if cgroup.id in afterwards.gone_cgroup_ids else folded).cgroups.append(cgroup)
        folded.samples.update(frame.samples)
        into, pods = (afterwards, self._pods_afterwards) if afterwards.gone_cgroup_ids else (folded, self._pods)
        for uid in frame.gone_pod_uids:
            pods.pop(uid, None)
        into.gone_pod_uids += frame.gone_pod_uids
        pods.update((pod.uid, pod) for pod in frame.pods)

    def frames(self) -> list[Frame]:
        folded, afterwards = self._frame, self._afterwards
        folded.pods, afterwards.pods = list(self._pods.values()), list(self._pods_afterwards.values())
        afterwards.samples = {
            each.id: folded.samples[each.id] for each in afterwards.cgroups if each.id in folded.samples
        }
        return [folded, afterwards] if afterwards.gone_cgroup_ids else [folded]
