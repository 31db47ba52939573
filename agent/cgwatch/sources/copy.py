"""A plain copy of a node's files: one frame."""

from collections.abc import Sequence

from cgwatch.kernel.host import read_copy_clocks, read_host
from cgwatch.kernel.survey import Surveyor
from cgwatch.model.frame import Frame, Want
from cgwatch.model.settings import Settings
from cgwatch.sources.pods import PodSupply
from cgwatch.sources.sampler import Sampler


class CopySource:
    endless = False

    def __init__(self, sampler: Sampler, pods: PodSupply, settings: Settings) -> None:
        from cgwatch.kernel.processes import inspect_cgroups  # the daemon loads this module, and may never inspect

        layout = sampler.layout
        try:
            frame = sampler.sample(pods.poll())
            frame.still = True
            frame.host = read_host(layout, pods.node_name or settings.node_name)
            frame.monotonic_s, frame.wall_s = read_copy_clocks(layout) or (frame.monotonic_s, frame.wall_s)
            frame.survey = Surveyor(layout).survey(list(sampler.cgroups.values()), settings)
            # No later frame could answer a want, so everything that may be asked is answered now.
            containers = [key for key, cgroup in sampler.cgroups.items() if cgroup.kind == "container"]
            frame.answers += inspect_cgroups(layout, sampler.directories(containers))
        finally:
            pods.close()
            sampler.close()
        self._frame: Frame | None = frame

    def next_frame(self, wants: Sequence[Want]) -> Frame | None:
        frame, self._frame = self._frame, None
        return frame

    def close(self) -> None:
        pass
