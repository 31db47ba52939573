"""`kubectl cgwatch advise`: a workload's replicas on all nodes make one row."""

import argparse

from cgwatch.cli.advise import add_view_options, advise, look_at_node
from cgwatch.cli.inputs import add_inputs
from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.span import asks_for_past
from cgwatch.plugin.fleet import Fleet, add_selection, through
from cgwatch.plugin.past import fleet_past, past_nodes, past_query


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    add_view_options(parser)
    add_inputs(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    if asks_for_past(args):
        query = past_query(fleet)
        answers = fleet.look(lambda url: look_at_node(through(url, args), lambda *_: True, query), past_nodes(fleet))
        if (query.kind or query.selector) and not any(each.document.containers for each in answers.by_node.values()):
            fleet_past(args, fleet)  # which says why there is nothing
    else:
        answers = fleet.look(lambda url: look_at_node(through(url, args), fleet.selection.holds))
    return answers.conclude(advise(list(answers.by_node.values()), args.output) if answers.by_node else EXIT_CLEAR)
