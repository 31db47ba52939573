"""Picks the command. Only that command's module is imported, which keeps `--help` quick."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence

from cgwatch import __version__
from cgwatch.cli.help import Parser
from cgwatch.model.errors import UserError

EXIT_CLEAR = 0
EXIT_FINDING = 1
EXIT_UNKNOWN = 2
EXIT_PENDING = 3
EXIT_INTERRUPTED = 130

# Each is a module here, with `configure(parser)` and `run(args) -> exit status`.
COMMANDS = {
    "check": "look at the node for a moment and print the findings",
    "top": "show containers live, worst stall first",
    "explain": "say why a pod is slow, and what to change",
    "advise": "suggest a change for each stalled workload",
    "rightsize": "advise requests and limits from days of history",
    "verify": "prove that a resize landed in the kernel",
    "record": "save what the node does to a file, to replay with --from",
    "report": "write one HTML page of findings and plots",
    "demo": "show the main job, with no cluster",
    "run": "run the agent and serve metrics",
    "burst": "grant CPU burst to the pods that ask for it",
    "controller": "taint broken nodes",
    "nodes": "list every node's agent, drivers, conditions and taints",
    "undo": "remove every taint, condition and burst that cgwatch set",
    "completion": "print a script that completes these commands in a shell",
}


def build_parser(only: str | None) -> argparse.ArgumentParser:
    """The parser, with the options of one command filled in."""
    parser = Parser(prog="cgwatch", description="Report what the kernel enforces on a Kubernetes node.")
    parser.add_argument("--version", action="version", version=f"cgwatch {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        if name == only:
            module = importlib.import_module(f"cgwatch.cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


def _dispatch(argv: Sequence[str]) -> int:
    args = build_parser(argv[0] if argv else None).parse_args(argv or ["--help"])
    status: int = args.run(args)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    return guarded(_dispatch, sys.argv[1:] if argv is None else argv)


def guarded(command: Callable[[Sequence[str]], int], argv: Sequence[str]) -> int:
    """Run a command so that every failure is one line and status 2: Python's own status 1 would read as a finding."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell is no failure
    try:
        status = command(argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return EXIT_UNKNOWN
    except Exception as error:
        if os.environ.get("CGWATCH_TRACEBACK"):
            raise
        from cgwatch.stderr import print_error

        print_error(describe(error))
        return EXIT_UNKNOWN
    return status


def describe(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"internal error: {type(error).__name__}: {error} (CGWATCH_TRACEBACK=1 shows where)"
