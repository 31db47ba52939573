"""`kubectl cgwatch report`."""

import argparse

from cgwatch.cli import report
from cgwatch.plugin.choice import one_node
from cgwatch.plugin.fleet import Fleet, add_selection, through


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A page shows one whole node."
    report.configure(parser)
    add_selection(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    node, _ = one_node(fleet)
    return fleet.run_on(node, lambda url: report.run(through(url, args)))
