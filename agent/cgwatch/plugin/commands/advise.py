"""`kubectl cgwatch advise`: a workload's replicas on all nodes make one row."""

import argparse

from cgwatch.cli.advise import add_view_options, advise, collect_replicas
from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.session import add_inputs, open_session
from cgwatch.output.advice import Replica
from cgwatch.plugin.fleet import Fleet, add_selection, through


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    add_view_options(parser)
    add_inputs(parser)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    def collect(url: str) -> list[Replica]:
        with open_session(through(url, args), since_s=args.since) as session:
            replicas = collect_replicas(session, args.duration)
        return [each for each in replicas if fleet.selection.holds_subject(each.diagnosis.subject)]

    answers = fleet.look(collect)
    replicas = [replica for each in answers.by_node.values() for replica in each]
    return answers.conclude(advise(replicas, args.output) if answers.by_node else EXIT_CLEAR)
