"""`check --since`: what opened and closed in a span, on one node or on several."""

import argparse
from collections.abc import Sequence

from msgspec.structs import replace

from cgwatch.cli.answer import Scope, exit_status, is_alarm, print_doubts
from cgwatch.history.episodes import gravity
from cgwatch.history.past import report_of
from cgwatch.model.past import DEATHS, Past
from cgwatch.output.document import DOCUMENT_VERSION, finding_entry
from cgwatch.output.findings import one_line
from cgwatch.output.past import (
    finding_lines,
    findings_summary,
    gap_lines,
    mark_lines,
    past_json,
    print_lines,
    print_notes,
    span_line,
)
from cgwatch.output.reach import reach_json, reach_line
from cgwatch.output.terminal import open_console, print_json, text


def check_past(pasts: Sequence[Past], scope: Scope, args: argparse.Namespace, **more_json: object) -> int:
    """Print the timeline, and return the exit status. A finding that has closed counts as one that is open does."""
    tells_events = args.scope != "node" and not args.only
    pasts = [_narrowed(each, scope, tells_events) for each in pasts]
    documents = [scope.of_report(report_of(each)) for each in pasts]
    findings = sorted((each.finding for past in pasts for each in past.findings), key=gravity, reverse=True)
    doubts = [doubt for document in documents for doubt in document.doubts]
    if args.output == "json":
        print_json({"version": DOCUMENT_VERSION, **past_json(pasts), **reach_json(documents), **more_json})
    elif args.output == "line":
        alarms = [finding_entry(each) for each in findings if is_alarm(each, args.fail_on)]
        print(one_line(alarms, doubts[0].why if doubts else None))
    elif pasts:
        console = open_console()
        kinds = (*DEATHS, "resize", "receipt")
        lines = [line for past in pasts for line in (*finding_lines(past), *mark_lines(past, kinds), *gap_lines(past))]
        print_lines(console, lines, name_nodes=len(pasts) > 1, fold=not args.all)
        if lines:
            console.print()
        print_notes(console, pasts)
        for why in dict.fromkeys(each.why for document in documents for each in document.skipped):
            console.print(text(f"Not checked: {why}.", "dim"))
        console.print(text(f"{findings_summary(pasts)} {span_line(pasts)}", "bold"))
        console.print(text(reach_line(documents), "dim"))
        print_doubts(documents)
    return exit_status(findings, doubts, args.fail_on)


def _narrowed(past: Past, scope: Scope, tells_events: bool) -> Past:
    findings = [each for each in past.findings if each.finding.reason in scope.reasons]
    return replace(past, findings=findings, marks=past.marks if tells_events else [])
