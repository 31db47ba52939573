"""What one resource does to one container, whether or not that makes a finding."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from cgwatch.model.finding import Finding, Fix, Reason, Severity, Subject, rank_of
from cgwatch.model.need import Recommendation, Refusal
from cgwatch.model.text import format_duration, format_time

MINOR_SHARE = 0.01
"""A stall below this share of the time is not counted as one."""

STARTING = "it is starting"
"""An excuse: such a stall says nothing about what the container needs later."""


class Advice(Struct, frozen=True):
    """The one change to make, in the two places where it can be made."""

    kind: str  # limit, pod-limit, no-limit, request, pool, or a word of the topic's own
    summary: str  # fits a table cell: "limit 600m", "OMP_NUM_THREADS=1"
    lasting: Fix  # no command where there is no template to patch: a bare or static pod, a Job, a custom kind
    stopgap: Fix | None = None  # on the running pod, where Kubernetes allows it
    result: Recommendation | Refusal | None = None  # the recommender's answer, if a request or limit is at stake

    @property
    def value(self) -> int | None:
        """The new request or limit, in millicores or bytes."""
        return self.result.value if isinstance(self.result, Recommendation) else None

    @property
    def fix(self) -> Fix:
        """The change for a finding, which has room for one command."""
        if self.lasting.command or self.stopgap is None:
            return self.lasting
        return Fix(f"{self.lasting.text} {self.stopgap.text}", self.stopgap.command, self.stopgap.action)

    def remarked(self, remark: str) -> "Advice":
        """Return the same advice with one more sentence."""
        return replace(self, lasting=self.lasting.remarked(remark)) if remark else self


class Diagnosis(Struct, frozen=True, kw_only=True):
    """What one resource does to one container.

    With no reason, it does no harm; with no stall share either, it was not measured.
    """

    resource: str
    subject: Subject
    message: str
    limit: float | None = None  # the effective one, in the resource's unit; infinite for none
    limit_text: str = "unknown"  # the same for a table: 200m, 64Mi, none
    start_s: float | None = None  # of the time that was judged
    is_settled: bool = False  # that time is long enough to go by, and clear of the container's start-up
    stall_share: float | None = None  # of wall time. No two resources count the same stall
    lost_to: dict[str, float] = {}  # the stall's parts, by words that follow "to": "its CPU quota", "memory"
    latest_stall_share: float | None = None  # since the frame before
    latest_limit_share: float | None = None  # the part of that which a limit caused, where the topic can tell
    reason: Reason | None = None
    cause: str | None = None  # None where the evidence does not decide
    label: str | None = None  # the cause in one word, also for the reasons that have none
    severity: Severity | None = None  # None: too little to be a finding
    excuse: str | None = None  # why a stall this large is only `info`
    caveat: str | None = None  # what could not be told, which `explain` says even where it shows another resource
    rising: bool = False  # it has just begun, and will be a warning if it goes on
    needs_inspection: bool = False  # a fresh look at its processes would decide more
    evidence: dict[str, object] = {}
    advice: Advice | None = None
    # The engine sets the rest.
    wall_s: float = 0.0
    stops_work: bool = False  # its reason ends or refuses work, so it comes before a stall of the same severity
    finding: Finding | None = None  # the open one with this reason

    @property
    def muted(self) -> bool:
        return self.finding is not None and self.finding.muted

    @property
    def fix(self) -> Fix | None:
        return self.advice.fix if self.advice else None

    @property
    def harm(self) -> tuple[bool, int, bool, float]:
        """Return a key that sorts by harm.

        A lasting stall with a known cause outranks a larger one that is brief or at start-up.

        The stall counts in whole points, so that like moments tie.
        """
        return self.is_settled, rank_of(self.severity), not self.needs_inspection, round(self.stall_share or 0.0, 2)

    def replaces(self, worst: "Diagnosis") -> bool:
        """Whether this later moment should stand for the container in place of its worst so far.

        While one finding stays open at one severity its latest cause stands, so that all commands name the same.
        """
        if self.stops_work != worst.stops_work and self.harm[:2] == worst.harm[:2]:
            return self.stops_work
        if self.finding and self.label != worst.label and self.harm[:3] == worst.harm[:3]:
            opened_wall_s = (worst.finding or self.finding).since_wall_s
            if opened_wall_s == self.finding.since_wall_s:
                return True
        return self.harm >= worst.harm

    def in_light_of(self, latest: "Diagnosis") -> "Diagnosis":
        """Return this worst moment with the advice to give at the end of the look.

        If the same finding is still open, that is the latest advice, which `check` and `fix` give too. Else the
        advice names the span that it rests on.
        """
        if self.advice is None or latest is self:
            return self
        if latest.finding and (latest.label, latest.severity) == (self.label, self.severity):
            return replace(self, advice=latest.advice)
        if self.advice.result is None:
            return self
        span = f"{format_duration(self.advice.result.need.span_s)} up to {format_time(self.wall_s)}"
        return replace(self, advice=self.advice.remarked(f"That rests on the {span}."))


def worst_first(diagnoses: Iterable[Diagnosis]) -> list[Diagnosis]:
    """Sort one container's diagnoses by harm. Those that do almost none keep the catalogue's order."""

    def urgency(each: Diagnosis) -> tuple[int, bool, float, bool]:
        share = each.stall_share or 0.0
        is_stopped = each.severity is not None and each.stops_work
        return -rank_of(each.severity), not is_stopped, -share if share >= MINOR_SHARE else 0.0, not each.reason

    return sorted(diagnoses, key=urgency)
