"""The options that every command of the plugin has, and the agents that they lead to."""

import argparse
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from cgwatch.cli.options import add_settings, duration, load_config
from cgwatch.kube.kubectl import Kubectl
from cgwatch.model.errors import UserError
from cgwatch.output.document import DOCUMENT_VERSION, Document, decode_document
from cgwatch.plugin.agents import USUAL_NAMESPACE, Agent, agents_on, list_agent_pods
from cgwatch.plugin.fanout import Answers, Silence, fan_out
from cgwatch.plugin.selection import Query, Selection, select
from cgwatch.plugin.targets import joined_target, without_service
from cgwatch.plugin.tunnel import NoAnswerError, Tunnels
from cgwatch.sources.agent import get_from_agent

T = TypeVar("T")
_MAX_PARALLEL = 256


def add_cluster_options(parser: argparse.ArgumentParser, agent_namespace: str | None) -> None:
    add_settings(parser, "kubeconfig", title="the cluster")
    group = parser.add_argument_group("reaching the agents")
    group.add_argument("--context", help="the kubeconfig context to use")
    group.add_argument(
        "--agent-namespace",
        metavar="NAMESPACE",
        default=agent_namespace,
        help=f"where cgwatch is installed (default: {USUAL_NAMESPACE}, else wherever it is found)",
    )
    group.add_argument(
        "--parallel", type=_parallel, default=16, metavar="N", help="the most nodes to ask at once (default: 16)"
    )
    group.add_argument(
        "--request-timeout",
        type=_timeout,
        default=20.0,
        metavar="TIME",
        help="how long to wait for a node's answer (default: 20s)",
    )


def add_selection(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to look at")
    group.add_argument(
        "what", metavar="TARGET", nargs="?", help="POD, deployment/NAME or another workload, svc/NAME, node/NAME"
    )
    group.add_argument("what_name", metavar="NAME", nargs="?", help="as in kubectl, `deployment web` is deployment/web")
    group.add_argument("-n", "--namespace", help="this namespace (default: that of the context)")
    group.add_argument("-A", "--all-namespaces", action="store_true", help="every namespace")
    group.add_argument("-l", "--selector", help="only the pods with these labels")


def _parallel(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _MAX_PARALLEL):
        raise argparse.ArgumentTypeError(f"give a number from 1 to {_MAX_PARALLEL}")
    return int(text)


def _timeout(text: str) -> float:
    if not 0 < (timeout_s := duration(text)) <= 3600:
        raise argparse.ArgumentTypeError("give a time above 0, and of at most 1h")
    return timeout_s


def kubectl_of(args: argparse.Namespace) -> Kubectl:
    return Kubectl(load_config(args).settings.kubeconfig, args.context)


def through(url: str, args: argparse.Namespace, **changes: object) -> argparse.Namespace:
    """The arguments for a `cgwatch` command that looks through the agent at this URL."""
    return argparse.Namespace(**vars(args) | {"agent": url} | changes)


class Fleet:
    """Nothing is asked of the cluster until it is needed."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        if getattr(args, "what_name", None):
            args.what, args.what_name = joined_target(args.what, args.what_name), None
        self.kubectl = kubectl_of(args)
        self.tunnels = Tunnels(self.kubectl, args.request_timeout)

    def close(self) -> None:
        self.tunnels.close()

    @cached_property
    def query(self) -> Query:
        args = self._args
        return without_service(self.kubectl, Query(args.what, args.namespace, args.all_namespaces, args.selector))

    @cached_property
    def selection(self) -> Selection:
        return select(self.kubectl, self.query)

    @cached_property
    def agent_pods(self) -> list[dict[str, Any]]:
        return list_agent_pods(self.kubectl, self._args.agent_namespace)

    def agents(self, nodes: Iterable[str] | None = None) -> list[Agent]:
        """Those on the given nodes, else on the selection's."""
        return agents_on(self.selection.nodes if nodes is None else nodes, self.agent_pods)

    def reports(self, nodes: Iterable[str] | None = None) -> Answers[Document]:
        """What each agent holds now, which takes no time to look."""
        return fan_out(self.tunnels, self.agents(nodes), self.report_at, self._args.parallel)

    def look(self, ask: Callable[[str], T], nodes: Iterable[str] | None = None) -> Answers[T]:
        """For what streams from an agent. A stream is patient, so a hung agent is found out beforehand."""

        def probed(url: str) -> T:
            self.report_at(url)
            return ask(url)

        return fan_out(self.tunnels, self.agents(nodes), probed, self._args.parallel)

    def run_on(self, node: str, command: Callable[[str], T]) -> T:
        """Like `look` for one node, but on this thread, where a command may draw and take signals."""
        try:
            with self.tunnels.to(self.agents([node])[0]) as url:
                self.report_at(url)
                return command(url)
        except NoAnswerError as error:
            raise UserError(str(Silence(node, str(error)))) from error

    def report_at(self, url: str) -> Document:
        try:
            document = decode_document(get_from_agent(url, "report", self._args.request_timeout))
        except msgspec.DecodeError as error:
            raise NoAnswerError(
                f"its agent's report is unreadable; is the plugin as new as the agent? ({error})"
            ) from error
        if document.version != DOCUMENT_VERSION:
            raise NoAnswerError(f"its agent writes reports of version {document.version}: upgrade the plugin")
        return document
