"""`kubectl cgwatch report`."""

import argparse

from cgwatch.cli import report
from cgwatch.cli.inputs import FOR_PLOTS
from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.span import asks_for_past
from cgwatch.plugin.choice import one_node, one_past_node
from cgwatch.plugin.fleet import Fleet, add_selection, through
from cgwatch.plugin.past import fleet_past, past_query, title_of, with_pods


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A page shows one whole node or, with --since, the pods that are named, on whichever nodes they ran."
    )
    report.configure(parser)
    add_selection(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    if not asks_for_past(args):
        node, _ = one_node(fleet)
        return fleet.run_on(node, lambda url: report.run(through(url, args)))
    query = past_query(fleet, FOR_PLOTS)
    if not (query.kind or query.selector):
        return fleet.run_on(one_past_node(args, fleet), lambda url: report.run(through(url, args)))
    report.check_destination(args.file)
    found = fleet_past(args, fleet)
    pages = fleet.look(lambda url: report.look_at_node(through(url, args), query), with_pods(found))
    pages.silences += found.silences
    if not pages.by_node:
        return pages.conclude(EXIT_CLEAR)
    warnings = list(map(str, pages.silences))
    return pages.conclude(report.write_page(list(pages.by_node.values()), args.file, title_of(query), warnings))
