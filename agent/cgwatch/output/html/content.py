"""What the page shows. The application layer has decided and ordered all of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cgwatch.history.timeline import Episode, Series, Stretch, Timeline
from cgwatch.model.explanation import Explanation
from cgwatch.model.finding import DOWN, Finding, Severity, Subject, is_alarm

EndState = Literal["open", "eased", "coming back", "over", "cut off"]
"""How a problem stood at the end. One that has eased is still open, but only as `info`. One that is coming
back has closed, but the last sample shows it again."""


@dataclass(frozen=True, kw_only=True, eq=False)
class PageProblem:
    """One reason on one subject: what `check` and what `explain` know of it. At least one of them knows it."""

    subject: Subject
    node: str | None
    reason: str
    resource: str | None
    severity: Severity  # at the end if it is open, else at its worst
    muted: bool
    state: EndState
    episodes: Sequence[Episode]  # each time that its finding was open
    finding: Finding | None  # as `check` gives it if it is open, else at its worst
    explanation: Explanation | None
    lost_to: dict[str, float]  # where the container's time went
    remarks: Sequence[str] = ()  # sentences on whether the change is still needed

    @property
    def is_down(self) -> bool:
        """Whether `check` lists the container as down at the end. That forbids an all-clear at any severity."""
        return self.reason == DOWN and self.state in ("open", "eased") and bool(self.episodes) and not self.muted

    @property
    def is_serious(self) -> bool:
        return self.is_down or is_alarm(self)


@dataclass(frozen=True, kw_only=True)
class ContainerLine:
    series: Series
    state: str  # at the end, in plain words; empty if it runs
    stall_shares: dict[str, float]  # by resource: at its worst moment if it is explained, else over the whole span
    stall_curves: dict[str, list[Stretch]]
    oom_kills: int | None


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str
    verdict: str
    tone: str  # a severity, or "clear"
    unseen: Sequence[str]  # sentences that forbid an all-clear
    skipped: Sequence[str]  # sentences on checks that could not run
    reach: str
    facts: Sequence[tuple[str, str]]
    problems: Sequence[PageProblem]  # the most harmful first
    containers: Sequence[ContainerLine]  # in the same order
    timeline: Timeline
    names_nodes: bool
