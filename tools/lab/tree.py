"""The working tree's cgwatch, staged for the guest's Python.

Bytecode is compiled on this machine, by the guest's interpreter in a chroot: the guest itself
would need minutes.
"""

import shutil
import sys
import tempfile
import tomllib
from functools import cache
from pathlib import Path

from .disk import ROOT
from .host import CACHE, REPO, digest, locked, run

PYTHON_VERSION = "3.13"
PACKAGE = REPO / "agent/cgwatch"
STAGED = CACHE / "staged"
HOME = Path("/opt/cgwatch")


def project():
    return tomllib.loads((REPO / "pyproject.toml").read_text())["project"]


@cache
def source_digest():
    """Taken once, so that a test run sees one version however the files are edited meanwhile."""
    files = sorted(p for p in PACKAGE.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return digest(*(str(path.relative_to(PACKAGE)) for path in files), *files)


def _stage(name, fill):
    """The directory called `name`, filled and compiled if this is the first time."""
    staged = STAGED / name
    with locked("staged"):
        if not staged.exists():
            with tempfile.TemporaryDirectory(dir=ROOT / "tmp") as scratch:
                directory = Path(scratch, name)
                fill(directory)
                within = Path("/") / directory.relative_to(ROOT)
                compile_all = ("-m", "compileall", "-qf", "--invalidation-mode=unchecked-hash")
                # A file that does not compile fails where it is imported, with a better message.
                run("chroot", ROOT, "python3", *compile_all, within, check=False)
                staged.parent.mkdir(exist_ok=True)
                directory.rename(staged)
    return staged


def stage_dependencies():
    requirements = project()["dependencies"]

    def fill(directory):
        run(
            *(sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:"),
            *(f"--python-version={PYTHON_VERSION}", f"--target={directory}", *requirements),
        )

    return _stage(f"dependencies-{digest(*requirements)}", fill)


@cache
def stage_source():
    """A directory that holds the package, with the extension of the editable install."""
    dependencies = HOME / stage_dependencies().name
    module, _, function = project()["scripts"]["cgwatch"].partition(":")

    def fill(directory):
        shutil.copytree(PACKAGE, directory / "cgwatch", ignore=lambda *_: ["__pycache__"])
        launcher = directory / "launch"
        launcher.write_text(
            f"#!/usr/bin/python3\nimport sys\nsys.path.insert(1, '{dependencies}')\n"
            f"from {module} import {function}\nsys.exit({function}())\n"
        )
        launcher.chmod(0o755)

    return _stage(f"source-{digest(source_digest(), dependencies.name)}", fill)


def forget_sources():
    for source in STAGED.glob("source-*"):
        shutil.rmtree(source)


def install(node):
    """Copy what the node lacks, and return the command. Each version has its own directory."""
    source = stage_source()
    with locked("install"):
        present = node.sh(f"mkdir -p {HOME}; ls {HOME}").split()
        for staged in (stage_dependencies(), source):
            if staged.name not in present:
                with tempfile.NamedTemporaryFile() as archive:
                    run("tar", "-cf", archive.name, "-C", staged, ".")
                    partial = HOME / ".partial"
                    node.sh(
                        f"rm -rf {partial}; mkdir {partial} && tar -xmf - -C {partial}"
                        f" && mv {partial} {HOME / staged.name}",
                        stdin=archive,
                    )
    return str(HOME / source.name / "launch")
