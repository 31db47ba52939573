"""The agents of a cluster as a site, reached through the user's own kubectl."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from cgwatch.api.check import CheckDocument
from cgwatch.api.common import Silence
from cgwatch.app.observer import Observer
from cgwatch.app.peers import with_peer_names
from cgwatch.app.reader import NodeReader
from cgwatch.app.site import PodAt, Site
from cgwatch.app.span import When
from cgwatch.config.load import Config
from cgwatch.history.episodes import gravity
from cgwatch.history.past import covered_s, worst_finding
from cgwatch.kube.agents import Agent, agents_on, list_agent_pods
from cgwatch.kube.selection import PodQuery, Selection, select, without_service
from cgwatch.kube.tunnel import NoAnswerError, Tunnels
from cgwatch.model.errors import UserError
from cgwatch.model.past import DEATHS, Past, PastPod, PastQuery
from cgwatch.model.pod import Pod
from cgwatch.model.selector import parse_selector
from cgwatch.model.text import counted, format_duration
from cgwatch.output.past import GONE_NODES
from cgwatch.output.times import format_span
from cgwatch.sources.fanout import Answers, fan_out
from cgwatch.topics.catalog import Harm, by_harm

T = TypeVar("T")
NO_POD_NAMED = "say which pod: give its name, deployment/NAME or -l"
_NAMED_NODES = 3


@dataclass(frozen=True)
class AgentAccess:
    """How to reach a cluster's agents. What is None is left to kubectl, or is searched for."""

    context: str | None = None
    agent_namespace: str | None = None
    parallel: int = 16
    timeout_s: float = 20.0


class Fleet(Site):
    """Nothing is asked of the cluster until it is needed. Close it, or its port-forwards go on."""

    def __init__(self, config: Config, query: PodQuery, access: AgentAccess, observer: Observer | None = None) -> None:
        super().__init__(NodeReader(config, observer=observer or Observer()), query, access.context)
        self._access = access
        self.tunnels = Tunnels(self.kubectl, access.timeout_s)

    def close(self) -> None:
        self.tunnels.close()

    @cached_property
    def query(self) -> PodQuery:
        return without_service(self.kubectl, self.typed_query)

    @cached_property
    def selection(self) -> Selection:
        return select(self.kubectl, self.query, self.selects_down_pods)

    @cached_property
    def agent_pods(self) -> list[dict[str, Any]]:
        return self.list_agent_pods()

    def list_agent_pods(self) -> list[dict[str, Any]]:
        return list_agent_pods(self.kubectl, self._access.agent_namespace)

    def agents(self, nodes: Iterable[str] | None = None) -> list[Agent]:
        """The agents on the given nodes, or else on those of the selection."""
        return agents_on(self.selection.nodes if nodes is None else nodes, self.agent_pods)

    def reader_at(self, url: str) -> NodeReader:
        """A reader for an agent that has just answered. A stream would wait long for one that hangs."""
        reader = NodeReader(self.reader.config, agent=url, timeout_s=self._access.timeout_s)
        reader.agent_report()
        return reader

    def ask(self, question: Callable[[NodeReader], T], nodes: Iterable[str] | None = None) -> Answers[T]:
        agents = self.agents(nodes)
        answers: Answers[T] = Answers({}, [])
        news = fan_out(self.tunnels, agents, lambda url: [question(self.reader_at(url))], self._access.parallel)
        with self.observer.progress("Asking nodes") as show:
            for answers in news:
                show(len(answers.by_node) + len(answers.silences), len(agents))
        return answers

    def reports(self, nodes: Iterable[str] | None = None) -> Answers[CheckDocument]:
        """What each agent holds now, which takes no time to look."""
        return self.ask(NodeReader.agent_report, nodes)

    def ask_one(self, node: str, question: Callable[[NodeReader], T]) -> T:
        try:
            with self.tunnels.to(self.agents([node])[0]) as url:
                return question(replace(self.reader_at(url), observer=self.observer))
        except NoAnswerError as error:
            raise UserError(str(Silence(node, str(error)))) from error

    def follow(self, question: Callable[[NodeReader], Iterable[T]]) -> Iterator[Answers[T]]:
        agents, parallel = self.agents(), self._access.parallel
        if len(agents) > parallel:
            raise UserError(
                f"a live table keeps a port-forward to each of {len(agents)} nodes, and --parallel is {parallel}: "
                "select fewer, raise it, or use --once"
            )
        return fan_out(self.tunnels, agents, lambda url: question(self.reader_at(url)), parallel)

    def named_pods(self) -> tuple[Pod, ...]:
        if not self.selection.pods:
            raise UserError(NO_POD_NAMED)
        return self.selection.pods

    @cached_property
    def replica_reports(self) -> Answers[CheckDocument]:
        """The reports by which one of several named pods is chosen. A single pod needs none."""
        return self.reports() if len(self.named_pods()) > 1 else Answers({}, [])

    def one_pod(self) -> PodAt:
        pod = self.worst_pod()
        self._note_silences(self.replica_reports.silences)
        return pod

    def worst_pod(self) -> PodAt:
        pods = self.named_pods()
        pod = pods[0] if len(pods) == 1 else self._worst_of(pods)
        return PodAt(str(pod.node_name), pod.namespace, pod.name)

    def _worst_of(self, pods: tuple[Pod, ...]) -> Pod:
        """Return the pod with the gravest finding, else one whose agent is unsure. Its agent must answer."""
        reports = self.replica_reports

        def urgency(pod: Pod) -> tuple[bool, list[Harm], bool, bool]:
            report = reports.by_node[str(pod.node_name)]
            harms = [by_harm(each) for each in report.findings if each.pod_uid == pod.uid]
            is_running = any(container.state == "running" for container in pod.containers) and not pod.deleting
            return not harms, sorted(harms)[:1], not is_running, not (report.pending or report.doubts)

        worst = min((pod for pod in pods if pod.node_name in reports.by_node), key=urgency, default=None)
        if worst is None:
            raise reports.failure("no agent of these pods answered")
        why = "none has a finding" if urgency(worst)[0] else "it has the gravest finding"
        self.observer.note(f"Of {counted(len(pods), 'pod')}, taking {worst.namespace}/{worst.name}: {why}.")
        return worst

    def _note_silences(self, silences: list[Silence]) -> None:
        for silence in silences:
            self.observer.note(f"cgwatch: {silence}")

    def one_node(self, when: When) -> PodAt:
        if not when.is_past:
            return self.one_pod() if self.selection.pods else _only([agent.node for agent in self.agents()])
        if not names_pods(self.past_query()):
            return _only(sorted(self.past_nodes()))
        answers = self.pasts(when)
        self._note_silences(answers.silences)
        return PodAt(worst_past_pod(answers.by_node)[0], None, None)

    def addressed(self, result: T) -> T:
        return super().addressed(with_peer_names(self.kubectl, result))

    def past_query(self, step_s: float | None = None) -> PastQuery:
        query = self.query
        kind, name, namespace = query.parts()
        try:
            parse_selector(query.selector or "")
        except ValueError as error:
            raise UserError(str(error)) from error
        if kind == "Node":
            kind, name = None, ""
        elif not query.all_namespaces:
            namespace = namespace or self.kubectl.current_namespace()
        return PastQuery(namespace=namespace, kind=kind, name=name, selector=query.selector or "", step_s=step_s)

    def past_nodes(self) -> set[str]:
        """The pods may have run anywhere, so this is each node with an agent, and each that holds some of them now."""
        kind, name, _ = self.query.parts()
        nodes = {agent.node for agent in agents_on(None, self.agent_pods)}
        if kind == "Node":
            if name not in nodes:
                raise UserError(f"no agent runs on a node {name}. {GONE_NODES}")
            return {name}
        with suppress(UserError):  # there are no such pods any more, or they may not be listed
            present = self.selection
            if kind == "Pod" and all(pod.workload and pod.workload.kind != "StatefulSet" for pod in present.pods or ()):
                return set(present.nodes or ())  # a generated name is never used again
            nodes |= present.nodes or set()
        return nodes

    def pasts(self, when: When, step_s: float | None = None) -> Answers[Past]:
        """Each node's past. Raises UserError if pods were named and no history knows them."""
        query, answers = self.past_query(), super().pasts(when, step_s)
        if names_pods(query) and not any(each.pods for each in answers.by_node.values()):
            raise answers.failure(_not_found(query, list(answers.by_node.values())))
        return answers


def names_pods(query: PastQuery) -> bool:
    return bool(query.kind or query.selector)


def worst_past_pod(pasts: dict[str, Past]) -> tuple[str, PastPod]:
    """The pod with the gravest finding, else one that died, else the latest. Its node comes first."""

    def urgency(entry: tuple[str, PastPod]) -> tuple[object, ...]:
        past, pod = pasts[entry[0]], entry[1]
        worst = worst_finding(pod, past)
        has_died = any(each.kind in DEATHS and each.subject.pod_uid == pod.pod.uid for each in past.marks)
        rank, share = gravity(worst.finding) if worst and not worst.finding.muted else (0, 0.0)
        return max(rank, 2 * has_died), rank, round(share, 1), pod.last_wall_s

    return max(((node, pod) for node, past in pasts.items() for pod in past.pods), key=urgency)


def _only(nodes: list[str]) -> PodAt:
    if len(nodes) != 1:
        some = ", ".join(nodes[:_NAMED_NODES]) + (", ..." if len(nodes) > _NAMED_NODES else "")
        raise UserError(f"that is {counted(len(nodes), 'node')} ({some}): give a pod, deployment/NAME or node/NAME")
    return PodAt(nodes[0], None, None)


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
