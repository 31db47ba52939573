"""Reaching Prometheus, and the faults that a healthy one cannot show. The server here is a stand-in on loopback."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cgwatch.prometheus import client as prometheus
from tools.support.ports import free_port

EMPTY = {"status": "success", "data": {"resultType": "vector", "result": []}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(self)
        status, body, headers = self.server.answer
        if status is None:
            return self.server.ended.wait()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        return self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(prometheus, "_RETRY_PAUSES_S", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answer, server.ended = [], (200, EMPTY, {}), threading.Event()
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.ended.set()
        server.shutdown()


def assert_one_line(result, *words):
    assert (result.status, result.out) == (2, "")
    assert result.err.count("\n") == 1
    assert [word for word in words if word not in result.err] == [], result.err


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((200, EMPTY, {}), "no kube_pod_owner series"),
        ((None, "", {}), "gave no answer in 300ms"),
        ((200, '{"status": "succ', {"Content-Length": "500"}), "cannot reach"),
        ((200, EMPTY | {"warnings": ["store eu-1 is down"]}, {}), "from part of its data: store eu-1 is down"),
        ((200, EMPTY | {"isPartial": True}, {}), "from part of its data"),
        ((200, EMPTY | {"warnings": ["PromQL info: might not be a counter"]}, {}), "no kube_pod_owner series"),
        ((200, "<html>Log in</html>", {"Content-Type": "text/html"}), "has no query API"),
        ((404, "not found", {}), "path prefix"),
        ((302, "", {"Location": "/login?state=secret"}), "redirects to /login\n"),
        ((401, "no org id", {}), "denied access (401 Unauthorized: no org id)"),
        ((503, "starting\n\x1b[2J", {}), "503 Service Unavailable: starting \\x1b[2J"),
        ((422, {"status": "error", "error": "too many samples"}, {}), "refuses even the smallest query"),
    ],
)
def test_a_fault_is_one_line_and_no_advice(cgwatch, server, answer, words):
    server.answer = answer
    patience = "300ms" if answer[0] is None else "30s"
    result = cgwatch("rightsize", "--prometheus", server.address, "--prometheus-timeout", patience)
    assert_one_line(result, f"Prometheus at http://{server.address}", words)


def test_an_unreachable_server_is_named_without_its_password(cgwatch):
    result = cgwatch("rightsize", "--prometheus", f"http://me:hunter2@127.0.0.1:{free_port()}")
    assert_one_line(result, "cannot reach", "Connection refused")
    assert "hunter2" not in result.err


@pytest.mark.parametrize(
    ("kind", "variable", "secret", "header"),
    [("token", "TOKEN", "abc.def", "Bearer abc.def"), ("basic-auth", "BASIC_AUTH", "me:p w", "Basic bWU6cCB3")],
)
def test_credentials_come_from_a_variable_or_a_file(
    cgwatch, server, tmp_path, monkeypatch, kind, variable, secret, header
):
    (tmp_path / "secret").write_bytes(f"\ufeff{secret}\r\n".encode())
    cgwatch("rightsize", "--prometheus", server.address, f"--prometheus-{kind}-file", tmp_path / "secret")
    monkeypatch.setenv(f"CGWATCH_PROMETHEUS_{variable}", secret)
    cgwatch("rightsize", "--prometheus", server.address)
    assert {each.headers["Authorization"] for each in server.requests} == {header}


@pytest.mark.parametrize("path", ["/select/0/prometheus", "/select/0/prometheus/", "/select/0/prometheus/api/v1"])
def test_the_prefix_and_the_tenant_are_sent(cgwatch, server, path):
    cgwatch("rightsize", "--prometheus", server.address + path, "--prometheus-tenant", "shop")
    assert server.requests[0].path == "/select/0/prometheus/api/v1/query"
    assert server.requests[0].headers["X-Scope-OrgID"] == "shop"


def test_a_private_ca_is_trusted_only_when_named(cgwatch, server, tmp_path):
    certificate, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    command = ("rightsize", "--prometheus", f"https://{server.address}")
    assert_one_line(cgwatch(*command), "certificate verify failed", "--prometheus-ca-file")
    assert_one_line(cgwatch(*command, "--prometheus-ca-file", certificate), "no kube_pod_owner series")
    assert_one_line(cgwatch(*command, "--prometheus-ca-file", key), "is no file of CA certificates")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--prometheus=ftp://127.0.0.1"], "needs a URL"),
        (["--prometheus=http://127.0.0.1:port"], "needs a URL"),
        (["--prometheus=svc/monitoring/prometheus:9090"], "only `kubectl cgwatch rightsize`"),
        (["--prometheus-label=prod"], "such as cluster=prod"),
        (["--prometheus-token-file=/dev/null"], "is empty"),
        (["--prometheus-token-file=/dev/zero"], "larger than 64 KiB"),
        (["--since=10000d"], "the most is 92d"),
        (["--target=0"], "above 0"),
        (["-l", "a in b"], "not a label selector"),
    ],
)
def test_bad_options_are_refused_before_any_query(cgwatch, server, flags, words):
    assert_one_line(cgwatch("rightsize", "--prometheus", server.address, *flags), words)
    assert server.requests == []
