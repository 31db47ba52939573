"""`kubectl cgwatch rightsize`: pods and autoscalers come from the API server, and only their past from elsewhere."""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from cgwatch.cli.prometheus import access_of, add_prometheus
from cgwatch.cli.rightsize import add_sizing_options, choice_of, conclude, from_prometheus, span_of
from cgwatch.cli.span import Span
from cgwatch.kube.manifests import add_manifests, list_objects
from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.errors import UserError
from cgwatch.plugin.agents import agents_on
from cgwatch.plugin.fleet import Fleet, add_selection
from cgwatch.prometheus.client import Access
from cgwatch.sizing.from_agents import NodeHistory, grid_for_agents, history_of
from cgwatch.sizing.history import History
from cgwatch.sizing.workloads import Choice, Workloads
from cgwatch.sources.past import get_past

_SERVICE = re.compile(
    r"(?:service|svc)/(?P<namespace>[a-z0-9-]+)/(?P<name>[a-z0-9-]+):(?P<port>[a-z0-9-]+)(?P<path>/.*)?"
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    add_sizing_options(parser)
    add_prometheus(parser, service=True)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    span, query = span_of(args), fleet.query
    choice = choice_of(query.target, None if query.all_namespaces else query.namespace, query.selector)
    if not (choice.namespace or args.all_namespaces or choice.kind == "Node"):
        choice = choice._replace(namespace=fleet.kubectl.current_namespace())
    manifests = list_objects(fleet.kubectl, "pods", choice.namespace)
    pods = [convert_pod(each) for each in manifests]
    if args.prometheus:
        with _reach_prometheus(args, fleet) as access:
            workloads, history = from_prometheus(args, access, choice, span, pods)
    else:
        workloads = Workloads(pods, choice)
        history = _from_agents(fleet, workloads, choice, span)
    history.notes += add_manifests(fleet.kubectl, choice.namespace, workloads, manifests)
    return conclude(history, args)


def _from_agents(fleet: Fleet, workloads: Workloads, choice: Choice, span: Span) -> History:
    """Every agent is asked, since a workload's earlier pods may have run anywhere."""
    if not workloads.all():
        raise UserError(f"no {choice} is running")
    nodes = {pod.node_name for pod in workloads.pods.values() if pod.node_name}
    nodes |= {each.node for each in agents_on(None, fleet.agent_pods)}
    grid = grid_for_agents(*span)
    answers = fleet.look(lambda url: NodeHistory(grid, choice.namespace, partial(get_past, url)), nodes)
    if not answers.by_node:
        raise UserError(str(answers.silences[0]) if answers.silences else "no agent runs on any node")
    history = history_of(grid, workloads, answers.by_node, (each.node for each in answers.silences))
    history.notes += [f"There was {each}." for each in answers.silences]
    return history


@contextmanager
def _reach_prometheus(args: argparse.Namespace, fleet: Fleet) -> Iterator[Access]:
    if not args.prometheus.startswith(("service/", "svc/")):
        yield access_of(args)
    elif service := _SERVICE.fullmatch(args.prometheus):
        with fleet.tunnels.to_port(service["namespace"], f"service/{service['name']}", service["port"]) as url:
            yield access_of(args, url + (service["path"] or ""))
    else:
        raise UserError(f"{args.prometheus!r} is not a Service such as service/monitoring/prometheus-operated:9090")
