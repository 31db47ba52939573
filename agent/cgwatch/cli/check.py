"""The options and the output of `check`."""

import click

from cgwatch.api.check import FleetCheckDocument
from cgwatch.api.history import past_check_document
from cgwatch.app.check import SCOPES, CheckRequest, check
from cgwatch.app.fleet import Fleet
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.cli.definition import command
from cgwatch.cli.options import duration_option, flag, option, output_option
from cgwatch.cli.printing import finish
from cgwatch.cli.sites import CLUSTER, NODE, SELECTION, span_options
from cgwatch.model.finding import Severity
from cgwatch.output.findings import down_text, one_line
from cgwatch.output.fleet_findings import print_fleet_findings
from cgwatch.output.past import GONE_NODES, print_timeline
from cgwatch.output.terminal import print_json
from cgwatch.topics.catalog import REASONS


@command(
    *span_options(),
    option("--scope", type=click.Choice(SCOPES), default="all", help="what to check"),
    option(
        "--only",
        type=click.Choice(REASONS),
        multiple=True,
        metavar="REASON",
        help="report only this (repeatable)",
    ),
    option("--fail-on", type=click.Choice(("warning", "critical")), default="warning", help="exit 1 from here up"),
    flag("--all", "lists_all", help="list every finding, also those that repeat in a span or in a workload's pods"),
    node=(duration_option("10s", "how long to look"), output_option("line"), *NODE),
    cluster=(output_option(), *SELECTION, *CLUSTER),
    examples=(
        "cgwatch check",
        "cgwatch check --scope node",
        "cgwatch check --since 03:00 --until 04:00",
        "cgwatch check --from node.cgw -o json",
        "kubectl cgwatch check -A",
        "kubectl cgwatch check deployment/web -n shop",
        "kubectl cgwatch check -A --since 12h",
    ),
)
def run(
    site: Site, when: When, scope: str, only: tuple[str, ...], fail_on: Severity, lists_all: bool, output: str
) -> int:
    result = check(site, CheckRequest(when, scope, frozenset(only), fail_on))
    documents = result.documents
    if output == "line":
        down = down_text(each for document in documents for each in document.findings) if result.status else ""
        print(one_line(result.alarms, next((each.why for each in result.doubts), down.strip())))
    elif output == "json" and when.is_past:
        print_json(past_check_document(result.pasts, result.covered))
    elif output == "json":
        print_json(
            FleetCheckDocument(documents, result.silences, result.unplaced) if isinstance(site, Fleet) else documents[0]
        )
    elif when.is_past:
        if result.pasts:
            print_timeline(result.pasts, documents, fold=not lists_all)
        if isinstance(site, Fleet):
            print(GONE_NODES)
    else:
        print_fleet_findings(documents, len(documents) + len(result.silences), lists_all, result.unplaced)
    return finish(result, shows_doubts=not (when.is_past and output == "table"))
