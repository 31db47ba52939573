"""`nodes`: every node's agent, drivers, conditions and taints."""

import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from cgwatch.api.check import CheckDocument
from cgwatch.api.nodes import NodeRow
from cgwatch.app.fleet import Fleet
from cgwatch.app.scope import Scope, reasons_of
from cgwatch.app.site import Site
from cgwatch.app.status import EXIT_CLEAR, EXIT_FINDING, CommandResult
from cgwatch.controller.overview import node_rows
from cgwatch.kube.agents import AGENT_SELECTOR
from cgwatch.kube.client import Api, ApiError
from cgwatch.kube.daemon_set_json import DaemonPod, decode_daemon_pod
from cgwatch.kube.node_json import NODES, decode_node
from cgwatch.kube.watch import list_all
from cgwatch.model.conditions import FACTS_TYPE, NodeFacts
from cgwatch.model.finding import is_alarm


class NodesResult(CommandResult, kw_only=True):
    rows: Sequence[NodeRow]


def list_nodes(site: Site, selector: str = "") -> NodesResult:
    """A fault or an unmonitored node is a finding. A fleet asks its agents too, so it needs no conditions."""
    if isinstance(site, Fleet):
        return _from_fleet(site, selector)
    api = Api(site.reader.config.settings.kubeconfig)
    nodes, _ = list_all(api, NODES, {"labelSelector": selector}, decode_node)
    return site.addressed(judge_nodes(node_rows(nodes, _agents(api), time.time()), {}))


def judge_nodes(rows: Sequence[NodeRow], documents: Mapping[str, CheckDocument]) -> NodesResult:
    reported = {name: _faults(each) for name, each in documents.items()}
    rows = [replace(row, faults=sorted({*row.faults, *reported.get(row.name, ())})) for row in rows]
    status = EXIT_FINDING if any(row.faults or row.coverage == "unmonitored" for row in rows) else EXIT_CLEAR
    return NodesResult(answered_status=status, documents=list(documents.values()), rows=rows)


def _agents(api: Api) -> list[DaemonPod] | None:
    try:
        return list_all(api, "/api/v1/pods", {"labelSelector": AGENT_SELECTOR}, decode_daemon_pod)[0]
    except ApiError as error:
        if error.status == 403:
            return None
        raise


def _from_fleet(fleet: Fleet, selector: str) -> NodesResult:
    nodes = [decode_node(item) for item in fleet.kubectl.items("nodes", None, f"--selector={selector}")]
    # The table itself says which nodes have no running agent.
    reports = fleet.reports(agent.node for agent in fleet.agents(node.name for node in nodes) if not agent.trouble)
    facts = {
        name: NodeFacts(report.node.cgroup_version, report.node.kubelet_driver, report.node.runtime_driver)
        for name, report in reports.by_node.items()
    }
    rows = node_rows(nodes, map(decode_daemon_pod, fleet.agent_pods), time.time(), facts)
    documents = {
        name: Scope(reasons_of("node"), needs_pods=False).of_document(each) for name, each in reports.by_node.items()
    }
    return fleet.addressed(replace(judge_nodes(rows, documents), silences=reports.silences))


def _faults(document: CheckDocument) -> list[str]:
    """Drivers that differ are a fault before the agent has confirmed it, unless it has found that harmless."""
    faults, node = [each.reason for each in document.findings if is_alarm(each)], document.node
    differ = None not in (node.kubelet_driver, node.runtime_driver) and node.kubelet_driver != node.runtime_driver
    return [*faults, FACTS_TYPE] if differ and all(each.reason != FACTS_TYPE for each in document.findings) else faults
