"""Follows each finding from its opening to its end, and chooses the moments whose frames are worth keeping."""

import itertools

from msgspec.structs import replace

from cgwatch.history.batch import Batch, Pin
from cgwatch.model.finding import SEVERITY_RANK, Finding, FindingKey, Subject
from cgwatch.model.past import DEATHS, Mark, PastFinding, owner_of
from cgwatch.model.report import Report

_REPEAT_S = 6 * 3600.0  # a warning that stays open is also pinned again this often
_WORSE_BY = 1.25


def gravity(finding: Finding) -> tuple[int, float]:
    """Its severity, and then its stall if it has one."""
    share = finding.evidence.get("stall_share")
    return SEVERITY_RANK[finding.severity], share if isinstance(share, float) else 0.0


class Episodes:
    """For one run. It writes what changed into the batch."""

    def __init__(self) -> None:
        self._serials = itertools.count()
        self._open: dict[FindingKey, tuple[int, PastFinding]] = {}
        self._pinned_wall_s: dict[tuple[str, Subject], float] = {}

    def add(self, report: Report, marks: list[Mark], batch: Batch) -> None:
        for change in report.changes:
            if change.kind != "closed":
                self._note(change.finding, report.wall_s, batch, has_changed=True)
            elif entry := self._open.pop(change.finding.key, None):
                batch.findings[entry[0]] = replace(entry[1], ended_wall_s=report.wall_s)
        for mark in (each for each in marks if each.kind in DEATHS):
            self._pin("death", mark.subject, mark.wall_s, batch)

    def review(self, report: Report, batch: Batch) -> None:
        """Look at the open findings, which worsen without a change being reported. Once a flush is enough."""
        self._pinned_wall_s = {key: at for key, at in self._pinned_wall_s.items() if report.wall_s - at < _REPEAT_S}
        for finding in report.findings:
            self._note(finding, report.wall_s, batch, has_changed=False)
            if finding.severity != "info" and (finding.reason, finding.subject) not in self._pinned_wall_s:
                self._pin(finding.reason, finding.subject, report.wall_s, batch)

    def _note(self, finding: Finding, wall_s: float, batch: Batch, has_changed: bool) -> None:
        if finding.key in self._open:
            serial, before = self._open[finding.key]
            (rank, share), (worst_rank, worst_share) = gravity(finding), gravity(before.finding)
            is_worse = (rank, share) > (worst_rank, worst_share * _WORSE_BY)
            episode = replace(before, last_severity=finding.severity)
            if is_worse or (rank == worst_rank and has_changed):
                episode = replace(episode, finding=replace(finding, memo={}), worst_wall_s=wall_s)
            elif rank == worst_rank and not worst_share and finding.message != before.finding.message:
                episode = replace(episode, finding=replace(finding, memo={}))  # such as a count of kills
            elif finding.severity == before.last_severity:
                return
        else:
            serial, is_worse = next(self._serials), True
            episode = PastFinding(replace(finding, memo={}), finding.since_wall_s or wall_s, wall_s, finding.severity)
        self._open[finding.key], batch.findings[serial] = (serial, episode), episode
        if (is_worse or has_changed) and finding.severity != "info":
            self._pin(finding.reason, finding.subject, wall_s, batch)

    def _pin(self, what: str, subject: Subject, wall_s: float, batch: Batch) -> None:
        is_repeat = (what, subject) in self._pinned_wall_s
        batch.pins.append(Pin(wall_s, owner_of(subject), is_repeat))
        self._pinned_wall_s.setdefault((what, subject), wall_s)
