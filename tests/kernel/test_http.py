"""The agent's ports, against clients that are slow, idle or many."""

import http.client
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing, suppress

import pytest

from cgwatch.daemon.streams import MAX_CAPTURES, MAX_CLIENTS
from cgwatch.server.http import MAX_CONNECTIONS
from cgwatch.sources.agent import AgentSource
from tools.support.agent import AgentProcess, get
from tools.support.pods import container, pod
from tools.support.waiting import wait_for


@pytest.fixture
def agent(node):
    node.add(pod("web", container(cpu=(100, 200))))
    with AgentProcess(*node.args, "--interval", "100ms") as running:
        yield running


def status_of(port, request):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
        client.sendall(request)
        return int(client.makefile("rb").readline().split()[1])


def test_each_port_serves_only_its_own_routes_and_only_reads(agent):
    assert [get(f"{agent.url}{path}")[0] for path in ("/metrics", "/healthz", "/readyz")] == [200] * 3
    assert [get(f"{agent.url}{path}")[0] for path in ("/", "/api/v1/report", "/api/v1/frames")] == [404] * 3
    assert status_of(agent.api_port, b"POST /api/v1/report HTTP/1.1\r\nHost: x\r\n\r\n") == 405
    assert status_of(agent.port, b"HEAD /metrics HTTP/1.0\r\n\r\n") == 200
    assert status_of(agent.port, b"\x16\x03\x01 nonsense\r\n\r\n") == 400
    assert status_of(agent.port, b"GET /metrics HTTP/1.1\r\nHost: " + b"x" * 9000) == 431
    for query in ("frames?capture_s=1e9", "frames?capture_s=nan", "frames?capture_s=x", "history/past?since_wall_s=x"):
        assert get(f"{agent.api_url}/api/v1/{query}")[0] == 400


def test_idle_and_slow_clients_lock_nobody_out(agent):
    before = agent.descriptor_count()
    with ExitStack() as clients:
        for number in range(500):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", agent.port)))
            with suppress(OSError):  # it may have been shown out already
                client.send([b"", b"GET /metr", b"GET /metrics HTTP/1.0\r\n\r\n"][number % 3])
        agent.wait_sweeps(5)
        assert get(f"{agent.url}/healthz")[0] == 200
        assert agent.descriptor_count() <= before + MAX_CONNECTIONS + 5


@pytest.mark.parametrize(("query", "most"), [("", MAX_CLIENTS), ("pod=web&capture_s=1", MAX_CAPTURES)])
def test_streams_and_captures_are_bounded(agent, query, most):
    def stream(stack):
        connection = http.client.HTTPConnection("127.0.0.1", agent.api_port, timeout=60)
        connection.request("GET", f"/api/v1/frames?{query}")
        response = stack.enter_context(connection.getresponse())
        response.readline()
        return response.status

    with ExitStack() as stack:
        assert [stream(stack) for _ in range(most + 2)] == [200] * most + [429] * 2
    with ExitStack() as stack:
        wait_for(lambda: stream(stack) == 200, "a free place")


def test_clients_that_have_just_left_do_not_turn_a_command_away(node):
    node.add(pod("web", container(cpu=(100, 200))))
    with AgentProcess(*node.args) as agent:
        for each in [AgentSource(agent.api_url) for _ in range(MAX_CLIENTS)]:
            each.close()
        with closing(AgentSource(agent.api_url)) as source:
            assert source.next_frame(()).pods


def test_tls(node, tmp_path):
    certificate, key = tmp_path / "crt", tmp_path / "key"
    names = ["-subj", "/CN=agent", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *names, "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    with AgentProcess(*node.args, "--tls-cert", certificate, "--tls-key", key) as agent:
        with pytest.raises((OSError, http.client.HTTPException)):
            get(f"{agent.url}/metrics")
        for _ in range(2):
            context = ssl.create_default_context(cafile=certificate)
            connection = http.client.HTTPSConnection("127.0.0.1", agent.port, context=context)
            connection.request("GET", "/metrics")
            assert b"cgwatch_node_info" in connection.getresponse().read()
            subprocess.run(command, check=True, capture_output=True)  # renewed in place
