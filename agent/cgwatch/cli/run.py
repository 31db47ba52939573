"""cgwatch run"""

import argparse

from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.options import CHECK_SETTINGS, NODE_INPUTS, add_settings, load_config


def configure(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "listen", "api-listen", "metrics", "tls-cert", "tls-key", "log-level", title="serving")
    add_settings(parser, *NODE_INPUTS, title="the node to look at")
    parser.add_argument("--from", dest="recording", metavar="FILE", help="serve the end of a recording instead")
    add_settings(parser, "history", title="history")
    add_settings(parser, "conditions", "events", title="writing to the cluster")
    add_settings(parser, *CHECK_SETTINGS, title="thresholds")


def run(args: argparse.Namespace) -> int:
    from cgwatch.daemon.agent import run_agent  # needs the C reader, which `--help` does not

    run_agent(load_config(args), args.recording)
    return EXIT_CLEAR
