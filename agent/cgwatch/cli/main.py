"""The two programs. Each imports only the command that is run, which keeps `--help` quick."""

import importlib
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from cgwatch import __version__
from cgwatch.model.errors import UserError, describe, is_defect

if TYPE_CHECKING:
    from cgwatch.api.error import ErrorKind

_EXIT_ERROR = 2  # Python's own status 1 would read as a finding
_ASKS_FOR_JSON = re.compile(r"(^| )(-o[ =]?|--output[ =])json(-summary)?( |$)")
COMPLETE_VARIABLE = "_CGWATCH_COMPLETE"
FLAGS_WITH_VALUE = ("-n", "--namespace", "-l", "--selector", "--context", "--kubeconfig", "--agent-namespace")

# Each is a module here, whose `run` is a `Definition`.
_SUMMARIES = {
    "check": "print the findings",
    "top": "show containers live, worst stall first",
    "explain": "say why a pod is slow, and what to change",
    "advise": "suggest a change for each stalled workload",
    "rightsize": "advise requests and limits from days of history",
    "verify": "prove that a resize landed in the kernel",
    "fix": "resize a workload's pods in place, and prove that it helped",
    "record": "save what the node does to a file, to replay with --from",
    "report": "write one HTML page of findings and plots",
    "mcp": "serve the read-only commands to an AI assistant",
    "demo": "show the main job, with no cluster",
    "run": "run the agent and serve metrics",
    "burst": "grant CPU burst to the pods that ask for it",
    "controller": "taint broken nodes",
    "nodes": "list every node's agent, drivers, conditions and taints",
    "undo": "remove every taint, condition and burst that cgwatch set",
    "schema": "print the JSON Schema of a command's -o json",
    "completion": "print a script that completes these commands in a shell",
}
_ONLY_ON_A_NODE = {"demo", "run", "burst", "controller", "undo", "completion"}


class _UsageError(UserError):
    """The command line itself is wrong."""


class Program(click.Group):
    """Lists its commands from their summaries alone, and loads one when it is named."""

    def __init__(self, name: str, help_text: str, names: set[str]) -> None:
        stubs = [click.Command(each, short_help=summary) for each, summary in _SUMMARIES.items() if each in names]
        super().__init__(name, stubs, help=help_text, context_settings={"help_option_names": ["-h", "--help"]})
        click.version_option(__version__, message="cgwatch %(version)s")(self)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, self.load(name) if name else None, rest

    def load(self, name: str) -> click.Command:
        definition = importlib.import_module(f"cgwatch.cli.{name}").run
        command: click.Command = definition.build(str(self.name), name, _SUMMARIES[name])
        return command

    def run(self, words: Sequence[str]) -> int:
        try:
            with self.make_context(self.name, list(words) or ["--help"]) as ctx:
                return int(self.invoke(ctx) or 0)
        except click.exceptions.Exit as end:
            return end.exit_code
        except click.UsageError as error:
            message = " ".join(error.format_message().split()).rstrip(".")
            path = error.ctx.command_path if error.ctx else self.name
            raise _UsageError(f"{message[:1].lower()}{message[1:]} (see `{path} --help`)") from error


CGWATCH = Program("cgwatch", "Report what the kernel enforces on a Kubernetes node.", _SUMMARIES.keys() - {"fix"})
PLUGIN = Program(
    "kubectl cgwatch", "Ask the cgwatch agents what the kernel enforces.", _SUMMARIES.keys() - _ONLY_ON_A_NODE
)


def main(argv: Sequence[str] | None = None) -> int:
    if instruction := os.environ.get(COMPLETE_VARIABLE):
        from click.shell_completion import shell_complete

        return shell_complete(CGWATCH, {}, "cgwatch", COMPLETE_VARIABLE, instruction)
    return _guarded(CGWATCH.run, sys.argv[1:] if argv is None else argv)


def plugin_main(argv: Sequence[str] | None = None) -> int:
    return _guarded(PLUGIN.run, command_first(sys.argv[1:] if argv is None else argv))


def command_first(words: Sequence[str]) -> list[str]:
    """As with kubectl itself, flags may stand before the command."""
    for index, word in enumerate(words):
        if word in PLUGIN.commands and (index == 0 or words[index - 1] not in FLAGS_WITH_VALUE):
            return [word, *words[:index], *words[index + 1 :]]
    return list(words)


class _Terminated(KeyboardInterrupt):
    """SIGTERM came. It unwinds as Ctrl-C does, so that no port-forward outlives us."""


def _terminate(*_: object) -> None:
    raise _Terminated


def _guarded(command: Callable[[Sequence[str]], int], argv: Sequence[str]) -> int:
    """Run a command so that every failure is one line and status 2, and with `-o json` is JSON too."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell is no failure
    signal.signal(signal.SIGTERM, _terminate)
    try:
        status = command(argv)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return _EXIT_ERROR
    except (KeyboardInterrupt, Exception) as error:
        if isinstance(error, Exception) and os.environ.get("CGWATCH_TRACEBACK"):
            raise
        # The words decide, since a usage error leaves no parsed options.
        return _report(error, as_json=_ASKS_FOR_JSON.search(" ".join(argv)) is not None)
    return status


def _report(error: KeyboardInterrupt | Exception, as_json: bool) -> int:
    """Tell what ended the command, with any notes that were added to it, and return the exit status."""
    from cgwatch.output.terminal import print_failure

    notes = getattr(error, "__notes__", [])
    if isinstance(error, Exception):
        kind: ErrorKind = "usage" if isinstance(error, _UsageError) else "internal" if is_defect(error) else "failed"
        print_failure(kind, "; ".join([describe(error), *notes]), as_json)
        return _EXIT_ERROR
    number = signal.SIGTERM if isinstance(error, _Terminated) else signal.SIGINT
    if as_json or notes:
        print_failure("interrupted", "; ".join([f"cut short by {number.name}", *notes]), as_json)
    return 128 + number
