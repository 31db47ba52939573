"""`kubectl_complete-cgwatch`, which kubectl runs to complete the plugin's arguments in any shell."""

import argparse
import sys
from collections.abc import Sequence

from cgwatch.cli.completion import complete
from cgwatch.cli.help import Parser
from cgwatch.kube.kubectl import Kubectl
from cgwatch.model.errors import UserError
from cgwatch.plugin.main import COMMANDS, FLAGS_WITH_VALUE, build_parsers, command_first

_USE_FILES, _NO_FILES = ":0", ":4"  # the last line, in Cobra's protocol
_PATIENCE_S = 5.0


def main(argv: Sequence[str] | None = None) -> int:
    *before, current = (sys.argv[1:] if argv is None else argv) or [""]
    words = [*command_first(before), current]
    if before and words[0] not in COMMANDS:  # only flags so far, which every command shares
        words = ["check", *words] if before[-1] in FLAGS_WITH_VALUE else [current]
    try:
        found = complete(build_parsers(words[0])[0], words, lambda action: _lookup(action, before, current))
    except UserError:
        found = []
    if found and current.startswith("-") and "=" in current:
        found = [each.partition("=")[2] for each in found]  # Cobra's scripts put the flag back
    print("\n".join([*(found or ()), _USE_FILES if found is None else _NO_FILES]))
    return 0


def _lookup(action: argparse.Action, before: Sequence[str], current: str) -> list[str] | None:
    if action.metavar in ("FILE", "KUBECONFIG"):
        return None
    typed = Parser(add_help=False, allow_abbrev=False)
    for flags in (("--kubeconfig",), ("--context",), ("--namespace", "-n")):
        typed.add_argument(*flags, nargs="?")
    kubectl = Kubectl(**vars(typed.parse_known_args(before)[0]))

    def names(*command: str) -> list[str]:
        return kubectl.run(*command, "--output=name", timeout_s=_PATIENCE_S).split()

    def bare_names(kind: str) -> list[str]:
        return [name.partition("/")[2] for name in names("get", kind)]

    kind, has_kind, _ = current.partition("/")
    match action.dest:
        case "context":
            return names("config", "get-contexts")
        case "namespace" | "agent_namespace":
            return bare_names("namespaces")
        case "what":
            return [f"{kind}/{name}" for name in bare_names(kind)] if has_kind else bare_names("pods")
    return []
