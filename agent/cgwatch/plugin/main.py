"""Picks the plugin's command."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import closing

from cgwatch import __version__
from cgwatch.cli import main as cli
from cgwatch.cli.help import Parser
from cgwatch.model.text import shell

# Each is a module in `commands`, with `configure(parser)` and `run(args, fleet) -> exit status`.
COMMANDS = {
    **{name: cli.COMMANDS[name] for name in ("top", "explain", "advise", "verify", "record", "report", "nodes")},
    "rightsize": cli.COMMANDS["rightsize"],
    "fix": "resize a workload's pods in place, and prove that it helped",
    "check": "print the findings that the agents hold",
}
_PRINT_FIXES = ("check", "explain", "advise", "verify")
FLAGS_WITH_VALUE = ("-n", "--namespace", "-l", "--selector", "--context", "--kubeconfig", "--agent-namespace")


def build_parsers(only: str | None) -> tuple[argparse.ArgumentParser, argparse.ArgumentParser | None]:
    """The whole parser, and that of the one command whose options are filled in."""
    parser = Parser(prog="kubectl cgwatch", description="Ask the cgwatch agents what the kernel enforces.")
    parser.add_argument("--version", action="version", version=f"cgwatch {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    chosen = None
    for name, summary in sorted(COMMANDS.items()):
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False, conflict_handler="resolve"
        )
        if name == only:
            from cgwatch.plugin.fleet import add_cluster_options

            module, chosen = importlib.import_module(f"cgwatch.plugin.commands.{name}"), command
            command.set_defaults(run=module.run, in_plugin=True)
            module.configure(command)
            add_cluster_options(command, os.environ.get("CGWATCH_AGENT_NAMESPACE"))
    return parser, chosen


def command_first(words: Sequence[str]) -> list[str]:
    """As with kubectl itself, flags may stand before the command."""
    for index, word in enumerate(words):
        if word in COMMANDS and (index == 0 or words[index - 1] not in FLAGS_WITH_VALUE):
            return [word, *words[:index], *words[index + 1 :]]
    return list(words)


def _dispatch(argv: Sequence[str]) -> int:
    words = command_first(argv) or ["--help"]
    parser, command = build_parsers(words[0])
    args = command.parse_intermixed_args(words[1:]) if command else parser.parse_args(words)
    from cgwatch.plugin.fleet import Fleet

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or the port-forwards would outlive us
    with closing(Fleet(args)) as fleet:
        status: int = args.run(args, fleet)
    if args.context and words[0] in _PRINT_FIXES and args.output == "table" and status == cli.EXIT_FINDING:
        print(f"\nAdd {shell(f'--context={args.context}')} to any kubectl command above.")
    return status


def main(argv: Sequence[str] | None = None) -> int:
    return cli.guarded(_dispatch, sys.argv[1:] if argv is None else argv)
