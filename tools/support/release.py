"""The last release, built from the project's git history, to run beside the working tree."""

import subprocess
import sys
from pathlib import Path

import pytest

RELEASE = "8ebd975"
_PROJECT = Path(__file__).parents[2]


def install_release(directory, *more_packages):
    """Returns the directory to put on PYTHONPATH. Beyond `more_packages`, it uses those that are installed."""
    archive = subprocess.run(["git", "-C", _PROJECT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone with the commit {RELEASE}")
    source, installed = directory / "source", directory / "installed"
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        installed,
        source,
        *more_packages,
    ]
    subprocess.run(pip, check=True, capture_output=True)
    return installed
