"""The product itself must reach all of its source: a test of code that nothing else calls proves nothing."""

import tomllib
from pathlib import Path

import grimp
from vulture import Vulture

from cgwatch.cli.main import CGWATCH, PLUGIN

ROOT = Path(__file__).parents[2]
SCRIPTS = [
    each.split(":") for each in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"].values()
]
CALLED_BY_LIBRARIES = ["auth_flow", "collect", "list_commands", "readinto"]


def unreached_modules(graph, entry_points):
    """The modules that no entry point imports. Importing a module also runs the packages around it."""
    reached, waiting = set(), set(entry_points)
    while waiting:
        reached.add(module := waiting.pop())
        waiting |= (graph.find_modules_directly_imported_by(module) | {module.rpartition(".")[0] or module}) - reached
    return graph.modules - reached


def unused_names(directory):
    """The functions, classes and constants that no file in this directory names. Fields may be read by JSON alone."""
    vulture = Vulture(ignore_names=[*CALLED_BY_LIBRARIES, *(function for _, function in SCRIPTS)])
    vulture.scavenge([directory])
    return {
        f"{each.filename.name}: {each.name}"
        for each in vulture.get_unused_code()
        if each.typ not in ("attribute", "import") and (each.typ != "variable" or each.name.isupper())
    }


def product():
    commands = [f"cgwatch.cli.{name}" for name in CGWATCH.commands | PLUGIN.commands]
    return grimp.build_graph("cgwatch", cache_dir=None), ["cgwatch.__main__", *(each for each, _ in SCRIPTS), *commands]


def test_a_command_imports_every_module():
    assert unreached_modules(*product()) == set()


def test_a_module_that_lost_its_last_importer_is_found():
    graph, entry_points = product()
    for importer in graph.find_modules_that_directly_import("cgwatch.server.liveness"):
        graph.remove_import(importer=importer, imported="cgwatch.server.liveness")

    assert unreached_modules(graph, entry_points) == {"cgwatch.server.liveness"}


def test_the_source_uses_every_name_that_it_defines():
    assert unused_names(ROOT / "agent") == set()


def test_a_name_that_nothing_uses_is_found(tmp_path):
    (tmp_path / "part.py").write_text("LIMIT = 1\nclass Idle: ...\ndef used(): ...\nused()\n")

    assert unused_names(tmp_path) == {"part.py: LIMIT", "part.py: Idle"}
