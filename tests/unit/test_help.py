"""`--help` is short and quick, its examples parse, and bad usage is one line."""

import shlex
import subprocess
import sys

import pytest

from cgwatch.cli.main import CGWATCH, PLUGIN, plugin_main

WITHOUT_EXAMPLES = {"demo", "run", "burst", "controller", "undo", "completion", "schema", "cgwatch nodes"}
COMMANDS = [
    pytest.param(program, name, id=f"{program.name} {name}")
    for program in (CGWATCH, PLUGIN)
    for name in program.commands
    if WITHOUT_EXAMPLES.isdisjoint((name, f"{program.name} {name}"))
]


def modules_after(*words):
    code = f"import sys; from cgwatch.cli.main import main; main({list(words)}); print(*sys.modules, file=sys.stderr)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr.split())


@pytest.mark.parametrize(("program", "name"), COMMANDS)
def test_each_example_in_the_help_parses(capsys, program, name):
    assert program.run([name, "--help"]) == 0
    shown = capsys.readouterr().out.partition("Examples:\n")[2].partition("\n\n")[0].splitlines()
    assert shown
    for line in shown:
        program.load(name).make_context(name, shlex.split(line.strip().removeprefix(f"{program.name} {name}")))


@pytest.mark.parametrize(("flag", "is_listed"), [("--help-all", True), ("--help", False), ("-h", False)])
def test_thresholds_are_listed_only_on_request(cgwatch, flag, is_listed):
    assert ("--cpu-warning-percent" in cgwatch("explain", flag).out) == is_listed


def test_the_list_of_commands_loads_none_of_them():
    assert {each for each in modules_after("--help") if each.startswith(("cgwatch.", "msgspec", "rich"))} == {
        "cgwatch.cli",
        "cgwatch.cli.main",
        "cgwatch.model",
        "cgwatch.model.errors",
    }


def test_the_agent_does_not_load_the_application_layer():
    assert not {"cgwatch.app", "argparse"} & modules_after("run", "--help")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("chek", "no such command 'chek'"),
        ("top --onc", "--onc"),
        ("top --sort size", "'size' is not one of"),
        ("top --duration 5s --since 1h", "--since is not allowed with --duration"),
        ("top --from a --agent b", "--agent is not allowed with --from"),
        ("top --until 1h", "--until needs --since"),
        ("top --since", "requires an argument"),
        ("explain", "missing argument 'POD'"),
        ("verify web --wait --plan cpu=1", "--wait is not allowed with --plan"),
        ("completion", "missing argument"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(cgwatch, words, cause):
    result = cgwatch(*words.split())
    assert (result.status, result.out) == (2, "")
    [line] = result.err.splitlines()
    assert cause in line


@pytest.mark.parametrize("name", ["explain", "rightsize", "fix"])
@pytest.mark.parametrize("typed", ["0", "100%", "-1", "nan"])
def test_every_command_refuses_the_same_targets(capsys, name, typed):
    assert plugin_main([name, "web", f"--target={typed}"]) == 2
    assert f"{typed!r} is not a percentage above 0 and below 100" in capsys.readouterr().err


def test_a_short_flag_takes_an_equals_sign_as_in_kubectl():
    values = PLUGIN.load("top").make_context("top", ["-n=shop", "-o=json", "-l", "app=web"]).params
    assert (values["namespace"], values["output"], values["selector"]) == ("shop", "json", "app=web")
