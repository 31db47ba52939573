"""The tools of `mcp`: each runs a command that changes nothing, and cuts its result down to a short answer."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from cgwatch.api.common import FindingEntry, entry_of
from cgwatch.api.explain import explain_document
from cgwatch.api.history import PastFindingEntry, history_entry
from cgwatch.api.rightsize import totals_of
from cgwatch.api.tools import (
    CheckAnswer,
    CheckArguments,
    ExplainAnswer,
    ExplainArguments,
    RightsizeAnswer,
    RightsizeArguments,
    SelectionArguments,
    ToolAnswer,
    VerifyAnswer,
    VerifyArguments,
)
from cgwatch.api.verify import plan_document, volume_document
from cgwatch.app.address import rewritten
from cgwatch.app.check import CheckRequest, check
from cgwatch.app.explain import ExplainRequest, explain
from cgwatch.app.prometheus import PrometheusOptions
from cgwatch.app.rightsize import RightsizeRequest, rightsize
from cgwatch.app.rightsize_rows import SizingOptions
from cgwatch.app.site import Site
from cgwatch.app.span import Moment, When, moment
from cgwatch.app.status import EXIT_CLEAR, EXIT_FINDING, EXIT_PENDING, CommandResult
from cgwatch.app.verify import PlanResult, VerifyRequest, VerifyResult, verify
from cgwatch.model.errors import UserError
from cgwatch.model.explanation import ResourceEntry
from cgwatch.model.finding import Fix
from cgwatch.model.past import DEATHS
from cgwatch.model.text import printable
from cgwatch.recommend.render import fix_of
from cgwatch.topics.catalog import by_harm

_Answer = TypeVar("_Answer", bound=ToolAnswer)
_MOST_ENTRIES = 15
_LONGEST_TEXT = 1500
_LOOK_S = 10.0
_STATUSES = {EXIT_CLEAR: "clear", EXIT_FINDING: "finding", EXIT_PENDING: "pending"}


class AssistantTool(NamedTuple):
    description: str
    arguments: type[SelectionArguments]
    answer: type[ToolAnswer]
    run: Callable[[Site, Any], ToolAnswer]


def tools(prometheus: PrometheusOptions | None) -> dict[str, AssistantTool]:
    """Return the tools by name. Whoever starts the server chooses the Prometheus, and no caller can name another."""
    return {
        "check": AssistantTool(
            "List what is wrong with pods and their nodes, the most harmful first: stalls, kills, resizes that did not "
            "land, and faults of a node. Each finding has its cause and the command that fixes it. Start here.",
            CheckArguments,
            CheckAnswer,
            _check,
        ),
        "explain": AssistantTool(
            "Say why one pod is slow or died, and name the one change that cures it. Of a workload's pods it takes the "
            "worst. With `since` it also finds pods that are gone.",
            ExplainArguments,
            ExplainAnswer,
            _explain,
        ),
        "rightsize": AssistantTool(
            "Advise CPU and memory requests and limits for workloads, from days of history. Harmed ones come first.",
            RightsizeArguments,
            RightsizeAnswer,
            lambda site, arguments: _rightsize(site, arguments, prometheus),
        ),
        "verify": AssistantTool(
            "Tell whether a resize of pods or of a volume (pvc/NAME) reached the kernel. With `plan`, predict one.",
            VerifyArguments,
            VerifyAnswer,
            _verify,
        ),
    }


def shortened(answer: _Answer, has_details: bool) -> _Answer:
    """Return the answer with each text as one bounded line and, unless details are wanted, without its evidence."""

    def rewrite(part: Any, field: str) -> Any:
        if isinstance(part, str):
            text = printable(part)
            return text if field == "command" or len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
        if not has_details and isinstance(part, Fix) and part.action and part.command:
            return rewritten(replace(part, action=None), rewrite, with_text=True)
        return {} if field == "evidence" and not has_details else None

    result: _Answer = rewritten(answer, rewrite, with_text=True)
    return result


def _answer(kind: type[_Answer], result: CommandResult, **fields: Any) -> _Answer:
    """Build an answer, and cut each of its lists to its first entries."""
    covered = result.covered
    fields = {"doubts": covered.doubts, "unanswered": list(covered.unanswered)} | fields
    lists = {name: each for name, each in fields.items() if isinstance(each, list)}
    left_out = sum(len(each[_MOST_ENTRIES:]) for each in lists.values())
    fields |= {name: each[:_MOST_ENTRIES] for name, each in lists.items()}
    return entry_of(kind, covered, status=_STATUSES.get(result.status, "unknown"), left_out=left_out, **fields)


def _moment(text: str) -> Moment:
    try:
        return moment(text)
    except ValueError as error:
        raise UserError(str(error)) from error


def _when(arguments: CheckArguments, duration_s: float) -> When:
    since, until = (_moment(each) if each else None for each in (arguments.since, arguments.until))
    return When(duration_s, since, until)


def _check(site: Site, arguments: CheckArguments) -> CheckAnswer:
    result = check(site, CheckRequest(_when(arguments, _LOOK_S)))
    history = history_entry(result.pasts)
    findings = history.findings or [
        entry_of(PastFindingEntry, each, node=node, closed=None, cut_off=False)
        for node, own in (*((one.node.name, one.findings) for one in result.documents), (None, result.unplaced))
        for each in own
    ]
    events = [each for each in history.events if each.kind in (*DEATHS, "resize")]
    skipped = dict.fromkeys(f"Not checked: {each.why}." for document in result.documents for each in document.skipped)
    return _answer(
        CheckAnswer,
        result,
        findings=sorted(findings, key=by_harm),
        events=sorted(events, key=lambda each: each.time, reverse=True),
        notes=[*skipped, *(each.note for each in history.notes)],
    )


def _explain(site: Site, arguments: ExplainArguments) -> ExplainAnswer:
    if not (arguments.target or arguments.selector):
        raise UserError("say which pod: give `target` or `selector`")
    result = explain(site, ExplainRequest(_when(arguments, arguments.duration_s), arguments.container))
    document = explain_document(result.explanations, result.timeline, (), result.covered)
    containers = document.containers
    if not arguments.details:
        containers = [
            replace(each, what_if=None, other_resources=[one for one in each.other_resources if _is_news(one)])
            for each in containers
        ]
    told: Sequence[ResourceEntry] = [one for each in containers for one in (each, *each.other_resources)]
    untold = [each for each in document.findings if not any(_tells(one, each) for one in told)]
    return _answer(
        ExplainAnswer,
        result,
        reach=result.pod_document.reach,
        containers=containers,
        findings=sorted(untold, key=by_harm),
        notes=list(result.changes_since),
    )


def _is_news(entry: ResourceEntry) -> bool:
    return entry.severity is not None or bool(entry.notes and not entry.sampled)


def _tells(entry: ResourceEntry, finding: FindingEntry) -> bool:
    return (entry.container, entry.reason, entry.severity) == (finding.container, finding.reason, finding.severity)


def _rightsize(site: Site, arguments: RightsizeArguments, prometheus: PrometheusOptions | None) -> RightsizeAnswer:
    since, until = _moment(arguments.since), _moment(arguments.until) if arguments.until else None
    result = rightsize(
        site, RightsizeRequest(since, until, SizingOptions(None, arguments.no_cpu_limits, None), prometheus)
    )
    rows = sorted(result.rows, key=lambda row: (not row.harmed, row.action is None))
    fixes = site.addressed([fix_of(row.action) for row in rows[:_MOST_ENTRIES] if row.action])
    return _answer(
        RightsizeAnswer,
        result,
        rows=rows if arguments.details else [replace(row, action=None) for row in rows],
        commands=[each.command or each.text for each in fixes],
        totals=totals_of(rows),
        notes=result.notes,
    )


def _verify(site: Site, arguments: VerifyArguments) -> VerifyAnswer:
    if arguments.plan and (arguments.wait_s or arguments.expect):
        raise UserError("`plan` goes with neither `wait_s` nor `expect`")
    if not (arguments.target or arguments.selector):
        raise UserError("say which pod: give `target` or `selector`")
    wait_s = arguments.wait_s
    result = verify(site, VerifyRequest(arguments.container, wait_s > 0, wait_s, arguments.plan, arguments.expect))
    if isinstance(result, PlanResult):
        plans = [plan_document(each.pod, each.plan) for each in result.verifications if each.plan]
        return _answer(
            VerifyAnswer, result, plans=sorted(plans, key=lambda each: each.outcome == "allowed"), notes=result.failures
        )
    if not isinstance(result, VerifyResult):
        return _answer(VerifyAnswer, result, volume=volume_document(result.claim, result.verdict))
    pods = sorted((each.document() for each in result.answers), key=lambda each: each.outcome == "landed")
    if not arguments.details:
        pods = [replace(each, values=[]) if each.outcome == "landed" else each for each in pods]
    notes = [f"{result.verdict.outcome}: {result.verdict.message}", *filter(None, [result.note])]
    return _answer(VerifyAnswer, result, pods=pods, notes=notes)
