"""What a command says when an agent cannot be asked."""

import socket
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cgwatch import __version__
from cgwatch.server import http
from tools.support.kept import KeptNode

COMMANDS = [["check"], ["check", "--since", "1h"], ["top"], ["explain", "web"]]


@contextmanager
def agent_of_the_first_release():
    """It names no version."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_an_agent_of_the_first_release_gets_one_line(cgwatch, command):
    with agent_of_the_first_release() as address:
        result = cgwatch(*command, "--agent", address)
    problem = f"is of cgwatch 0.1, or is no agent; this is {__version__}, so upgrade the agent"
    assert result.err == f"cgwatch: the agent at {address} {problem}\n"
    assert result.status == 2


@pytest.mark.parametrize(("version", "status"), [("9.0.0", 2), (f"{__version__.rpartition('.')[0]}.99", 0)])
def test_only_the_third_number_of_the_version_may_differ(cgwatch, monkeypatch, version, status):
    monkeypatch.setattr(http, "__version__", version)
    with KeptNode() as node:
        node.deploy("calm")
        node.live(60)
        result = cgwatch("check", "--agent", node.url)
    assert result.status == status
    assert (f"is of cgwatch {version}, and this is {__version__}" in result.err) == bool(status)


@pytest.mark.parametrize("host", ["http://127.0.0.1", "127.0.0.1", ""])
def test_a_port_without_an_agent(cgwatch, host):
    with closing(socket.socket()) as unused:
        unused.bind(("127.0.0.1", 0))
        result = cgwatch("check", "--agent", f"{host}:{unused.getsockname()[1]}")
    assert "did not answer" in result.err
    assert "Connection refused" in result.err


@pytest.mark.parametrize("address", ["ftp://127.0.0.1:1", "127.0.0.1:99999", "127.0.0.1:x", "http://[::1"])
def test_what_is_no_address(cgwatch, address):
    assert "is not an agent's address" in cgwatch("check", "--agent", address).err


def test_a_proxy_in_the_environment_is_not_used(cgwatch, monkeypatch):
    with closing(socket.socket()) as unused, KeptNode() as node:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unused.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "elsewhere")
        node.deploy("calm")
        node.live(60)
        assert cgwatch("check", "--agent", node.url).status == 0
