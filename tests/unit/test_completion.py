import os
import subprocess
import sys

import pytest

from cgwatch.cli.completion import complete_plugin
from cgwatch.cli.main import CGWATCH, PLUGIN
from tests.support.laptop import install_programs


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([""], list(CGWATCH.commands)),
        (["re"], ["record", "report"]),
        (["check", "--fa"], ["--fail-on"]),
        (["check", "--fail-on", ""], ["warning", "critical"]),
        (["check", "--fail-on=c"], ["critical"]),
        (["check", "--fail-on", "="], ["warning", "critical"]),
        (["check", "-o", "json", "--sc"], ["--scope"]),
        (["run", "--metrics", "f"], ["findings", "full"]),
        (["burst", "--dry-run", "--allow-v"], ["--allow-vpa"]),
    ],
)
def test_candidates(complete, words, expected):
    assert complete(*words) == [f"plain,{each}" for each in expected]


def test_files_are_left_to_the_shell(complete):
    assert complete("check", "--from", "no") == ["file,no"]


@pytest.fixture
def complete(cgwatch, monkeypatch):
    def run(*words):
        monkeypatch.setenv("_CGWATCH_COMPLETE", "bash_complete")
        monkeypatch.setenv("COMP_WORDS", " ".join(("cgwatch", *words)))
        monkeypatch.setenv("COMP_CWORD", str(len(words)))
        return cgwatch().out.split()

    return run


def test_the_script_works_in_bash(tmp_path):
    script = """source <(cgwatch completion bash)
        COMP_WORDS=(cgwatch top --sort ''); COMP_CWORD=3; _cgwatch_completion cgwatch; echo "${COMPREPLY[*]}" """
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
    assert complete_plugin(words) == 0
    assert tuple(capsys.readouterr()) == ("\n".join(expected) + "\n", "")


def test_every_command_of_the_plugin_loads_without_the_c_extension():
    program = (
        "import sys; sys.modules['cgwatch._native'] = None; from cgwatch.cli.main import *\n"
        "for name in PLUGIN.commands: PLUGIN.run([name, '--help'])"
    )
    helps = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert helps.count("--context NAME") == len(PLUGIN.commands.keys() - {"schema"})
    assert "--cgroup-root" not in helps
