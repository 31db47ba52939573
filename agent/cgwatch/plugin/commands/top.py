"""`kubectl cgwatch top`: one table for several nodes."""

import argparse
import queue
import threading
from collections.abc import Iterator

from cgwatch.cli.inputs import FOR_PLOTS, add_inputs
from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.span import asks_for_past
from cgwatch.cli.top import add_view_options, follow, is_live, show, show_past, status_of
from cgwatch.model.errors import UserError
from cgwatch.output.top import NodeTop
from cgwatch.plugin.agents import Agent
from cgwatch.plugin.fanout import Answers, Silence
from cgwatch.plugin.fleet import Fleet, add_selection, through
from cgwatch.plugin.past import fleet_past


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    add_view_options(parser)
    add_inputs(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    if asks_for_past(args):
        pasts = fleet_past(args, fleet, FOR_PLOTS)
        return pasts.conclude(show_past(list(pasts.by_node.values()), args) if pasts.by_node else EXIT_CLEAR)
    if is_live(args):
        return _run_live(args, fleet)

    answers = fleet.look(lambda url: next(follow(through(url, args), fleet.selection.holds, live=False))[0])
    return answers.conclude(show(list(answers.by_node.values()), args) if answers.by_node else EXIT_CLEAR)


def _run_live(args: argparse.Namespace, fleet: Fleet) -> int:
    from cgwatch.output.top_live import show_live

    agents = fleet.agents()
    if len(agents) > args.parallel:
        raise UserError(
            f"a live table keeps a port-forward to each of {len(agents)} nodes, and --parallel is {args.parallel}: "
            "select fewer, raise it, or use --once"
        )
    feed = _Feed(args, fleet)
    return feed.answers.conclude(status_of(show_live(feed.follow(agents), args.sort, notice=feed.notice)))


class _Feed:
    """The latest rows of each node, from a thread for each."""

    def __init__(self, args: argparse.Namespace, fleet: Fleet) -> None:
        self.answers: Answers[NodeTop] = Answers({}, [])
        self._args = args
        self._fleet = fleet
        self._news: queue.SimpleQueue[tuple[str, NodeTop | Exception | None]] = queue.SimpleQueue()  # None ends

    def notice(self) -> str:
        nodes = ", ".join(silence.node for silence in self.answers.silences)
        return nodes and f"no answer from {nodes}"

    def follow(self, agents: list[Agent]) -> Iterator[list[NodeTop]]:
        for agent in agents:
            threading.Thread(target=self._stream, args=(agent,), name=agent.node, daemon=True).start()
        streaming = len(agents)
        while streaming:
            node, news = self._news.get()
            if isinstance(news, NodeTop):
                self.answers.by_node[node] = news
            else:
                streaming -= 1
            if isinstance(news, UserError | OSError):
                self.answers.by_node.pop(node, None)  # frozen rows would pass for live ones
                self.answers.silences.append(Silence(node, str(news)))
            elif isinstance(news, Exception):
                raise news
            if self._news.empty():
                yield list(self.answers.by_node.values())

    def _stream(self, agent: Agent) -> None:
        try:
            with self._fleet.tunnels.to(agent) as url:
                self._fleet.report_at(url)
                for table, _ in follow(through(url, self._args), self._fleet.selection.holds, live=True):
                    self._news.put((agent.node, table))
        except Exception as error:
            self._news.put((agent.node, error))
        else:
            self._news.put((agent.node, None))
