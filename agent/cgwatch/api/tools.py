"""What the tools of `mcp` take and give. The answers hold the same entries as `-o json`, but fewer of them."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from cgwatch.api.check import CoveringDocument
from cgwatch.api.explain import ExplainedContainer, ExplainedFinding
from cgwatch.api.history import EventEntry, PastFindingEntry
from cgwatch.api.rightsize import RightsizeRow, Totals
from cgwatch.api.verify import PlanDocument, VerifyDocument, VolumeDocument

_NO_FLAG = r"^[^-\s]"  # these become words of a kubectl command
_Name = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9.-]*$", max_length=253)]
_Word = Annotated[str, Meta(pattern=_NO_FLAG, max_length=1000)]
_Since = Annotated[
    str | None, Meta(description="Look at the past: a duration such as 30m, or a time such as 2026-12-27T03:10:00Z.")
]
_Until = Annotated[str | None, Meta(description="The end of that span, in the same forms. The default is now.")]


class SelectionArguments(Struct, kw_only=True, forbid_unknown_fields=True):
    target: Annotated[
        _Word | None, Meta(description="A pod's name, deployment/NAME or another workload, svc/NAME or node/NAME.")
    ] = None
    namespace: Annotated[_Name | None, Meta(description="The default is that of the kubeconfig's context.")] = None
    all_namespaces: bool = False
    selector: Annotated[_Word | None, Meta(description="Labels, as for kubectl -l.")] = None
    details: Annotated[bool, Meta(description="Also give the evidence, and each change as data.")] = False


class CheckArguments(SelectionArguments, kw_only=True):
    since: _Since = None
    until: _Until = None


class ExplainArguments(CheckArguments, kw_only=True):
    container: _Name | None = None
    duration_s: Annotated[float, Meta(ge=1, le=60, description="How long to sample, without `since`.")] = 8.0


class RightsizeArguments(SelectionArguments, kw_only=True):
    since: Annotated[str, Meta(description="How much history to use.")] = "14d"
    until: _Until = None
    no_cpu_limits: Annotated[bool, Meta(description="Advise removing CPU limits.")] = False


class VerifyArguments(SelectionArguments, kw_only=True):
    container: _Name | None = None
    plan: Annotated[
        str | None, Meta(description="Change nothing, and predict this resize, such as cpu=400m,memory=256Mi.")
    ] = None
    expect: Annotated[str | None, Meta(description="Fail unless the pods have these values, in the same form.")] = None
    wait_s: Annotated[float, Meta(ge=0, le=120, description="How long to wait for a resize that is pending.")] = 0.0


class ToolAnswer(CoveringDocument, kw_only=True):
    """`status` is the command's exit status in a word. Only "clear" is an all-clear."""

    status: Literal["clear", "finding", "unknown", "pending"]
    notes: Sequence[str] = ()
    left_out: int = 0  # the lesser entries that did not fit


class CheckAnswer(ToolAnswer, kw_only=True):
    findings: list[PastFindingEntry]  # the most harmful first
    events: list[EventEntry]  # the latest deaths and resizes, with `since`


class ExplainAnswer(ToolAnswer, kw_only=True):
    containers: list[ExplainedContainer]
    findings: list[ExplainedFinding]  # those that no container's entry tells


class RightsizeAnswer(ToolAnswer, kw_only=True):
    rows: list[RightsizeRow]
    commands: list[str]  # these make the rows' changes
    totals: Totals


class VerifyAnswer(ToolAnswer, kw_only=True):
    pods: Sequence[VerifyDocument] = ()  # those that have not landed come first
    plans: Sequence[PlanDocument] = ()
    volume: VolumeDocument | None = None
