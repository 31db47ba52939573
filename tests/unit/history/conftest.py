import time

import pytest

from tests.unit.history.night import first_boot, second_boot
from tools.support.kept import KeptNode


@pytest.fixture(scope="module")
def after_the_night(tmp_path_factory):
    directory = tmp_path_factory.mktemp("history")
    with KeptNode(directory) as node:
        first_boot(node)
    with KeptNode(directory, wall_s=node.report.wall_s + 300) as node:
        second_boot(node)
        yield node
    assert not node.errors


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()
