"""Fixtures for tests on real Kubernetes. See docs/testing.md."""

import os
import sys
from contextlib import ExitStack

import pytest

from tests.support.clone import fresh_clone
from tools.lab.agent import Agent
from tools.lab.cluster import Cluster
from tools.lab.control_plane import standalone
from tools.lab.host import run
from tools.lab.kube import unique
from tools.lab.lab import Lab
from tools.lab.prometheus import Prometheus

from .guide import Guide


def pytest_configure(config):
    config.addinivalue_line("markers", "reconfigures: restarts or taints the node, so it runs last")


def pytest_collection_modifyitems(items):
    """Modules that need no node come first, and tests that disturb the node last."""
    with_node = {item.path for item in items if "cluster" in item.fixturenames}
    items.sort(key=lambda item: (bool(item.get_closest_marker("reconfigures")), item.path in with_node))


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    """etcd and kube-apiserver alone, on loopback ports, shared by one module's tests."""
    plane = standalone(tmp_path_factory.mktemp("control-plane"))
    yield plane
    plane.stop()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """The cluster of LAB_KUBECONFIG, else the lab."""
    if kubeconfig := os.environ.get("LAB_KUBECONFIG"):
        yield Cluster(kubeconfig, tmp_path_factory.mktemp("cluster"))
        return
    with Lab().running() as lab:
        yield lab


@pytest.fixture
def namespace(cluster):
    """A fresh namespace for one test."""
    namespace = cluster.create_namespace(unique("test"))
    yield namespace
    namespace.delete()


@pytest.fixture(scope="module")
def module_namespace(cluster):
    """A fresh namespace for pods that a module's tests share: starting one is slow."""
    namespace = cluster.create_namespace(unique("test"))
    yield namespace
    namespace.delete()


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """Starts a Prometheus, until the module's tests are over. Takes that class's arguments, after the directory."""
    with ExitStack() as stack:

        def start(**options):
            directory = tmp_path_factory.mktemp("prometheus")
            server = stack.enter_context(Prometheus(directory, **options))
            server.wait_ready()
            return server

        yield start


@pytest.fixture(scope="module")
def agent(cluster):
    """Installs the chart with the given values, until the module's tests are over. `first` is a kubectl command."""
    with ExitStack() as stack:

        def install(values=None, first=()):
            release = Agent(cluster)
            stack.callback(release.remove)
            if first:
                release.namespace.kubectl(*first)
            release.upgrade(values)
            return release

        yield install


@pytest.fixture(scope="session")
def default_agent(cluster):
    """One install with the default values, for every test that needs no more."""
    release = Agent(cluster)
    try:
        release.upgrade()
        yield release
    finally:
        release.remove()


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A fresh clone, and the directory of the programs that installing it into a new environment gives."""
    clone, venv = fresh_clone(tmp_path_factory.mktemp("clone")), tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--quiet", clone, timeout=900)
    return clone, venv / "bin"


@pytest.fixture
def guide(cluster, installed):
    """Opens a Guide by its name, the agent's release and the namespace. The test must follow it to its end."""
    opened = []

    def open_guide(name, release, namespace):
        opened.append(Guide(name, cluster, installed, release, namespace))
        return opened[-1]

    yield open_guide
    assert [step.command for each in opened for step in each.steps] == [], "these commands were not run"
