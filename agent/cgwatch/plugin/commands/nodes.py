"""`kubectl cgwatch nodes`: the drivers come from the agents themselves, so it needs no conditions."""

import argparse
import time

from cgwatch.cli.nodes import print_nodes
from cgwatch.cli.options import add_output
from cgwatch.controller.object_json import decode_node, decode_pod
from cgwatch.controller.overview import node_rows
from cgwatch.model.conditions import NodeFacts
from cgwatch.plugin.fleet import Fleet


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-l", "--selector", default="", help="only the nodes with these labels")
    add_output(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    nodes = [decode_node(item) for item in fleet.kubectl.json("get", "nodes", f"--selector={args.selector}")["items"]]
    # The table itself says which nodes have no running agent.
    reports = fleet.reports(agent.node for agent in fleet.agents(node.name for node in nodes) if not agent.trouble)
    facts = {
        name: NodeFacts(report.node.cgroup_version, report.node.kubelet_driver, report.node.runtime_driver)
        for name, report in reports.by_node.items()
    }
    rows = node_rows(nodes, map(decode_pod, fleet.agent_pods), time.time(), facts)
    return reports.conclude(print_nodes(rows, args.output))
