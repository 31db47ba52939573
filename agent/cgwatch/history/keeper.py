"""Gathers what the agent sees into a batch every 20 seconds. It does no I/O, so it may run in the agent's loop."""

import threading
from collections.abc import Callable

from cgwatch.history.batch import CLOCK_STEPPED, NOT_WRITTEN, PAUSED, STARTED, Batch
from cgwatch.history.chunks import ChunkBuilder
from cgwatch.history.episodes import Episodes
from cgwatch.history.marks import Marker
from cgwatch.history.usage import UsageMeter
from cgwatch.model.doubt import TOO_SHORT
from cgwatch.model.frame import Frame
from cgwatch.model.past import STEPS_S, Gap
from cgwatch.model.report import Report

FLUSH_S = STEPS_S[0]
CHAPTER_S = 300.0
_CLOCK_STEP_S = 5.0
_PAUSE_S = 30.0


class Keeper:
    """`add` is for the thread that owns the engine; `flush` may be called from any.

    `offer` takes a batch and says whether its run goes on; if not, the next batch begins a new one.
    Without `snapshot`, which gives the engine's full frame, no frames are kept.
    """

    def __init__(self, offer: Callable[[Batch], bool], snapshot: Callable[[], Frame] | None) -> None:
        self._offer = offer
        self._snapshot = snapshot
        self._lock = threading.Lock()
        self._marker = Marker()
        self._usage = UsageMeter()
        self._episodes = Episodes()
        self._batch = Batch(0.0, 0.0)
        self._report: Report | None = None
        self._is_dirty = False
        self._new_run: str | None = STARTED
        self._doubts: dict[tuple[str, str], Gap] = {}  # by kind and pod
        self._chapter_due_s = self._wall_offset_s = self._spacing_s = 0.0

    def add(self, frame: Frame, report: Report) -> None:
        """After the engine has taken this frame."""
        with self._lock:
            if why := self._break_before(frame):
                self._flush()
                self._new_run = self._new_run or why  # a gap that is open already keeps its cause
            if self._report is None and frame.host is None and self._snapshot:  # it takes over from one that failed
                self._marker.marks(self._snapshot(), report)
            marks = self._marker.marks(frame, report)
            if is_first := self._new_run is not None:
                self._begin_run(report)
            elif self._snapshot:
                self._batch.frames.add(frame)
            batch, self._report, self._is_dirty = self._batch, report, True
            batch.end_wall_s = frame.wall_s
            batch.marks += marks
            batch.gone_pods.update(dict.fromkeys(frame.gone_pod_uids, frame.wall_s))
            for pod in self._marker.pods.values() if is_first else frame.pods:
                batch.pods[pod.uid] = pod, batch.pods.get(pod.uid, (pod, frame.wall_s))[1]
            self._usage.add(report, marks, frame.is_whole)
            self._episodes.add(report, marks, batch)
            if report.doubts or self._doubts:
                self._follow_doubts(report)
            if frame.is_whole and batch.start_wall_s // FLUSH_S != frame.wall_s // FLUSH_S:
                self._flush()
                if frame.monotonic_s >= self._chapter_due_s and self._new_run is None:
                    self._begin_chapter(frame.monotonic_s)

    def flush(self) -> None:
        """Hand over what has been gathered, so that a query sees it."""
        with self._lock:
            self._flush()

    def _break_before(self, frame: Frame) -> str | None:
        if self._report is None:
            return None
        if frame.checkpoint:  # the next part of a recording
            self._marker = Marker()
            return PAUSED
        spacing_s, usual_s = frame.monotonic_s - self._report.monotonic_s, self._spacing_s
        self._spacing_s = spacing_s or usual_s
        step_s = frame.wall_s - frame.monotonic_s - self._wall_offset_s
        self._wall_offset_s += step_s
        if usual_s and spacing_s > max(_PAUSE_S, 3 * usual_s, step_s):  # with a step too, the longer names the gap
            return PAUSED
        return CLOCK_STEPPED if abs(step_s) > _CLOCK_STEP_S else None

    def _begin_run(self, report: Report) -> None:
        self._batch, self._new_run = Batch(report.wall_s, report.wall_s, self._new_run), None
        self._usage, self._episodes, self._doubts = UsageMeter(), Episodes(), {}
        self._wall_offset_s = report.wall_s - report.monotonic_s
        self._episodes.review(report, self._batch)
        self._begin_chapter(report.monotonic_s)

    def _begin_chapter(self, now_s: float) -> None:
        self._chapter_due_s = now_s + CHAPTER_S - FLUSH_S / 2
        if self._snapshot:
            self._batch.opening = ChunkBuilder()
            self._batch.opening.add(self._snapshot())

    def _follow_doubts(self, report: Report) -> None:
        before, self._doubts = self._doubts, {}
        for each in (each for each in report.doubts if each.kind != TOO_SHORT):
            key = each.kind, f"{each.namespace}/{each.pod}" if each.pod else ""
            start_wall_s = before[key].start_wall_s if key in before else report.wall_s
            self._doubts[key] = Gap(start_wall_s, report.wall_s, each.why, was_watched=True, about=key[1])
        self._batch.doubts += [gap for key, gap in before.items() if key not in self._doubts]

    def _flush(self) -> None:
        if not self._is_dirty or (report := self._report) is None:
            return
        batch, self._batch, self._is_dirty = self._batch, Batch(report.wall_s, report.wall_s), False
        self._episodes.review(report, batch)
        batch.used = self._usage.take(report)
        batch.doubts += self._doubts.values()
        if not self._offer(batch):
            self._new_run = NOT_WRITTEN
