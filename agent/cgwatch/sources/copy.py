"""A plain copy of a node's files: one frame or, with `--live`, one on each tick."""

from collections.abc import Iterable, Sequence

from cgwatch.kernel.host import read_copy_clocks, read_host
from cgwatch.kernel.layout import Layout
from cgwatch.kernel.survey import Surveyor
from cgwatch.model.frame import Frame, Want
from cgwatch.model.sample import Sample
from cgwatch.model.settings import Settings
from cgwatch.sources.collecting import Collecting
from cgwatch.sources.pods import PodNews, PodSupply
from cgwatch.sources.rest import Depth
from cgwatch.sources.sampler import Sampler


class PollingSampler(Sampler):
    """Opens and reads every file on each tick.

    The reader's shortcuts hold only on a cgroup filesystem. Elsewhere a file that is kept open may have been replaced,
    a value may change while CPU usage does not, and a directory may come back with the inode that it had.
    """

    def __init__(self, layout: Layout, interval_s: float, with_units: bool) -> None:
        super().__init__(layout, interval_s, with_units)
        self._samples: dict[int, Sample] = {}

    def sample(
        self, news: PodNews, reread_ids: Iterable[int] = (), depth: Depth = "whole", urgent_keys: Iterable[str] = ()
    ) -> Frame:
        self.reader.follow({})
        self.reader.follow(self.followed)
        frame = super().sample(news)
        new_ids = {cgroup.id for cgroup in frame.cgroups}
        before, self._samples = self._samples, frame.samples
        frame.samples = {key: each for key, each in frame.samples.items() if key in new_ids or each != before.get(key)}
        return frame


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
            frame.collected += Collecting(sampler).due(frame.monotonic_s, is_watched=True)
        finally:
            pods.close()
            sampler.close()
        self._frame: Frame | None = frame

    def next_frame(self, wants: Sequence[Want]) -> Frame | None:
        frame, self._frame = self._frame, None
        return frame

    def close(self) -> None:
        pass
