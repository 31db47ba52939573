"""`kubectl cgwatch top`: one table for several nodes."""

import argparse
import queue
import threading
from collections.abc import Iterable, Iterator

from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.session import add_inputs, open_session
from cgwatch.cli.top import add_view_options, follow_rows, is_live, last_rows
from cgwatch.model.errors import UserError
from cgwatch.output.top import TopRow, print_top
from cgwatch.plugin.agents import Agent
from cgwatch.plugin.fanout import Answers, Silence
from cgwatch.plugin.fleet import Fleet, add_selection, through


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    add_view_options(parser)
    add_inputs(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    if is_live(args):
        return _run_live(args, fleet)

    def look(url: str) -> list[TopRow]:
        with open_session(through(url, args)) as session:
            return _selected(last_rows(session, args.duration), fleet)

    answers = fleet.look(look)
    if answers.by_node:
        print_top(_merged(answers), args.output, args.sort)
    return answers.conclude(EXIT_CLEAR)


def _selected(rows: Iterable[TopRow], fleet: Fleet) -> list[TopRow]:
    return [row for row in rows if fleet.selection.holds_subject(row.subject)]


def _merged(answers: Answers[list[TopRow]]) -> list[TopRow]:
    return [row for rows in answers.by_node.values() for row in rows]


def _run_live(args: argparse.Namespace, fleet: Fleet) -> int:
    from cgwatch.output.top_live import show_live

    agents = fleet.agents()
    if len(agents) > args.parallel:
        raise UserError(
            f"a live table keeps a port-forward to each of {len(agents)} nodes, and --parallel is {args.parallel}: "
            "select fewer, raise it, or use --once"
        )
    feed = _Feed(args, fleet)
    show_live(feed.follow(agents), args.sort, notice=feed.notice)
    return feed.answers.conclude(EXIT_CLEAR)


class _Feed:
    """The latest rows of each node, from a thread for each."""

    def __init__(self, args: argparse.Namespace, fleet: Fleet) -> None:
        self.answers: Answers[list[TopRow]] = Answers({}, [])
        self._args = args
        self._fleet = fleet
        self._news: queue.SimpleQueue[tuple[str, list[TopRow] | Exception | None]] = queue.SimpleQueue()  # None ends

    def notice(self) -> str:
        nodes = ", ".join(silence.node for silence in self.answers.silences)
        return nodes and f"no answer from {nodes}"

    def follow(self, agents: list[Agent]) -> Iterator[list[TopRow]]:
        for agent in agents:
            threading.Thread(target=self._stream, args=(agent,), name=agent.node, daemon=True).start()
        streaming = len(agents)
        while streaming:
            node, news = self._news.get()
            if isinstance(news, list):
                self.answers.by_node[node] = news
            else:
                streaming -= 1
            if isinstance(news, UserError | OSError):
                self.answers.by_node.pop(node, None)  # frozen rows would pass for live ones
                self.answers.silences.append(Silence(node, str(news)))
            elif isinstance(news, Exception):
                raise news
            if self._news.empty():
                yield _merged(self.answers)

    def _stream(self, agent: Agent) -> None:
        try:
            with self._fleet.tunnels.to(agent) as url:
                self._fleet.report_at(url)
                with open_session(through(url, self._args)) as session:
                    for rows in follow_rows(session, self._args.duration):
                        self._news.put((agent.node, _selected(rows, self._fleet)))
        except Exception as error:
            self._news.put((agent.node, error))
        else:
            self._news.put((agent.node, None))
