"""The last release, taken from the project's git history, to run beside the working tree."""

import subprocess
import sys
from pathlib import Path

import pytest

RELEASE = "b7f9517"  # 0.1.0
_PROJECT = Path(__file__).parents[2]


def unpack_release(directory):
    """Writes the release's source tree into a new folder of `directory`, and returns that folder."""
    archive = subprocess.run(["git", "-C", _PROJECT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone with the commit {RELEASE}")
    source = directory / "source"
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    return source


def install_release(directory):
    """Returns the directory to put on PYTHONPATH. The release uses the dependencies that are installed."""
    installed = directory / "installed"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", installed]
    subprocess.run([*pip, unpack_release(directory)], check=True, capture_output=True)
    return installed
