"""`kubectl cgwatch advise`: a workload's replicas on all nodes make one row."""

import argparse
from collections.abc import Callable
from functools import cache, partial

from cgwatch.cli.advise import add_view_options, advise, look_at_node
from cgwatch.cli.inputs import add_inputs
from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.span import asks_for_past
from cgwatch.kube.bounds import read_bounds
from cgwatch.kube.kubectl import KubectlError
from cgwatch.kube.pod_json import convert_pod
from cgwatch.output.advice import AdviceRow, resizes_itself, with_fix
from cgwatch.plugin.agents import is_forbidden
from cgwatch.plugin.fleet import Fleet, add_selection, through
from cgwatch.plugin.past import fleet_past, past_nodes, past_query
from cgwatch.recommend.bounds import Bounds, bounded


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
    return answers.conclude(
        advise(list(answers.by_node.values()), args.output, _reviewer(fleet)) if answers.by_node else EXIT_CLEAR
    )


def _reviewer(fleet: Fleet) -> Callable[[AdviceRow], AdviceRow]:
    """Holds each resize to its namespace's LimitRanges and quotas, which no agent may read."""
    bounds_in = cache(partial(read_bounds, fleet.kubectl))

    def review(row: AdviceRow) -> AdviceRow:
        if not (row.fix and row.namespace and resizes_itself(row)) or bounds_in(row.namespace) == Bounds():
            return row
        try:
            item = fleet.kubectl.get("pod", row.pod, f"--namespace={row.namespace}")
        except KubectlError as error:
            if not is_forbidden(error):
                raise
            return row
        return (
            with_fix(row, *bounded(row.fix, convert_pod(item), bounds_in(row.namespace), row.replicas)) if item else row
        )

    return review
