"""The closer look at one container's CPU: a fast capture, replayed under other limits."""

import statistics

from msgspec.structs import replace

from cgwatch.model.explanation import AdvisedChange, Explanation, Sampled
from cgwatch.model.frame import Capture
from cgwatch.model.question import Question
from cgwatch.model.sample import Sample
from cgwatch.model.view import ContainerView, NodeView, Track
from cgwatch.topics.base import Examiner, Followed
from cgwatch.topics.cpu.case import CpuDiagnosis
from cgwatch.topics.cpu.explain import notes
from cgwatch.topics.cpu.explain.advice import choose, other_cures
from cgwatch.topics.cpu.explain.bursting import judge_burst, obstacle
from cgwatch.topics.cpu.explain.measurement import Measurement, UnusableCaptureError, measure
from cgwatch.topics.cpu.explain.plots import capture_plots
from cgwatch.topics.cpu.explain.what_if import what_if
from cgwatch.topics.shared.cpu_window import CpuMeter


class CpuExaminer(Examiner):
    def __init__(self) -> None:
        self._container: ContainerView | None = None
        # Of the cgroup that holds its processes, since its start or its last change of burst.
        self._first_sample = self._last_sample = Sample()
        self._capture: Capture | None = None
        self._measured: Measurement | None = None
        self._measured_at: CpuDiagnosis | None = None
        self._unusable: str | None = None  # why the capture gave no measurement

    def observe(self, followed: Followed, node: NodeView) -> None:
        container, track = followed.container, followed.container.track
        assert track is not None
        assert isinstance(followed.latest, CpuDiagnosis)
        sample = self._last_sample = (track.inner or track).sample
        if container is not self._container or sample.cpu_burst_us != self._first_sample.cpu_burst_us:
            self._container, self._first_sample = container, sample
        if container.capture and container.capture is not self._capture:
            self._capture, self._measured_at = container.capture, followed.latest
            try:
                self._measured, self._unusable = _measure(container.capture, followed, track, node), None
            except UnusableCaptureError as error:
                self._measured, self._unusable = None, str(error)

    def is_waiting(self, followed: Followed) -> bool:
        return not (self._capture and followed.container.inspection)

    def explain(self, followed: Followed, node: NodeView, question: Question, alone: bool) -> Explanation:
        pod, container = followed.pod, followed.container
        diagnosis = followed.asked_about(question)
        assert isinstance(diagnosis, CpuDiagnosis)
        measured = self._measured if self._saw_the_same_as(diagnosis) or not question.past else None
        table = need = burst = None
        if measured and any(measured.timeline.used_us) and diagnosis.reason != "CPUContended":
            # A target for a stalled container is none for its quiet sidecar.
            may_lower = alone and question.target_share is not None
            most_millicores = notes.containers_millicores(pod) if measured.of_pod else None
            table, need = what_if(measured, question.target_share, most_millicores, may_lower)
            burst = judge_burst(measured, self._first_sample, self._last_sample)
        choice = choose(pod, container, node, diagnosis, need, burst, has_target=question.target_share is not None)
        unusable = self._unusable
        if self._capture is None and not question.past and not node.is_copy:
            unusable = "the fast samples did not arrive" if followed.running else "it stopped too soon"
        remarks = [
            *notes.since_then(followed, diagnosis),
            *notes.closer_figure(diagnosis, table),
            *notes.caveats(pod, measured, table, unusable),
            *filter(None, [obstacle(pod, container, node.settings.burst) if followed.running else None]),
            *(other_cures(pod, container, diagnosis, table, node.host.cpu_count) if choice.change else ()),
            *notes.about_the_runtime(container, diagnosis, node),
        ]
        is_current = followed.running and diagnosis.limit == followed.latest.limit
        change, alternative = (
            AdvisedChange(each.summary, each.lasting, each.stopgap if is_current else None) if each else None
            for each in choice
        )
        sampled = _sampled(measured) if measured else None
        return replace(
            super().explain(followed, node, question, alone),
            sampled=sampled,
            what_if=table,
            burst=burst,
            change=change,
            alternative=alternative,
            notes=remarks,
            facts=notes.facts(diagnosis.evidence, sampled, burst),
            plots=capture_plots(measured) if measured else [],
        )

    def _saw_the_same_as(self, worst: CpuDiagnosis) -> bool:
        """A history's capture may be of any time, and serves only if it saw the trouble of the worst moment."""
        then = self._measured_at or worst
        alike = (then.label, then.limit) == (worst.label, worst.limit)
        return alike and (then.stall_share or 0.0) >= (worst.stall_share or 0.0) / 2


def _measure(capture: Capture, followed: Followed, track: Track, node: NodeView) -> Measurement:
    diagnosis, valid_from_s = followed.latest, CpuMeter.of(followed.container).valid_from_s
    capture_s = capture.offsets_us[-1] / 1e6 if capture.offsets_us else 0.0
    # It ended at some time since the frame before this one.
    if valid_from_s is not None and valid_from_s > max(track.first_seen_s, node.previous_s - capture_s):
        raise UnusableCaptureError("its quota changed while it was sampled")
    if diagnosis.evidence.get("level") in ("ancestor", "unseen"):
        raise UnusableCaptureError("the quota that binds is not its own")
    of_pod = followed.pod.track if diagnosis.cause == "pod-limit" else None
    return measure(capture, followed.pod, of_pod or track, node.host.cpu_count)


def _sampled(measured: Measurement) -> Sampled:
    timeline, demand = measured.timeline, measured.replay.demand
    spikes_s = [run.work_us / 1e6 for run in demand.runs if run not in demand.endless]
    return Sampled(
        level="pod" if measured.of_pod else "container",
        duration_s=round(timeline.span_us / 1e6, 2),
        interval_s=round(timeline.step_us / 1e6, 4),
        use_cores=round(timeline.use_cores, 4),
        throttled_share=round(timeline.stall, 4),
        running_cores=round(demand.cores, 2) if demand.runs else None,
        spikes=len(spikes_s),
        median_spike_cpu_s=round(statistics.median(spikes_s), 4) if spikes_s else None,
        largest_spike_cpu_s=round(max(spikes_s), 4) if spikes_s else None,
    )
