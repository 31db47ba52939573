"""Decides which conditions to write on the Node. No I/O and no clock."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cgwatch.kube.wire import Condition
from cgwatch.model.conditions import (
    CONDITION_TYPES,
    FACTS_TYPE,
    HEALTHY_REASONS,
    HEARTBEAT_S,
    PROVEN,
    SUSPECTED,
    UNDECIDED,
    NodeFacts,
    is_proven,
    with_facts,
)
from cgwatch.model.finding import NODE, SEVERITY_RANK, Finding, Reason
from cgwatch.model.report import Report
from cgwatch.model.text import format_time, printable
from cgwatch.topics.node.settings import NodeSettings

RESTART_HOLD_S = 60.0  # a fault that an earlier agent wrote stands while this one takes its first looks
DOUBT_HOLD_S = 120.0  # and any condition stands this long while it cannot be judged
MESSAGE_EVERY_S = 60.0
_MAX_MESSAGE = 900
_HEALTHY_MESSAGES: dict[Reason, str] = {
    "CgroupDriverMismatch": "The kubelet and the runtime use the same cgroup driver.",
    "CgroupControllerMissing": "Pods have the cgroup controllers that they need.",
    "LimitsNotEnforced": "Nothing keeps this node from enforcing limits.",
    "CgroupLeak": "Cgroups are not piling up.",
    "RequiredLinkDown": "The required links and routes are up.",
}


class Judgement(NamedTuple):
    status: str
    reason: str
    message: str


class Update(NamedTuple):
    write: list[Condition]
    remove: list[str]


def checked_types(settings: NodeSettings) -> tuple[Reason, ...]:
    links = bool(settings.required_links or settings.required_routes)
    return tuple(kind for kind in CONDITION_TYPES if links or kind != "RequiredLinkDown")


def judge(report: Report, kind: Reason) -> Judgement:
    faults = [
        each for each in report.findings if each.reason == kind and is_node_fault(each) and not each.is_unconfirmed
    ]
    skipped = [each for each in report.skipped if kind in each.reasons]
    if faults and not any(each.failed for each in skipped):
        worst = max(faults, key=lambda each: (not each.muted, SEVERITY_RANK[each.severity]))
        reason = PROVEN if worst.severity == "critical" and not worst.muted else SUSPECTED
        return Judgement("True", reason, ("Muted. " if worst.muted else "") + with_fix(worst))
    if skipped:
        return Judgement("Unknown", UNDECIDED, f"Could not tell: {skipped[0].why}.")
    if kind in report.pending:
        return Judgement("Unknown", UNDECIDED, "A fault is suspected, and has yet to last.")
    return Judgement("False", HEALTHY_REASONS[kind], _HEALTHY_MESSAGES[kind])


def is_node_fault(finding: Finding) -> bool:
    return finding.subject == NODE and finding.reason in CONDITION_TYPES and finding.severity != "info"


def is_in_doubt(report: Report, kind: Reason) -> bool:
    return kind in report.pending or any(kind in each.reasons for each in report.skipped)


def with_fix(finding: Finding) -> str:
    return f"{finding.message} {finding.fix.text}" if finding.fix else finding.message


class ConditionPlanner:
    """Remembers for how long each condition has been in doubt, and when this agent last wrote it."""

    def __init__(self) -> None:
        self._doubt_since_s: dict[str, float] = {}
        self._written_s: dict[str, float] = {}

    def plan(self, report: Report, current: Mapping[str, Condition], kinds: Iterable[Reason]) -> Update:
        """Decide what to write and remove. `current` is what the Node has, and `kinds` are the types to check."""
        wanted = {kind: self._judgement(report, kind, current.get(kind)) for kind in kinds}
        remove: list[str] = [kind for kind in CONDITION_TYPES if kind in current and kind not in wanted]
        judgements = {kind: judgement for kind, judgement in wanted.items() if judgement}
        if not remove and not any(
            self._is_due(report, current.get(kind), kind, each) for kind, each in judgements.items()
        ):
            return Update([], [])
        # All at once, so that one heartbeat serves them all.
        now = format_time(report.wall_s)
        write = []
        for kind, judgement in judgements.items():
            before = current.get(kind)
            since = before.last_transition_time if before and before.status == judgement.status else None
            write.append(Condition(kind, *judgement, last_heartbeat_time=now, last_transition_time=since or now))
        return Update(write, remove)

    def written(self, update: Update, now_s: float) -> None:
        self._written_s |= dict.fromkeys((condition.type for condition in update.write), now_s)

    def _judgement(self, report: Report, kind: Reason, before: Condition | None) -> Judgement | None:
        """Return what the condition should say, or None to leave it as it is, without a heartbeat."""
        judgement = judge(report, kind)
        proven = is_proven(judgement.status, judgement.reason)
        if before and before.status == "True" and kind not in self._written_s:
            milder = not proven and judgement[:2] != (before.status, before.reason)
            if milder and report.age_s < RESTART_HOLD_S:
                return None
        # A warning would lift a taint, so it is no answer while the proof may just be out of sight.
        lifts = (
            before is not None and is_proven(before.status, before.reason) and not proven and is_in_doubt(report, kind)
        )
        if judgement.status == "Unknown" or lifts:
            since_s = self._doubt_since_s.setdefault(kind, report.monotonic_s)
            if before and before.status != "Unknown" and report.monotonic_s - since_s < DOUBT_HOLD_S:
                return None
        else:
            self._doubt_since_s.pop(kind, None)
        message = printable(judgement.message)[:_MAX_MESSAGE]
        if kind == FACTS_TYPE:
            facts = NodeFacts(report.host.cgroup_version, report.kubelet_driver, report.runtime_driver)
            message = with_facts(message, facts)
        return judgement._replace(message=message)

    def _is_due(self, report: Report, before: Condition | None, kind: str, judgement: Judgement) -> bool:
        if before is None or kind not in self._written_s or judgement[:2] != (before.status, before.reason):
            return True
        wait_s = HEARTBEAT_S if judgement.message == before.message else MESSAGE_EVERY_S
        return report.monotonic_s - self._written_s[kind] >= wait_s
