"""The pins in requirements/ agree with pyproject.toml."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

REPO = Path(__file__).parents[2]
PROJECT = tomllib.loads((REPO / "pyproject.toml").read_text())
WANTED = {
    "runtime": PROJECT["project"]["dependencies"],
    "build": PROJECT["build-system"]["requires"],
    "release": [each for each in PROJECT["dependency-groups"]["release"] if isinstance(each, str)],
}


@pytest.mark.parametrize("name", WANTED)
def test_each_dependency_is_pinned_within_its_range(name):
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", (REPO / f"requirements/{name}.txt").read_text(), re.MULTILINE))
    for wanted in map(Requirement, WANTED[name]):
        assert canonicalize_name(wanted.name) in pins, "run: make lock"
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier, "run: make lock"
