"""Why the lack of a finding may be no all-clear, and how far an all-clear reaches. The field names are public."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Final

from msgspec import Meta, Struct

# The kinds of doubt. `Doubt.kind` is a plain string, so that a plugin can read those of a newer agent.
STALE_PODS: Final = "stale-pods"
NO_CGROUPS: Final = "no-cgroups"
CHECK_FAILED: Final = "check-failed"
NOT_JUDGED: Final = "not-judged"
UNEXPLAINED: Final = "unexplained"
TOO_SHORT: Final = "too-short"
SHORT_HISTORY: Final = "short-history"
AGENT_HUNG: Final = "agent-hung"
CONFIG_REFUSED: Final = "config-refused"

ABOUT_PODS: Final = (STALE_PODS, NO_CGROUPS)
"""The kinds that say nothing about the node itself."""

COVERAGE: Final = "coverage"
"""The check that names the running containers whose cgroup was not found."""

FULL_LOOK_S: Final = 9.5
"""A fault that was there from the start has become a finding by then. Ticks come a little early, so it is not 10."""

SLOW_LOOK_S: Final = 60.0
"""The same for the topics that go by collectors. These look seldom, and wait half a minute before they warn."""


class Doubt(Struct, frozen=True):
    kind: str
    why: str
    reasons: tuple[str, ...] = ()  # the findings that it may hide; any, if it names none
    namespace: str | None = None  # this and the next are set if it is about one pod alone
    pod: str | None = None


class Skipped(Struct, frozen=True, omit_defaults=True):
    """A check that could not run, in whole or in part. It limits what the answer covers, but is seldom a doubt."""

    check: str
    reasons: tuple[str, ...]
    why: str
    failed: bool  # it raised: a defect of ours
    traceback: Annotated[str | None, Meta(extra_json_schema={"writeOnly": True})] = None  # for the log alone
    doubt: Annotated[Doubt | None, Meta(extra_json_schema={"writeOnly": True})] = None  # output lists it as a doubt


class Reach(Struct, frozen=True):
    """The resources, the span, and the numbers of pods and containers that an answer covers."""

    resources: tuple[str, ...]  # the topics that were judged
    start: str
    end: str
    span_s: float
    pods: int
    containers: int


def doubts_from(stale_why: str | None, skipped: Iterable[Skipped], has_containers: bool) -> Iterator[Doubt]:
    """Yield the doubts that follow from stale pod data and from the checks that were skipped."""
    if stale_why is not None:
        yield Doubt(STALE_PODS, f"pod data is stale: {stale_why}")
    for each in skipped:
        if each.failed:
            yield Doubt(CHECK_FAILED, each.why, each.reasons)
        elif each.doubt:
            yield each.doubt
        elif each.check == COVERAGE and not has_containers:
            yield Doubt(NO_CGROUPS, each.why)
