"""The parts that the JSON of several commands shares."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct, structs

from cgwatch.model.finding import DOWN, Finding, Fix, Severity, Subject
from cgwatch.model.text import format_time, printable

_Entry = TypeVar("_Entry", bound=Struct)

Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
if TYPE_CHECKING:  # our code sees infinity where there is no limit; `rounded` prints that as "max"
    LimitOrMax = float
else:
    LimitOrMax = float | Literal["max"]


class Versioned(Struct, tag_field="version", tag=1):
    """All that one command prints. Within a version, fields are only added."""


class Silence(Struct, frozen=True):
    """A node whose agent did not answer."""

    node: str
    why: str

    def __str__(self) -> str:
        return printable(f"no answer from {self.node}: {self.why}")


class FindingEntry(Subject, frozen=True, kw_only=True):
    """A fault of a container, a pod or the node. `cgroup` is set only for a cgroup that has no pod."""

    reason: str
    resource: str | None
    cause: str | None
    severity: Severity
    since: Time | None
    muted: bool
    message: str
    evidence: dict[str, object]
    fix: Fix | None
    unconfirmed: str | None  # why it stands as it was last seen


def finding_entry(finding: Finding) -> FindingEntry:
    return entry_of(FindingEntry, finding.subject, finding, since=time_of(finding.since_wall_s))


def down_among(findings: Iterable[FindingEntry]) -> list[FindingEntry]:
    """Return the findings that say that something is down. With any of them, there is no all-clear."""
    return [each for each in findings if each.reason == DOWN and not each.muted]


def entry_of(kind: type[_Entry], *sources: Struct, **fields: Any) -> _Entry:
    """Build a `kind` from `fields`, and take each field that is left from the first source that has it."""
    taken = {name: value for source in reversed(sources) for name, value in structs.asdict(source).items()}
    return kind(**{name: taken[name] for name in kind.__struct_fields__ if name in taken} | fields)


def time_of(wall_s: float | None) -> str | None:
    return None if wall_s is None else format_time(wall_s)


def rounded(entry: _Entry) -> _Entry:
    """Round an entry's numbers for printing. JSON has no infinity and null means unknown, so no limit is "max"."""
    numbers = {name: value for name, value in structs.asdict(entry).items() if isinstance(value, float)}
    return structs.replace(entry, **{name: "max" if math.isinf(n) else round(n, 4) for name, n in numbers.items()})
