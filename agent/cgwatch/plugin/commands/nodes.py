"""`kubectl cgwatch nodes`: the drivers come from the agents themselves, so it needs no conditions."""

import argparse
import time

from cgwatch.cli.answer import Scope, exit_status, is_alarm, print_doubts, reasons_of, worst_status
from cgwatch.cli.nodes import print_nodes
from cgwatch.cli.options import add_output
from cgwatch.controller.object_json import decode_node, decode_pod
from cgwatch.controller.overview import node_rows
from cgwatch.model.conditions import FACTS_TYPE, NodeFacts
from cgwatch.output.document import Document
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
    documents = {
        name: Scope(reasons_of("node"), needs_pods=False).of_document(each) for name, each in reports.by_node.items()
    }
    status = print_nodes(rows, args.output, {name: _faults(each) for name, each in documents.items()})
    print_doubts(documents.values())
    return reports.conclude(worst_status([status, *(exit_status((), each.doubts) for each in documents.values())]))


def _faults(document: Document) -> list[str]:
    """Drivers that differ are a fault before the agent has confirmed it, unless it has found that harmless."""
    faults, node = [each.reason for each in document.findings if is_alarm(each)], document.node
    differ = None not in (node.kubelet_driver, node.runtime_driver) and node.kubelet_driver != node.runtime_driver
    return [*faults, FACTS_TYPE] if differ and all(each.reason != FACTS_TYPE for each in document.findings) else faults
