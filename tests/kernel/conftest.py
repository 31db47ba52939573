import os

import pytest

from tests.support.real_node import RealNode


@pytest.fixture
def node(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("making cgroups needs root")
    with RealNode(tmp_path) as real:
        yield real
