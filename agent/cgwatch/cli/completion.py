"""Shell completion: `cgwatch completion`, and the program that kubectl runs to complete the plugin."""

import sys
from collections.abc import Sequence

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

from cgwatch.cli.definition import command
from cgwatch.cli.main import CGWATCH, COMPLETE_VARIABLE, FLAGS_WITH_VALUE, PLUGIN, command_first

_SHELLS = {each.name: each for each in (BashComplete, ZshComplete, FishComplete)}
_USE_FILES, _NO_FILES = ":0", ":4"  # the last line, in Cobra's protocol


@command(click.Argument(["shell"], type=click.Choice(_SHELLS)))
def run(shell: str) -> None:
    """For example, in ~/.bashrc: source <(cgwatch completion bash)"""
    print(_SHELLS[shell](CGWATCH, {}, "cgwatch", COMPLETE_VARIABLE).source())


def complete_plugin(argv: Sequence[str] | None = None) -> int:
    """`kubectl_complete-cgwatch`: print what the last word could become."""
    *before, current = (sys.argv[1:] if argv is None else argv) or [""]
    words = command_first(before)
    if words and words[0] not in PLUGIN.commands:  # only flags so far, which every command shares
        words = ["check", *words] if words[-1] in FLAGS_WITH_VALUE else []
    found = ShellComplete(PLUGIN, {}, str(PLUGIN.name), "").get_completions(words, current)
    is_file = any(each.type == "file" for each in found)
    print("\n".join([_USE_FILES] if is_file else [*(each.value for each in found), _NO_FILES]))
    return 0
