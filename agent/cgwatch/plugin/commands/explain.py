"""`kubectl cgwatch explain`."""

import argparse

from cgwatch.cli import explain
from cgwatch.plugin.choice import worst_pod
from cgwatch.plugin.fleet import Fleet, add_selection, through


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Of several pods, the one with the gravest finding is explained."
    add_selection(parser)
    explain.configure(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    pod = worst_pod(fleet)
    return fleet.run_on(
        str(pod.node_name), lambda url: explain.run(through(url, args, pod=pod.name, namespace=pod.namespace))
    )
