"""cgwatch check"""

import argparse
from collections.abc import Callable

import msgspec

from cgwatch.cli.answer import Scope, exit_status, is_alarm, reasons_of
from cgwatch.cli.inputs import add_inputs, open_look, past_of
from cgwatch.cli.options import add_duration_or_since, add_output
from cgwatch.cli.span import asks_for_past
from cgwatch.model.errors import UserError
from cgwatch.model.past import PastQuery
from cgwatch.model.question import Question
from cgwatch.output.document import Document, decode_document, to_document
from cgwatch.output.findings import one_line, print_document
from cgwatch.output.terminal import open_console, print_json
from cgwatch.topics.catalog import CHECKS, REASONS, checks_of

_SCOPES = {"node": checks_of("node"), "workload": checks_of("workload"), "all": CHECKS}


def configure(parser: argparse.ArgumentParser) -> None:
    add_duration_or_since(parser)
    add_verdict_options(parser)
    parser.add_argument("--all", action="store_true", help="with --since, list each repeat of a finding too")
    add_output(parser, "line")
    add_inputs(parser)


def add_verdict_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scope", choices=_SCOPES, default="all", help="what to check (default: all)")
    parser.add_argument(
        "--only", action="append", choices=REASONS, metavar="REASON", help="report only this (repeatable)"
    )
    parser.add_argument(
        "--fail-on", choices=("warning", "critical"), default="warning", help="exit 1 from here up (default: warning)"
    )


def run(args: argparse.Namespace) -> int:
    scope = scope_of(args)
    if asks_for_past(args):
        from cgwatch.cli.check_past import check_past

        return check_past([past_of(args, PastQuery())], scope, args)
    document = scope.of_document(_ask_agent(args.agent) if args.agent else _look(args, scope))
    if args.output == "json":
        print_json(document)
    elif args.output == "line":
        alarms = [each for each in document.findings if is_alarm(each, args.fail_on)]
        print(one_line(alarms, document.doubts[0].why if document.doubts else None))
    else:
        print_document(open_console(), document)
    return exit_status(document.findings, document.doubts, args.fail_on)


def scope_of(args: argparse.Namespace, holds: Callable[[str | None, str | None], bool] = lambda *_: True) -> Scope:
    """What the options of `add_verdict_options` ask for."""
    reasons = reasons_of() if args.scope == "all" else reasons_of(args.scope)
    only = frozenset(args.only or ())
    unjudged = tuple(
        f"{reason} is outside --scope {args.scope}" if reason in reasons_of() else f"check never looks for {reason}"
        for reason in sorted(only - reasons)
    )
    return Scope(reasons & only if only else reasons, holds, args.scope != "node", bool(only), unjudged)


def _look(args: argparse.Namespace, scope: Scope) -> Document:
    for_node = args.scope == "node"
    checks = [check for check in _SCOPES[args.scope] if not scope.reasons.isdisjoint(check.reasons)]
    with open_look(args, Question(capabilities=for_node), checks=checks, patient=for_node) as look:
        return to_document(look.last_report(args.duration))


def _ask_agent(address: str) -> Document:
    """It has been looking for longer than we could."""
    from cgwatch.sources.agent import get_from_agent

    try:
        return decode_document(get_from_agent(address, "report"))
    except msgspec.DecodeError as error:
        raise UserError(f"what {address} serves is no report that this cgwatch can read: {error}") from error
