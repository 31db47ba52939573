"""The reader, the agent and `tests/kernel` on an emulated arm64 machine."""

import os
import re

import pytest

from tools.lab import arm64

pytestmark = pytest.mark.slow

SCRIPT = """
uname -rm
python3 setup.py --quiet build_ext --inplace
CI=true python3 -m pytest -v --tb=short --color=no --numprocesses 2 --dist loadgroup {tests} && echo status 0
"""


def test_the_kernel_tests_pass(tmp_path):
    tests = os.environ.get("LAB_ARM64_TESTS", "tests/kernel -m 'not slow'")
    console = arm64.run_script(SCRIPT.format(tests=tests), tmp_path)
    assert re.search(r" aarch64$", console, re.MULTILINE)
    assert re.search(r"^status 0$", console, re.MULTILINE)
