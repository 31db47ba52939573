"""What cgwatch tells people."""

from collections.abc import Iterable
from typing import Any, Final, Literal, Protocol

from msgspec import Struct

from cgwatch.model.action import Action
from cgwatch.model.pod import Workload

Severity = Literal["info", "warning", "critical"]
SEVERITY_RANK: dict[Severity, int] = {"info": 1, "warning": 2, "critical": 3}


def rank_of(severity: Severity | None) -> int:
    """Return a number that grows with the severity, and is 0 for None."""
    return SEVERITY_RANK[severity] if severity else 0


Reason = str
"""The name of a kind of finding, such as CPUThrottled. Each topic declares its own."""

DOWN: Final = "ContainerDown"
"""The reason that forbids an all-clear even at `info`."""


class Graded(Protocol):
    """A finding, or a row or an explanation that stands for one."""

    @property
    def severity(self) -> Severity | None: ...

    @property
    def muted(self) -> bool: ...


def is_alarm(graded: Graded, fail_on: Severity = "warning") -> bool:
    """Return whether it is severe enough to fail a check, and is not muted."""
    return not graded.muted and rank_of(graded.severity) >= rank_of(fail_on)


class Subject(Struct, frozen=True, gc=False, cache_hash=True):
    """A container, a pod (no container), a cgroup that has no pod (only the path), or the node (nothing)."""

    namespace: str | None = None
    pod: str | None = None
    container: str | None = None
    pod_uid: str | None = None
    workload: Workload | None = None
    cgroup: str | None = None

    def __str__(self) -> str:
        return "/".join(part for part in (self.namespace, self.pod, self.container) if part) or self.cgroup or "node"


def by_name(subject: Subject) -> tuple[str, str, str]:
    """Return the key that sorts subjects by namespace, pod and container."""
    return subject.namespace or "", subject.pod or subject.cgroup or "", subject.container or ""


NODE = Subject()
FindingKey = tuple[Reason, str | None, Subject]


class Fix(Struct, frozen=True):
    text: str
    command: str | None = None
    action: Action | None = None  # what the command does, as data; None for advice that is no change to a pod's fields

    def remarked(self, remark: str) -> "Fix":
        """Return the same fix with one more sentence."""
        return Fix(f"{self.text} {remark}", self.command, self.action)


UNCONFIRMED: Final = "unconfirmed"  # the evidence of an unconfirmed finding has this key too


class Finding(Struct, frozen=True, kw_only=True):
    reason: Reason
    subject: Subject = NODE
    resource: str | None = None
    cause: str | None = None  # one of a fixed few words: it becomes a metric label
    severity: Severity
    message: str
    evidence: dict[str, object] = {}  # plain JSON values; names carry units
    fix: Fix | None = None
    since_wall_s: float | None = None  # the engine sets it, unless the check knows better
    muted: bool = False  # the engine sets it
    unconfirmed: str | None = None  # the engine sets it: why the finding stands as it was last seen
    memo: dict[str, Any] = {}  # plain JSON values that the check needs on its next run; never shown

    @property
    def key(self) -> FindingKey:
        return (self.reason, self.resource, self.subject)

    @property
    def is_unconfirmed(self) -> bool:
        """Whether the finding is kept as it was last seen, because its evidence cannot be read now."""
        return self.unconfirmed is not None


def gravest(findings: Iterable[Finding | None]) -> Finding | None:
    """Return the first of the findings with the highest severity, or None if there is none."""
    return max(filter(None, findings), key=lambda finding: SEVERITY_RANK[finding.severity], default=None)


class Undecided(Struct, frozen=True):
    """These reasons could not be judged, for the node or for one pod. That is neither a fault nor an all-clear.

    The check's open findings of these reasons stay open, marked as unconfirmed.
    """

    reasons: tuple[Reason, ...]
    why: str
    only: frozenset[FindingKey] | None = None  # just these findings stay open; the others could be judged
    doubt: Literal["pod", "node"] | None = None  # there is a sign of a fault, so this pod or node gets no all-clear

    def holds(self, key: FindingKey) -> bool:
        return key[0] in self.reasons and (self.only is None or key in self.only)
