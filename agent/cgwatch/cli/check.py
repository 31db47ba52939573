"""cgwatch check"""

import argparse
from typing import get_args

import msgspec

from cgwatch.cli.main import EXIT_CLEAR, EXIT_FINDING, EXIT_UNKNOWN
from cgwatch.cli.options import add_output, duration
from cgwatch.cli.session import add_inputs, open_session
from cgwatch.model.errors import UserError
from cgwatch.model.finding import Reason
from cgwatch.output.capabilities import capabilities
from cgwatch.output.document import Document, decode_document, to_document
from cgwatch.output.findings import one_line, print_document
from cgwatch.output.terminal import open_console, print_json
from cgwatch.topics.base import Check
from cgwatch.topics.catalog import CHECKS, NODE_CHECKS, WORKLOAD_CHECKS
from cgwatch.topics.coverage import COVERAGE
from cgwatch.topics.node import GATE_CHECKS

_SCOPES = {"node": (*NODE_CHECKS, *GATE_CHECKS), "workload": WORKLOAD_CHECKS, "all": CHECKS}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--duration", type=duration, default=10.0, metavar="TIME", help="how long to look (default: 10s)"
    )
    add_verdict_options(parser)
    add_output(parser, "line")
    add_inputs(parser)


def add_verdict_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scope", choices=_SCOPES, default="all", help="what to check (default: all)")
    parser.add_argument(
        "--only", action="append", choices=get_args(Reason), metavar="REASON", help="report only this (repeatable)"
    )
    parser.add_argument(
        "--fail-on", choices=("warning", "critical"), default="warning", help="exit 1 from here up (default: warning)"
    )


def run(args: argparse.Namespace) -> int:
    document = narrowed(_ask_agent(args.agent) if args.agent else _look(args), args)
    if args.output == "json":
        print_json(document)
    elif args.output == "line":
        print(one_line(document.failing(args.fail_on), _doubt(document, args)))
    else:
        print_document(open_console(), document)
    return exit_status(document, args)


def _look(args: argparse.Namespace) -> Document:
    for_node = args.scope == "node"
    with open_session(args, checks=_checks_for(args), patient=for_node) as session:
        return to_document(session.last_report(args.duration), capabilities(session.node) if for_node else None)


def _ask_agent(address: str) -> Document:
    """It has been looking for longer than we could."""
    from cgwatch.sources.agent import get_from_agent

    try:
        return decode_document(get_from_agent(address, "report"))
    except msgspec.DecodeError as error:
        raise UserError(f"what {address} serves is no report that this cgwatch can read: {error}") from error


def _checks_for(args: argparse.Namespace) -> list[Check]:
    return [check for check in _SCOPES[args.scope] if not args.only or set(args.only) & set(check.reasons)]


def narrowed(document: Document, args: argparse.Namespace) -> Document:
    """Only what the options of `add_verdict_options` ask for."""
    reasons = {
        reason for check in _checks_for(args) for reason in check.reasons if not args.only or reason in args.only
    }
    document.findings = [finding for finding in document.findings if finding.reason in reasons]
    document.skipped = [each for each in document.skipped if not each.reasons or reasons.intersection(each.reasons)]
    document.pending = [reason for reason in document.pending if reason in reasons]
    return document


def exit_status(document: Document, args: argparse.Namespace) -> int:
    if document.failing(args.fail_on):
        return EXIT_FINDING
    return EXIT_UNKNOWN if _doubt(document, args) else EXIT_CLEAR


def _doubt(document: Document, args: argparse.Namespace) -> str | None:
    """Why the lack of a finding is no all-clear. Any doubt counts with `--only`, as node-problem-detector runs it."""
    needs_pods = args.scope != "node"
    if needs_pods and document.node.pod_data == "stale":
        return "pod data is stale"
    for each in document.skipped:
        if args.only or each.failed or (needs_pods and each.check == COVERAGE and not document.containers):
            return each.why
    return "a fault may be starting" if args.only and document.pending else None
