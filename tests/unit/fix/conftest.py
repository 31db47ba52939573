import pytest

from tests.unit.fix.cluster import Cluster


@pytest.fixture
def cluster(monkeypatch, capsys):
    return Cluster(monkeypatch, capsys)
