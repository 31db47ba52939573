"""What a topic is made of, and what its checks may say."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cgwatch.model.collector import Collector
from cgwatch.model.counter import Counter
from cgwatch.model.curve import Curve
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.explanation import AdvisedChange, Explanation
from cgwatch.model.finding import Finding, Reason, Undecided
from cgwatch.model.frame import Frame, Want
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.model.series import Family
from cgwatch.model.settings.base import TopicSection
from cgwatch.model.text import format_time
from cgwatch.model.view import ContainerView, NodeView, PodView, State

CONFIRM_AFTER_S = 5.0

WakesOn = Literal["limits", "kills", "non_cpu", "activity"]
"""A change of the pod, of Sample.limits or of Sample.populated; of the OOM kills too; of any value but the CPU's
counters; or of any value. For a pod that some topic follows, "non_cpu" is the same as "activity"."""


@dataclass(frozen=True, slots=True)
class Claim:
    """This finding holds now. The engine opens it once it has lasted, and closes it once the claims stop.

    In a plain copy every claim opens at once.
    """

    finding: Finding
    open_after_s: float = 0.0
    close_after_s: float = 0.0
    confirm: bool = False
    """For a difference between pod and kernel, since a lagging watch looks like a quiet one. It opens only when it has
    held for CONFIRM_AFTER_S with the pod's resources unchanged, and still holds after a fresh GET and a fresh read."""
    ends_with_run: bool = False  # once its container has died, it closes at once: the death is what matters then


@dataclass(frozen=True, slots=True)
class Revisit:
    """Run this check again after a while, even if nothing changes."""

    after_s: float = 0.0


CheckOutcome = Claim | Undecided | Revisit | Want


@dataclass(frozen=True, slots=True, eq=False)
class PodCheck:
    """Runs on a pod when that pod changes, when a want is answered, and for as long as it claims something."""

    name: str
    reasons: tuple[Reason, ...]
    run: Callable[[PodView, NodeView], Iterable[CheckOutcome]]
    wakes_on: WakesOn
    every_s: float = 0.0  # the least time between two runs on one pod
    settled_every_s: float = 0.0  # a slower pace, for a pod whose findings have all been open for a while


@dataclass(frozen=True, slots=True, eq=False)
class NodeCheck:
    """Runs on the whole node, at a steady pace and after each survey."""

    name: str
    reasons: tuple[Reason, ...]
    run: Callable[[NodeView], Iterable[CheckOutcome]]
    every_s: float = 5.0


Check = PodCheck | NodeCheck


@dataclass(slots=True)
class Followed:
    """One resource of a container that a person asked about, across the container's restarts."""

    pod: PodView
    container: ContainerView
    latest: Diagnosis
    worst: Diagnosis
    beside_worst: Sequence[Diagnosis] = ()  # of all its resources, in the frame of the worst
    running: bool = True

    def asked_about(self, question: Question) -> Diagnosis:
        """Return the moment to explain: the worst of a past span, else the latest."""
        return self.worst.in_light_of(self.latest) if question.past else self.latest


class Examiner:
    """Explains one resource of one container. This one goes by the diagnosis alone; a topic may look closer."""

    def observe(self, followed: Followed, node: NodeView) -> None:
        """Called after each frame in which the container was diagnosed."""

    def is_waiting(self, followed: Followed) -> bool:
        """Whether something that it needs, such as a fast capture, has yet to arrive."""
        return False

    def explain(self, followed: Followed, node: NodeView, question: Question, alone: bool) -> Explanation:
        """It is `alone` if no other container was asked about."""
        diagnosis = followed.asked_about(question)
        subject, track, advice = followed.container.subject, followed.container.track, diagnosis.advice
        return Explanation(
            namespace=subject.namespace,
            pod=subject.pod,
            container=subject.container,
            pod_uid=subject.pod_uid,
            workload=subject.workload,
            cgroup=track.cgroup.path if track else subject.cgroup,
            running=followed.running,
            at=format_time(diagnosis.wall_s),
            resource=diagnosis.resource,
            reason=diagnosis.reason,
            cause=diagnosis.cause,
            severity=diagnosis.severity,
            muted=diagnosis.muted,
            stall_share=None if diagnosis.stall_share is None else round(diagnosis.stall_share, 4),
            lost_to={part: round(share, 4) for part, share in diagnosis.lost_to.items()},
            message=diagnosis.message,
            evidence=diagnosis.evidence,
            change=AdvisedChange(advice.summary, advice.lasting, advice.stopgap) if advice else None,
            notes=[diagnosis.caveat] if diagnosis.caveat else [],
            caveat=diagnosis.caveat,
        )


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Topic:
    """One resource or subject, with all that cgwatch does about it. The engine calls these parts in this order."""

    name: str
    title: str | None = None  # for people, where the name will not do
    scope: Literal["node", "workload"] = "workload"
    settings: type[TopicSection] | None = None
    states: tuple[type[State], ...] = ()  # checkpoints carry these

    collectors: tuple[Collector[Any], ...] = ()  # for what is not a cgroup file

    advance_node: Callable[[NodeView, Frame], None] | None = None
    advance_pod: Callable[[PodView, NodeView], bool | None] | None = None
    """The meter. It runs in each frame with a change of the kind `advances_on`, and in the next if it returns True."""
    advances_on: WakesOn = "activity"
    follows: Callable[[PodView, NodeView], bool] | None = None
    """Returns whether a verdict on the pod could change with time or CPU use alone. If so, CPU use wakes "non_cpu"."""
    end_pod: Callable[[PodView, NodeView], None] | None = None
    totals: Callable[[PodView, ContainerView], dict[str, float]] | None = None
    """Counters for the container's row, made by the meter. Stalled time is named RESOURCE_stalled_s."""
    stopped_totals: Callable[[PodView, ContainerView], dict[str, float]] | None = None  # those that outlive a run
    pod_totals: Callable[[PodView], dict[str, float]] | None = None
    node_totals: Callable[[NodeView], dict[str, float]] | None = None

    counters: tuple[Counter, ...] = ()  # what history keeps of each container

    checks: tuple[Check, ...] = ()
    gate_checks: tuple[Check, ...] = ()  # too costly for the agent; `check --scope node` adds them

    diagnose: Callable[[PodView, ContainerView, NodeView], Diagnosis] | None = None
    """It takes any container, also one that is not running, and changes nothing."""
    is_active: Callable[[PodView, ContainerView, NodeView], bool] = lambda pod, container, node: True
    """A cheap test, which is false only where `diagnose` would find no reason."""
    is_rare: bool = False
    """It measures no stall, so a container for which it is not active has no diagnosis of it. It goes by collectors."""
    causes: Mapping[Reason, Mapping[str | None, str]] = field(default_factory=dict)
    """For each reason of its diagnoses, each cause in one short line. The line under None is for any other cause."""
    stopping_reasons: tuple[Reason, ...] = ()  # these end or refuse work, so they come before a stall
    only_explains: bool = False  # its diagnoses are for `explain`, and no other command shows them
    only_if_active: bool = False  # it has no diagnosis at all of a container for which `is_active` is false
    examiner: Callable[[], Examiner] = Examiner
    complete: Callable[[Report, NodeView, Question], Report] | None = None
    """Fills in the parts of the report that only this topic can."""
    plots: tuple[Curve, ...] = ()  # of its counters. Its stall is plotted without one
    series: tuple[Family, ...] = ()  # of containers
    pod_series: tuple[Family, ...] = ()  # these two read `pod_totals` and `node_totals`, and are all `standard`
    node_series: tuple[Family, ...] = ()

    @property
    def reasons(self) -> frozenset[Reason]:
        return frozenset(reason for check in self.checks for reason in check.reasons)
