"""A live node: a frame each interval, with wants served on threads beside the loop."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from cgwatch.kernel.host import read_host, read_load
from cgwatch.kernel.native import Reader
from cgwatch.kernel.survey import SURVEY_INTERVAL_S, Surveyor
from cgwatch.model.errors import OnError, UserError
from cgwatch.model.frame import (
    Answer,
    CaptureFast,
    Collect,
    Collected,
    FetchPod,
    Frame,
    Inspect,
    ReadClosely,
    Reread,
    Want,
)
from cgwatch.model.settings import Settings
from cgwatch.model.survey import Survey
from cgwatch.sources.collecting import Collecting
from cgwatch.sources.pace import Pace
from cgwatch.sources.pods import PodSupply
from cgwatch.sources.rest import Rest
from cgwatch.sources.sampler import Sampler
from cgwatch.sources.worker import Worker

MAX_CAPTURE_S = 60.0
MAX_URGENT_PODS = 16  # trouble all over a node must not multiply our cost
_CAPTURE_THREADS = 4
_STARVED_SURVEY_INTERVAL_S = 3 * SURVEY_INTERVAL_S
_STARVED = "cgwatch is short of CPU, so it samples and surveys less often; raise its CPU request or limit"
_LOAD_INTERVAL_S = 1.9
_WAKE_GAP_S = 0.02  # so that a storm of pod events cannot make us spin


class LiveSource:
    endless = True

    def __init__(
        self,
        sampler: Sampler,
        pods: PodSupply,
        settings: Settings,
        wake: threading.Event | None,
        on_error: OnError,
    ) -> None:
        """Setting `wake` brings the next frame forward."""
        self.sampler = sampler
        self.settings = settings  # the daemon replaces these when its configuration changes
        self._pace = Pace(settings.interval_s)  # fixed, since the reader's paces were counted from it
        self._rest = Rest(settings.interval_s)
        self.may_rest: Callable[[], bool] = lambda: False  # whether the next frame may leave calm pods out
        self._pods = pods
        self._wake = wake
        self._on_error = on_error
        self._stat_path = str(sampler.layout.proc / "stat")
        self._surveyor = Surveyor(sampler.layout)
        self._results: deque[Answer | Survey | Collected] = deque()
        self._surveys: Worker[bool] = Worker("survey", lambda _: self._results.append(self._survey()), on_error)
        self._inspections: Worker[int] = Worker("inspection", self._inspect, on_error)
        self._collecting = Collecting(sampler)
        self._collections: Worker[Collect] = Worker("collection", self._collect, on_error)
        # Side by side, since a client waits little longer than its own capture takes. More wait for their turn.
        self._captures = [Worker[CaptureFast]("capture", self._capture, on_error) for _ in range(_CAPTURE_THREADS)]
        self._is_first = True
        self._survey_due_s = self._load_due_s = 0.0

    def next_frame(self, wants: Sequence[Want]) -> Frame:
        first, self._is_first = self._is_first, False
        reread_ids = self._serve(wants) if wants else ()
        self._wait()
        news = self._pods.poll()
        try:
            self.sampler.discovery.refresh(time.monotonic())
        except (OSError, UserError) as error:
            self._on_error("cannot follow the cgroup tree", error)
        count, longest_s = len(self.sampler.followed), self.settings.calm_interval_s
        depth = self._rest.depth(time.monotonic(), count, longest_s, must_be_whole=not self.may_rest())
        urgent_keys = [key for want in wants if isinstance(want, ReadClosely) for key in want.keys[:MAX_URGENT_PODS]]
        frame = self.sampler.sample(news, reread_ids, depth, urgent_keys)
        if frame.cgroups or frame.gone_cgroup_ids:
            self._pods.expect({each.pod_uid for each in self.sampler.cgroups.values() if each.pod_uid})
        if first:
            frame.host = read_host(self.sampler.layout, self._pods.node_name or self.settings.node_name)
            frame.survey = self._survey()
        self._add_slow_parts(frame, first)
        return frame

    def close(self) -> None:
        for worker in self._captures:
            worker.close()
        for part in (self._surveys, self._inspections, self._collections, self._pods, self.sampler):
            part.close()

    def _wait(self) -> None:
        was_starved = self._pace.is_starved
        rest_s = self._pace.rest_s(time.monotonic())
        if self._pace.is_starved and not was_starved:
            self._on_error("sampling is slow", UserError(_STARVED))
        if self._wake is None:
            time.sleep(rest_s)
        else:
            time.sleep(_WAKE_GAP_S)
            self._wake.wait(rest_s - _WAKE_GAP_S)
            self._wake.clear()
        self._pace.start(time.monotonic())

    def _serve(self, wants: Sequence[Want]) -> list[int]:
        for want in wants:
            if isinstance(want, FetchPod):
                self._pods.fetch(want.uid)
            elif isinstance(want, Collect):
                self._collections.submit(want)
            elif isinstance(want, CaptureFast):
                min(self._captures, key=lambda worker: worker.job_count).submit(want)
        self._inspections.submit(*(want.cgroup_id for want in wants if isinstance(want, Inspect)))
        return [want.cgroup_id for want in wants if isinstance(want, Reread)]

    def _add_slow_parts(self, frame: Frame, first: bool) -> None:
        now_s = frame.monotonic_s
        if now_s >= self._load_due_s:
            frame.load = self.sampler.with_usage(read_load(self._stat_path), now_s)
            self._load_due_s = now_s + _LOAD_INTERVAL_S
        if frame.is_whole:  # or each pod with a new result would have to be read apart
            frame.collected += self._collecting.due(now_s, is_watched=not self.may_rest())
        while self._results:
            result = self._results.popleft()
            if isinstance(result, Survey):
                frame.survey = result
            elif isinstance(result, Collected):
                frame.collected.append(result)
            else:
                frame.answers.append(result)
        if now_s >= self._survey_due_s:
            self._survey_due_s = now_s + (_STARVED_SURVEY_INTERVAL_S if self._pace.is_starved else SURVEY_INTERVAL_S)
            if not first:
                self._surveys.submit(True)

    def _survey(self) -> Survey:
        return self._surveyor.survey(list(self.sampler.cgroups.values()), self.settings)

    def _inspect(self, cgroup_ids: list[int]) -> None:
        from cgwatch.kernel.processes import inspect_cgroups  # on a healthy node it is never needed

        self._results.extend(inspect_cgroups(self.sampler.layout, self.sampler.directories(cgroup_ids)))

    def _collect(self, wants: list[Collect]) -> None:
        self._results.extend(map(self._collecting.asked, wants))

    def _capture(self, wants: list[CaptureFast]) -> None:
        for want in wants:
            followed = self.sampler.followed
            reader = Reader(self.sampler.layout, max_kept_descriptors=128)
            try:
                reader.follow({each: followed[each] for each in want.cgroup_ids if each in followed})
                self._results.append(reader.capture(min(want.duration_s, MAX_CAPTURE_S)))
            finally:
                reader.close()
