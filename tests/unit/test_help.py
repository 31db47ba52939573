"""`--help` is short, and its examples are commands that parse."""

import shlex

import pytest

from cgwatch.cli import help as help_text
from cgwatch.cli.main import build_parser
from cgwatch.plugin.main import build_parsers


def parser_of(prog):
    name = prog.split()[-1]
    return (
        build_parsers(name)[1]
        if prog.startswith("kubectl")
        else build_parser(name)._subparsers._group_actions[0].choices[name]
    )


@pytest.mark.parametrize("prog", help_text._EXAMPLES)
def test_each_example_in_the_help_parses(prog):
    parser = parser_of(prog)
    shown = parser.format_help().partition("examples:\n")[2].partition("\n\n")[0].splitlines()
    assert shown
    for line in shown:
        assert parser.parse_intermixed_args(shlex.split(line.strip().removeprefix(prog))).run


@pytest.mark.parametrize(("flag", "is_listed"), [("--help", False), ("--help-all", True)])
def test_thresholds_are_listed_only_on_request(capsys, flag, is_listed):
    with pytest.raises(SystemExit):
        parser_of("cgwatch explain").parse_args([flag])
    assert ("--cpu-warning-percent" in capsys.readouterr().out) == is_listed
