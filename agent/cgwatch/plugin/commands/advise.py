"""`kubectl cgwatch advise`: a workload's replicas on all nodes make one row."""

import argparse

from cgwatch.cli.advise import add_view_options, advise, collect_replicas, doubts_about
from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.session import add_inputs, open_session
from cgwatch.output.advice import Replica
from cgwatch.plugin.fleet import Fleet, add_selection, through


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    add_view_options(parser)
    add_inputs(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    def collect(url: str) -> tuple[list[Replica], list[str]]:
        with open_session(through(url, args), since_s=args.since) as session:
            replicas = collect_replicas(session, args.duration)
        selected = [each for each in replicas if fleet.selection.holds_subject(each.diagnosis.subject)]
        return selected, doubts_about(session.node)

    answers = fleet.look(collect)
    replicas = [replica for of_node, _ in answers.by_node.values() for replica in of_node]
    doubts = [doubt for _, of_node in answers.by_node.values() for doubt in of_node]
    return answers.conclude(advise(replicas, args.output, doubts) if answers.by_node else EXIT_CLEAR)
