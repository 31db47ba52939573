"""`rightsize`: requests and limits from days of history, kept by Prometheus or by the agents."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from cgwatch.api.rightsize import RightsizeRow
from cgwatch.app.fleet import Fleet
from cgwatch.app.prometheus import PrometheusOptions, access_of
from cgwatch.app.rightsize_rows import SizingOptions, rows_of
from cgwatch.app.site import Site
from cgwatch.app.span import Moment, Span, resolve_span
from cgwatch.app.status import EXIT_CLEAR, EXIT_FINDING, EXIT_UNKNOWN, CommandResult
from cgwatch.history.windows import NodeHistory, grid_for_agents, history_of
from cgwatch.kube.agents import agents_on
from cgwatch.kube.manifests import add_manifests, follow_owners
from cgwatch.kube.pod_json import convert_pod
from cgwatch.kube.selection import PodQuery
from cgwatch.model.errors import UserError
from cgwatch.model.long_history import DAY_S
from cgwatch.model.pod import Pod
from cgwatch.model.selector import parse_selector
from cgwatch.model.settings import Settings
from cgwatch.model.text import format_duration
from cgwatch.prometheus.client import Access, Prometheus
from cgwatch.prometheus.history import read_history
from cgwatch.recommend.workloads import Choice, History, Workloads
from cgwatch.sources.past import get_past

_LONGEST_SPAN_S = 92 * DAY_S
_SERVICE = re.compile(
    r"(?:service|svc)/(?P<namespace>[a-z0-9-]+)/(?P<name>[a-z0-9-]+):(?P<port>[a-z0-9-]+)(?P<path>/.*)?"
)


@dataclass(frozen=True)
class RightsizeRequest:
    since: Moment
    until: Moment | None
    options: SizingOptions
    prometheus: PrometheusOptions | None = None  # None uses the agents' history


class RightsizeResult(CommandResult, kw_only=True):
    rows: Sequence[RightsizeRow]
    span: Span
    notes: list[str]


def rightsize(site: Site, request: RightsizeRequest) -> RightsizeResult:
    span = resolve_span(request.since, request.until, int(time.time()))
    if span.duration_s > _LONGEST_SPAN_S:
        raise UserError(
            f"the span is {format_duration(span.duration_s)}; the most is {format_duration(_LONGEST_SPAN_S)}"
        )
    if isinstance(site, Fleet):
        history = _of_cluster(site, request.prometheus, span)
    elif site.typed_query.is_service:
        raise UserError("only `kubectl cgwatch rightsize` can look up a Service; name the workload, or use -l")
    elif request.prometheus and not site.reader.agent:
        history = _from_prometheus(site, request.prometheus, _choice(site.typed_query), span)[1]
    else:
        history = _from_agent(site.reader.agent, _choice(site.typed_query), span)
    rows, grid = rows_of(history, request.options), history.grid
    is_whole = any(row.judged for row in rows) and not any(each.unseen for each in history.workloads)
    result = RightsizeResult(
        answered_status=EXIT_FINDING if any(row.harmed for row in rows) else EXIT_CLEAR if is_whole else EXIT_UNKNOWN,
        rows=rows,
        span=Span(grid.end_wall_s(grid.window_count), grid.until_wall_s),
        notes=[*history.notes, *_caveats(rows, history)],
    )
    return site.addressed(result)


def _choice(query: PodQuery) -> Choice:
    kind, name, namespace = query.parts()
    try:
        return Choice(namespace, kind, name, parse_selector(query.selector or ""))
    except ValueError as error:
        raise UserError(str(error)) from error


def _of_cluster(fleet: Fleet, prometheus: PrometheusOptions | None, span: Span) -> History:
    """Pods and autoscalers come from the API server, and only their past from elsewhere."""
    choice = _choice(fleet.query)
    if not (choice.namespace or fleet.query.all_namespaces or choice.kind == "Node"):
        choice = choice._replace(namespace=fleet.kubectl.current_namespace())
    manifests = fleet.kubectl.items("pods", choice.namespace)
    pods = follow_owners(fleet.kubectl, choice.namespace, [convert_pod(each) for each in manifests])
    if prometheus:
        workloads, history = _from_prometheus(fleet, prometheus, choice, span, pods)
    else:
        workloads = Workloads(pods, choice)
        history = _from_agents(fleet, workloads, choice, span)
    add_manifests(fleet.kubectl, choice.namespace, workloads, history, manifests)
    return history


def _from_agents(fleet: Fleet, workloads: Workloads, choice: Choice, span: Span) -> History:
    """Every agent is asked, since a workload's earlier pods may have run anywhere."""
    if not workloads.all():
        raise UserError(f"no {choice} is running")
    nodes = {pod.node_name for pod in workloads.pods.values() if pod.node_name}
    nodes |= {each.node for each in agents_on(None, fleet.agent_pods)}
    grid = grid_for_agents(*span)
    answers = fleet.ask(lambda reader: NodeHistory(grid, choice.namespace, partial(get_past, str(reader.agent))), nodes)
    if not answers.by_node:
        raise UserError(str(answers.silences[0]) if answers.silences else "no agent runs on any node")
    history = history_of(grid, workloads, answers.by_node, (each.node for each in answers.silences))
    history.notes += [f"There was {each}." for each in answers.silences]
    return history


def _from_agent(address: str | None, choice: Choice, span: Span) -> History:
    grid = grid_for_agents(*span)
    try:
        node = NodeHistory(grid, choice.namespace, partial(get_past, address or Settings().api_listen))
    except UserError as error:
        if address:
            raise
        raise UserError(f"{error}; give --prometheus URL or --agent URL, or use `kubectl cgwatch rightsize`") from error
    workloads = Workloads(node.pods.values(), choice)
    if not workloads.all():
        raise UserError(f"the agent knows no running {choice}")
    history = history_of(grid, workloads, {"": node})
    history.notes.append("One agent sees neither other nodes' replicas nor an HPA. `kubectl cgwatch rightsize` does.")
    return history


def _from_prometheus(
    site: Site, options: PrometheusOptions, choice: Choice, span: Span, pods: Sequence[Pod] | None = None
) -> tuple[Workloads, History]:
    with (
        _reach_prometheus(site, options) as access,
        closing(Prometheus(access)) as server,
        site.observer.progress("Reading history") as progress,
    ):
        return read_history(server, options.labels, choice, span, progress, pods)


@contextmanager
def _reach_prometheus(site: Site, options: PrometheusOptions) -> Iterator[Access]:
    if not (isinstance(site, Fleet) and options.url.startswith(("service/", "svc/"))):
        yield access_of(options)
    elif service := _SERVICE.fullmatch(options.url):
        with site.tunnels.to_port(service["namespace"], f"service/{service['name']}", service["port"]) as url:
            yield access_of(options, url + (service["path"] or ""))
    else:
        raise UserError(f"{options.url!r} is not a Service such as service/monitoring/prometheus-operated:9090")


def _caveats(rows: Sequence[RightsizeRow], history: History) -> Iterator[str]:
    judged, span_s = [row.use for row in rows if row.judged and row.use.history_s], history.grid.span_s
    if judged and (longest_s := max(each.history_s for each in judged)) < 0.9 * DAY_S:
        yield f"This goes by {format_duration(longest_s)} of history, so it misses any daily peak."
    elif judged and longest_s < span_s / 2:
        yield f"The history covers only {format_duration(longest_s)} of these {format_duration(span_s)}."
    if any(each.cpu_stall_estimated for each in judged):
        yield "A stall with ~ is estimated. container_cpu_cfs_throttled_seconds_total, or the agents, would measure it."
    for unknown, series in history.settled_by.items():
        if any(unknown in row.reason for row in rows):
            yield f'Where "{unknown}" held back a cut, Prometheus needs {series}.'
    if any("to spare (" in row.reason for row in rows):
        yield "One cut takes off half at most. Let the new pods run, and then ask again."
