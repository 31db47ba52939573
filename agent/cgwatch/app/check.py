"""`check`: the findings that are open now, or those that opened and closed in a span."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cgwatch.api.check import CheckDocument, to_document
from cgwatch.api.common import FindingEntry, down_among, finding_entry
from cgwatch.app.caps import within_caps
from cgwatch.app.down import off_the_nodes, with_testimony
from cgwatch.app.fleet import Fleet
from cgwatch.app.reader import NodeReader
from cgwatch.app.scope import PodFilter, Scope, reasons_of
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.app.status import CommandResult, exit_status
from cgwatch.history.past import report_of
from cgwatch.model.errors import UserError
from cgwatch.model.finding import DOWN, Severity, is_alarm
from cgwatch.model.past import Past
from cgwatch.model.question import Question
from cgwatch.topics.catalog import CHECKS, by_harm, checks_of

SCOPES = {"node": checks_of("node"), "workload": checks_of("workload"), "all": CHECKS}


@dataclass(frozen=True)
class CheckRequest:
    when: When
    scope: str = "all"  # a key of SCOPES
    only: frozenset[str] = frozenset()  # the reasons to report; empty is all
    fail_on: Severity = "warning"


class CheckResult(CommandResult, kw_only=True):
    alarms: list[FindingEntry]  # the findings that make the status 1
    pasts: Sequence[Past] = ()
    unplaced: Sequence[FindingEntry] = ()


def check(site: Site, request: CheckRequest) -> CheckResult:
    """In a span of the past, a finding that has closed counts as much as one that is open."""
    pasts, unplaced = [], []
    if request.when.is_past:
        scope, histories = _scope(request, lambda *_: True), site.pasts(request.when)
        pasts, silences = [_narrowed(each, scope, request) for each in histories.by_node.values()], histories.silences
        documents = [scope.of_report(report_of(each)) for each in pasts]
        found = sorted((each.finding for past in pasts for each in past.findings), key=by_harm)
        findings = list(map(finding_entry, found))
    else:
        site.selects_down_pods = True
        scope = _scope(request, site.selection.holds)
        answers = site.ask(lambda reader: scope.of_document(_look(reader, request, scope)))
        documents, silences = with_testimony(site, list(answers.by_node.values())), answers.silences
        if isinstance(site, Fleet) and DOWN in scope.reasons:
            unplaced = list(map(finding_entry, off_the_nodes(site)))
        if site.selection.why_empty and not unplaced:
            raise UserError(site.selection.why_empty)
        findings = [*(each for document in documents for each in document.findings), *unplaced]
    alarms = [each for each in findings if is_alarm(each, request.fail_on)]
    down = down_among(findings) if request.fail_on == "warning" and not request.when.is_past else []
    status = exit_status(alarms, doubts=down)
    result = CheckResult(
        answered_status=status, documents=documents, silences=silences, alarms=alarms, pasts=pasts, unplaced=unplaced
    )
    return site.addressed(within_caps(site, result))


def _scope(request: CheckRequest, holds: PodFilter) -> Scope:
    reasons, only = reasons_of() if request.scope == "all" else reasons_of(request.scope), request.only
    unjudged = tuple(
        f"{reason} is outside --scope {request.scope}" if reason in reasons_of() else f"check never looks for {reason}"
        for reason in sorted(only - reasons)
    )
    return Scope(reasons & only if only else reasons, holds, request.scope != "node", bool(only), unjudged)


def _look(reader: NodeReader, request: CheckRequest, scope: Scope) -> CheckDocument:
    if reader.agent:  # which has been looking for longer than we could
        return reader.agent_report()
    for_node = request.scope == "node"
    checks = [each for each in SCOPES[request.scope] if not scope.reasons.isdisjoint(each.reasons)]
    with reader.look(Question(capabilities=for_node), checks=checks, needs_api=not for_node) as look:
        return to_document(look.last_report(request.when.duration_s or 0.0))


def _narrowed(past: Past, scope: Scope, request: CheckRequest) -> Past:
    findings = [each for each in past.findings if each.finding.reason in scope.reasons]
    tells_events = request.scope != "node" and not request.only
    return replace(past, findings=findings, marks=past.marks if tells_events else [])
