"""Required links and routes, in a real network namespace."""

import json
import os
import subprocess

import pytest

from cgwatch.kernel.layout import find_layout
from cgwatch.kernel.survey.network import NetworkReader
from cgwatch.model.settings import Settings
from cgwatch.topics.node.settings import NodeSettings
from tests.support.netns import cabled_netns
from tools.lab.network import inside
from tools.support.real_node import CGWATCH
from tools.support.waiting import wait_for


@pytest.fixture
def netns():
    with cabled_netns() as made:
        yield made


@pytest.fixture
def read(netns):
    reader = NetworkReader(find_layout(Settings()))

    def read(links=(), routes=(), kubelet_pid=None):
        with inside(netns.name):
            return reader.read(NodeSettings(links, routes), kubelet_pid)

    return read


def test_each_way_for_a_link_to_fail(netns, read):
    steps = [
        ("link set peer0 up", "up"),
        ("link set peer0 down", "no-carrier"),
        ("link set peer0 up", "up"),
        ("link set cable0 down", "down"),
        ("link delete cable0", "missing"),
    ]
    for command, state in steps:
        netns.ip(command)
        wait_for(lambda state=state: read(("cable0",)).links == {"cable0": state}, state)


def test_one_link_of_a_pattern_is_enough_and_an_empty_bridge_is_up(netns, read):
    netns.ip("link add cable1 type veth peer name peer1", "link add cni0 type bridge", "link set cni0 up")
    netns.ip("link set peer1 master cni0", "link set peer1 nomaster")
    wait_for(lambda: read(("cable*", "cni0")).links == {"cable*": "up", "cni0": "up"}, "both up")


def test_routes(netns, read):
    def routed():
        wanted = ("10.244.0.0/16", "10.244.3.0/24", "10.0.0.0/8", "10.9.0.0/16", "default", "2001:db8:1::/48")
        return {name for name, present in read(routes=wanted).routes.items() if present}

    netns.ip("route add blackhole 10.9.0.0/16")
    assert routed() == {"10.244.0.0/16", "10.244.3.0/24"}
    netns.ip("route add default via 192.0.2.2", "-6 route add 2001:db8::/32 dev cable0 table 1000")
    assert routed() == {"10.244.0.0/16", "10.244.3.0/24", "default", "2001:db8:1::/48"}
    netns.ip("address delete 192.0.2.1/24 dev cable0")
    assert routed() == {"2001:db8:1::/48"}


@pytest.mark.parametrize("beside_the_kubelet", [True, False])
def test_from_a_pods_network_the_nodes_links_are_unknown(netns, beside_the_kubelet):
    """This process stands in for the kubelet."""
    script = (
        "import sys; from cgwatch.kernel.layout import find_layout; from cgwatch.model.settings import Settings;"
        "from cgwatch.topics.node.settings import NodeSettings;"
        "from cgwatch.kernel.survey.network import NetworkReader;"
        f"print(NetworkReader(find_layout(Settings())).read(NodeSettings(('lo',)), {os.getpid()}).error)"
    )
    command = [*([] if beside_the_kubelet else netns.enter), CGWATCH[0], "-c", script]
    error = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert ("network namespace" in error) != beside_the_kubelet


def test_check_names_the_link_and_the_route_that_went_with_it(netns):
    netns.ip("link set cable0 down")
    required = ["--node-required-links=cable0", "--node-required-routes=10.244.0.0/16"]
    command = [*netns.enter, *CGWATCH, "check", "--only=RequiredLinkDown", "--duration=7s", "-ojson", *required]
    result = subprocess.run(command, capture_output=True, text=True)
    (finding,) = json.loads(result.stdout)["findings"]
    assert (result.returncode, finding["message"]) == (1, "The link cable0 is down; no route leads to 10.244.0.0/16.")
