"""`kubectl cgwatch record`."""

import argparse

from cgwatch.cli import record
from cgwatch.cli.inputs import add_inputs
from cgwatch.cli.span import asks_for_past
from cgwatch.plugin.choice import one_node, one_past_node
from cgwatch.plugin.fleet import Fleet, add_selection, through


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A recording holds one whole node. A pod that is named is also sampled fast, for `explain`."
    record.add_recording_options(parser)
    add_selection(parser)
    add_inputs(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    if asks_for_past(args):
        node = one_past_node(args, fleet)
        return fleet.run_on(node, lambda url: record.run(through(url, args, pod=None, namespace=None)))
    node, pod = one_node(fleet)
    focus = {"pod": pod and pod.name, "namespace": pod and pod.namespace}
    return fleet.run_on(node, lambda url: record.run(through(url, args, **focus)))
