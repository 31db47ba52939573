import os
from contextlib import suppress

import pytest

from tools.support.real_node import RealNode


@pytest.fixture
def node(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("making cgroups needs root")
    with RealNode(tmp_path) as real:
        yield real


@pytest.fixture(autouse=True)
def ahead_of_unit_tests():
    """Those run beside these, and would keep the sampler waiting for a CPU."""
    before = os.getpriority(os.PRIO_PROCESS, 0)
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, -10)
    yield
    os.setpriority(os.PRIO_PROCESS, 0, before)
