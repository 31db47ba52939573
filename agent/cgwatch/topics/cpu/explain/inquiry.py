"""Follows one pod through a run of frames, and keeps what an explanation needs after the engine has let it go."""

from dataclasses import dataclass, field

from cgwatch.history.timeline import History
from cgwatch.model.finding import Subject
from cgwatch.model.frame import Capture, Focus
from cgwatch.model.report import Report
from cgwatch.model.sample import Sample
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.topics.cpu.diagnosis import diagnose
from cgwatch.topics.cpu.explain.measurement import Measurement, UnusableCaptureError, measure
from cgwatch.topics.cpu.grade import harm
from cgwatch.topics.cpu.verdict import Diagnosis
from cgwatch.topics.cpu.window import CpuMeter


@dataclass(slots=True)
class Moment:
    diagnosis: Diagnosis
    wall_s: float


@dataclass(slots=True)
class Followed:
    """One container, across its restarts."""

    pod: PodView
    container: ContainerView
    latest: Moment
    worst: Moment
    first_sample: Sample  # of the cgroup that holds its processes, since its start or its last change of burst
    last_sample: Sample
    running: bool = True
    capture: Capture | None = None
    measured: Measurement | None = None
    measured_at: Moment | None = None
    unusable: str | None = None  # why its capture gave no measurement

    def forget_untypical_capture(self) -> None:
        """In a history it may come from any time, and serves only if it saw the same trouble as the worst moment."""
        worst, then = self.worst.diagnosis, (self.measured_at or self.worst).diagnosis
        alike = (then.label, then.limit_cores) == (worst.label, worst.limit_cores)
        if not alike or (then.stall_share or 0.0) < (worst.stall_share or 0.0) / 2:
            self.measured = None


@dataclass(slots=True)
class Inquiry:
    focus: Focus
    followed: dict[Subject, Followed] = field(default_factory=dict)
    history: History = field(init=False)

    def __post_init__(self) -> None:
        self.history = History(self._concerns)

    def _concerns(self, subject: Subject) -> bool:
        focus = self.focus
        in_pod = focus.namespace in (None, subject.namespace) and focus.pod == (subject.pod or subject.cgroup)
        return in_pod and (focus.container is None or subject.container in (None, focus.container))

    @property
    def answered(self) -> bool:
        """Whether each container that still runs has been both sampled fast and inspected."""
        return all(each.capture and each.container.inspection for each in self.followed.values() if each.running)

    def observe(self, node: NodeView, report: Report) -> None:
        self.history.add(report)
        for followed in self.followed.values():
            followed.running = False
        for pod, container in node.running():
            if container.track and self._concerns(container.subject):
                self._follow(pod, container, container.track, node)

    def _follow(self, pod: PodView, container: ContainerView, track: Track, node: NodeView) -> None:
        now = Moment(diagnose(pod, container, node), node.wall_s)
        sample = (track.inner or track).sample
        followed = self.followed.setdefault(container.subject, Followed(pod, container, now, now, sample, sample))
        if followed.container is not container or sample.cpu_burst_us != followed.first_sample.cpu_burst_us:
            followed.first_sample = sample
        followed.pod, followed.container, followed.last_sample = pod, container, sample
        followed.latest, followed.running = now, True
        if harm(now.diagnosis) >= harm(followed.worst.diagnosis):
            followed.worst = now
        if container.capture and container.capture is not followed.capture:
            followed.capture, followed.measured_at = container.capture, now
            try:
                followed.measured, followed.unusable = _measure(container.capture, followed, track, node), None
            except UnusableCaptureError as error:
                followed.measured, followed.unusable = None, str(error)


def _measure(capture: Capture, followed: Followed, track: Track, node: NodeView) -> Measurement:
    diagnosis, valid_from_s = followed.latest.diagnosis, CpuMeter.of(followed.container).valid_from_s
    capture_s = capture.offsets_us[-1] / 1e6 if capture.offsets_us else 0.0
    # It ended at some time since the frame before this one.
    if valid_from_s is not None and valid_from_s > max(track.first_seen_s, node.previous_s - capture_s):
        raise UnusableCaptureError("its quota changed while it was sampled")
    if diagnosis.evidence.get("level") in ("ancestor", "unseen"):
        raise UnusableCaptureError("the quota that binds is not its own")
    of_pod = followed.pod.track if diagnosis.cause == "pod-limit" else None
    return measure(capture, followed.pod, of_pod or track, node.host.cpu_count)
