"""Several frames into one."""

from cgwatch.model.cgroup import Cgroup
from cgwatch.model.frame import Frame
from cgwatch.model.pod import Pod


class Fold:
    """What a source would have yielded had it looked only at the time of the last frame."""

    def __init__(self) -> None:
        self._frame = Frame(0.0, 0.0)
        self._cgroups: dict[int, Cgroup] = {}
        self._pods: dict[str, Pod] = {}

    def add(self, frame: Frame) -> None:
        folded = self._frame
        folded.monotonic_s, folded.wall_s, folded.still = frame.monotonic_s, frame.wall_s, frame.still
        folded.host = frame.host or folded.host
        folded.node_info = frame.node_info or folded.node_info
        folded.survey = frame.survey or folded.survey
        folded.load = frame.load or folded.load
        folded.pod_feed = frame.pod_feed or folded.pod_feed
        for cgroup_id in frame.gone_cgroup_ids:
            folded.samples.pop(cgroup_id, None)
            if self._cgroups.pop(cgroup_id, None) is None:
                folded.gone_cgroup_ids.append(cgroup_id)
        for cgroup in frame.cgroups:
            self._cgroups[cgroup.id] = cgroup
        for uid in frame.gone_pod_uids:
            self._pods.pop(uid, None)
        for pod in frame.pods:
            self._pods[pod.uid] = pod
        folded.gone_pod_uids += frame.gone_pod_uids
        folded.samples.update(frame.samples)
        folded.answers += frame.answers

    def result(self) -> Frame:
        self._frame.cgroups, self._frame.pods = list(self._cgroups.values()), list(self._pods.values())
        return self._frame
