"""`kubectl cgwatch verify`: every pod that was selected, in turn."""

import argparse

from cgwatch.cli import verify, verify_volume
from cgwatch.cli.answer import worst_status
from cgwatch.cli.main import EXIT_UNKNOWN
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Pod
from cgwatch.plugin.choice import named_pods
from cgwatch.plugin.fleet import Fleet, add_selection, through
from cgwatch.stderr import print_error


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    verify.configure(parser)
    parser.epilog = (parser.epilog or "").replace("POD", "TARGET")


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    if verify_volume.is_claim(args.what or ""):
        args.pod = args.what
        return verify.run(args)
    pods = named_pods(fleet)
    statuses: list[int] = []
    for pod in [pod for pod in pods if not pod.deleting] or pods:  # a rollout's old pods are on their way out
        if statuses and args.output == "table":
            print(flush=True)
        statuses.append(_verify(pod, args, fleet))
    return worst_status(statuses)


def _verify(pod: Pod, args: argparse.Namespace, fleet: Fleet) -> int:
    try:
        return fleet.run_on(
            str(pod.node_name), lambda url: verify.run(through(url, args, pod=pod.name, namespace=pod.namespace))
        )
    except UserError as error:
        print_error(f"{pod.namespace}/{pod.name}: {error}")
        return EXIT_UNKNOWN
