"""`cgwatch burst`."""

import argparse

from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.options import NODE_INPUTS, add_settings, load_config


def configure(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "log-level", own="burst")
    add_settings(parser, *NODE_INPUTS, title="node")


def run(args: argparse.Namespace) -> int:
    from cgwatch.burst.writer import run_writer
    from cgwatch.output.log import open_log

    config = load_config(args)
    run_writer(config, open_log(config.settings.log_level))
    return EXIT_CLEAR
