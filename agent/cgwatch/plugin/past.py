"""The past of a selection. Its pods may be gone and may have run anywhere, so every agent is asked."""

import argparse
from contextlib import suppress

from cgwatch.cli.inputs import past_of
from cgwatch.history.past import covered_s
from cgwatch.model.errors import UserError
from cgwatch.model.past import Past, PastQuery
from cgwatch.model.selector import parse_selector
from cgwatch.model.text import counted, format_duration
from cgwatch.output.past import GONE_NODES
from cgwatch.output.times import format_span
from cgwatch.plugin.agents import agents_on
from cgwatch.plugin.fanout import Answers
from cgwatch.plugin.fleet import Fleet, through
from cgwatch.plugin.selection import parse_target


def past_query(fleet: Fleet, step_s: float | None = None) -> PastQuery:
    """What the target, -n, -A and -l select. The span is filled in for each node, by its clock."""
    query = fleet.query
    kind, name, namespace = parse_target(query)
    try:
        parse_selector(query.selector or "")
    except ValueError as error:
        raise UserError(str(error)) from error
    if kind == "Node":
        kind, name = None, ""
    elif not query.all_namespaces:
        namespace = namespace or fleet.kubectl.current_namespace()
    return PastQuery(namespace=namespace, kind=kind, name=name, selector=query.selector or "", step_s=step_s)


def past_nodes(fleet: Fleet) -> set[str]:
    """Those with an agent, and those that lack one but hold some of the selection now."""
    kind, name, _ = parse_target(fleet.query)
    nodes = {agent.node for agent in agents_on(None, fleet.agent_pods)}
    if kind == "Node":
        if name not in nodes:
            raise UserError(f"no agent runs on a node {name}. {GONE_NODES}")
        return {name}
    with suppress(UserError):  # there are no such pods any more, or they may not be listed
        present = fleet.selection
        if kind == "Pod" and all(pod.workload and pod.workload.kind != "StatefulSet" for pod in present.pods or ()):
            return set(present.nodes or ())  # a generated name is never used again
        nodes |= present.nodes or set()
    return nodes


def fleet_past(args: argparse.Namespace, fleet: Fleet, step_s: float | None = None) -> Answers[Past]:
    """By node. Raises UserError if pods were named and no history knows them."""
    query = past_query(fleet, step_s)
    answers = fleet.look(lambda url: past_of(through(url, args), query), past_nodes(fleet))
    if (query.kind or query.selector) and not any(each.pods for each in answers.by_node.values()):
        answers.conclude(0)
        raise UserError(_not_found(query, list(answers.by_node.values())))
    return answers


def with_pods(answers: Answers[Past]) -> dict[str, Past]:
    return {node: past for node, past in answers.by_node.items() if past.pods}


def title_of(query: PastQuery) -> str:
    """As in "deployment/web in namespace shop"."""
    what = f"{query.kind.lower()}/{query.name}" if query.kind else "pods"
    labels = f" with {query.selector}" if query.selector else ""
    return f"{what}{labels} in {f'namespace {query.namespace}' if query.namespace else 'any namespace'}"


def _not_found(query: PastQuery, pasts: list[Past]) -> str:
    if not pasts:
        return "no agent answered"
    shortest = min(pasts, key=covered_s)
    is_short = covered_s(shortest) < shortest.until_wall_s - shortest.since_wall_s
    short = f" That of {shortest.node} covers only {format_duration(covered_s(shortest))} of it." if is_short else ""
    span = format_span(shortest.since_wall_s, shortest.until_wall_s)
    return f"no {title_of(query)} in the history of {counted(len(pasts), 'node')} from {span}.{short} {GONE_NODES}"
