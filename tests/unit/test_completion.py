import os
import subprocess
import sys

import pytest

from cgwatch.cli.main import COMMANDS
from cgwatch.plugin import completion
from cgwatch.plugin import main as plugin
from tests.support.laptop import install_programs


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([""], list(COMMANDS)),
        (["re"], ["record", "report"]),
        (["check", "--fa"], ["--fail-on"]),
        (["check", "--fail-on", ""], ["warning", "critical"]),
        (["check", "--fail-on=c"], ["--fail-on=critical"]),
        (["check", "--fail-on", "=", "c"], ["critical"]),
        (["check", "--fail-on", "="], ["warning", "critical"]),
        (["check", "-o", "json", "--sc"], ["--scope"]),
        (["run", "--metrics", "f"], ["findings", "full"]),
        (["burst", "--dry-run", "--allow-v"], ["--allow-vpa"]),
        (["nonsense", ""], []),
    ],
)
def test_candidates(cgwatch, words, expected):
    result = cgwatch("completion", "bash", "--", *words)
    assert (result.status, result.out.split()) == (0, expected)


def test_files_are_left_to_the_shell(cgwatch):
    result = cgwatch("completion", "fish", "--", "check", "--from", "")
    assert (result.status, result.out) == (1, "")


def test_the_script_works_in_bash(tmp_path):
    script = """source <(cgwatch completion bash)
        COMP_WORDS=(cgwatch top --sort ''); COMP_CWORD=3; _cgwatch; echo "${COMPREPLY[*]}" """
    path = f"{install_programs(tmp_path)}:{os.environ['PATH']}"
    result = subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert result.stdout == "stall cpu periods memory name\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["-n", "top", "ex"], ["explain", ":4"]),
        (["ad"], ["advise", ":4"]),
        (["-n", "top", "explain", "--all"], ["--all-namespaces", ":4"]),
        (["top", "--sort=c"], ["cpu", ":4"]),
        (["record", ""], [":0"]),
        (["explain", ""], [":4"]),  # without kubectl there are no pods, and no complaint
    ],
)
def test_the_plugin_answers_in_cobras_protocol(capsys, monkeypatch, words, expected):
    monkeypatch.setenv("PATH", "")
    assert completion.main(words) == 0
    assert tuple(capsys.readouterr()) == ("\n".join(expected) + "\n", "")


def test_every_command_of_the_plugin_loads_without_the_c_extension():
    program = (
        "import sys; sys.modules['cgwatch._native'] = None; from cgwatch.plugin.main import *\n"
        "for name in COMMANDS: print(build_parsers(name)[1].format_usage())"
    )
    usages = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert usages.count("[--context CONTEXT]") == len(plugin.COMMANDS)
    assert "--cgroup-root" not in usages
