"""`cgwatch completion`: the shells ask the program itself, so no script goes out of date."""

import argparse
from collections.abc import Callable, Iterable, Sequence

from cgwatch.cli.main import EXIT_CLEAR, build_parser

Lookup = Callable[[argparse.Action], Iterable[str] | None]
"""The values for an argument that has no fixed choices; None leaves it to the shell's file names."""

# Each passes the words up to the cursor, and falls back on file names when there is no answer.
_SCRIPTS = {
    "bash": """\
_cgwatch() {
    local IFS=$'\\n'
    COMPREPLY=($(cgwatch completion bash -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _cgwatch cgwatch""",
    "zsh": """\
#compdef cgwatch
_cgwatch() {
    local -a found=(${(f)"$(cgwatch completion zsh -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    compadd -a found || _files
}
if [[ $funcstack[1] == _cgwatch ]]; then _cgwatch; else compdef _cgwatch cgwatch; fi""",
    "fish": """\
function __cgwatch_complete
    set -l current (commandline -ct)
    cgwatch completion fish -- (commandline -opc)[2..] "$current" 2>/dev/null; or __fish_complete_path "$current"
end
complete -c cgwatch -f -a '(__cgwatch_complete)'""",
}
_EXIT_USE_FILES = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "For example, in ~/.bashrc: source <(cgwatch completion bash)"
    parser.add_argument("shell", choices=tuple(_SCRIPTS))
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    if not args.words:
        print(_SCRIPTS[args.shell])
        return EXIT_CLEAR
    found = complete(build_parser(args.words[0]), args.words, lambda _: None)
    if found:
        print("\n".join(found))
    return _EXIT_USE_FILES if found is None else EXIT_CLEAR


def complete(parser: argparse.ArgumentParser, words: Sequence[str], lookup: Lookup) -> list[str] | None:
    """What the last word could become; None for a file name."""
    *before, current = words
    options = {flag: action for action in parser._actions for flag in action.option_strings}
    positionals = [action for action in parser._actions if not action.option_strings]
    awaited: argparse.Action | None = None
    for index, word in enumerate(before):
        if awaited:
            awaited = awaited if word == "=" else None  # bash makes three words of --output=json
        elif word.startswith("-"):
            awaited = options[word] if word in options and options[word].nargs != 0 else None
        elif positionals and isinstance(commands := positionals.pop(0).choices, dict):
            return complete(commands[word], words[index + 1 :], lookup) if word in commands else []

    flag, has_value, value = current.partition("=")
    if awaited:
        return _values(awaited, current.removeprefix("="), lookup)
    if has_value and flag in options:
        found = _values(options[flag], value, lookup)
        return found and [f"{flag}={each}" for each in found]
    if current.startswith("-") or not positionals:
        shown = (flag for flag, action in options.items() if action.help != argparse.SUPPRESS)
        return sorted(flag for flag in shown if flag.startswith(current or "--"))
    return _values(positionals[0], current, lookup)


def _values(action: argparse.Action, start: str, lookup: Lookup) -> list[str] | None:
    values: Iterable[str] | None = action.choices
    if values is None and isinstance(action.metavar, str) and action.metavar.startswith("{"):
        values = action.metavar.strip("{}").split(",")  # a setting, whose choices the configuration checks
    if values is None:
        values = lookup(action)
    return None if values is None else [value for value in values if value.startswith(start)]
