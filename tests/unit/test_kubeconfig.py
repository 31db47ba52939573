"""What kubectl takes in a kubeconfig works, against a TLS server on loopback, or is refused by name."""

import base64
import json
import os
import select
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from cgwatch.kube import kubectl
from cgwatch.kube.client import Api, ApiError
from cgwatch.model.errors import UserError


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """The CAs have no key usage, like those of older EKS and MicroK8s."""
    directory = tmp_path_factory.mktemp("pki")
    (directory / "bare.cnf").write_text("[req]\ndistinguished_name=name\n[name]\n")
    signed = ("-CA", "ca.crt", "-CAkey", "ca.key")
    for name, options in {
        "ca": ("-addext", "basicConstraints=critical,CA:TRUE"),
        "other-ca": ("-addext", "basicConstraints=critical,CA:TRUE"),
        "server": (*signed, "-addext", "subjectAltName=IP:127.0.0.1,DNS:api.internal"),
        "alice": signed,
    }.items():
        files = ("-subj", f"/CN={name}", "-out", f"{name}.crt", "-keyout", f"{name}.key", "-config", "bare.cnf")
        command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *files, *options]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return directory


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        peer = self.connection.getpeercert()
        seen = {name.lower(): self.headers.get_all(name) for name in self.headers}
        self.send_response(401 if seen.get("authorization") == ["Bearer revoked"] else 200)
        self.end_headers()
        self.wfile.write(json.dumps({**seen, "peer": peer and peer["subject"][0][0][1]}).encode())

    def do_CONNECT(self):
        self.server.tunnels.append(self.path)
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as upstream:
            self.send_response(200)
            self.end_headers()
            other = {upstream: self.connection, self.connection: upstream}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def log_message(self, *_):
        pass


@contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.tunnels, server.handle_error = [], lambda *_: None
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def write(pki, tmp_path):
    """`write(cluster, user)` gives the path of a kubeconfig for the server."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "server.crt", pki / "server.key")
    tls.load_verify_locations(pki / "ca.crt")
    tls.verify_mode = ssl.CERT_OPTIONAL

    def kubeconfig(cluster=(), user=()):
        address = {"server": f"https://127.0.0.1:{server.server_port}", "certificate-authority": str(pki / "ca.crt")}
        config = {
            "clusters": [{"name": "a", "cluster": address | dict(cluster)}],
            "users": [{"name": "a", "user": dict(user)}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return str(tmp_path / "kubeconfig")

    with serving(tls) as server:
        yield kubeconfig


def seen(kubeconfig):
    with closing(Api(kubeconfig)) as api:
        return api.get("/", dict)


def program(path, code):
    path.write_text(f"#!{sys.executable} -S\nimport json, os, sys, time\n{code}")
    path.chmod(0o755)


def plugin(tmp_path, status, before="", **more):
    program(tmp_path / "login", f"{before}\nprint(json.dumps({{'status': {status}}}))")
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "./login", **more}}


def test_an_old_ca_is_accepted_where_python_is_strict_and_the_other_checks_stay(write, pki, monkeypatch):
    def as_in_3_13(*args, default=ssl.create_default_context, **options):
        context = default(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_3_13)
    assert seen(write(user={"token": "t"}))["authorization"] == ["Bearer t"]
    with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
        seen(write({"certificate-authority": str(pki / "other-ca.crt")}))
    with pytest.raises(ApiError, match="Hostname mismatch"):
        seen(write({"tls-server-name": "other.internal"}))
    assert seen(write({"tls-server-name": "api.internal"}))


def test_client_certificates_from_files_from_data_and_from_a_plugin(write, pki, tmp_path):
    paths = {"client-certificate": pki / "alice.crt", "client-key": pki / "alice.key"}
    data = {f"{key}-data": base64.b64encode(path.read_bytes()).decode() for key, path in paths.items()}
    printed = dict(
        zip(("clientCertificateData", "clientKeyData"), (each.read_text() for each in paths.values()), strict=True)
    )
    for user in (
        {key: os.path.relpath(path, tmp_path) for key, path in paths.items()},
        data,
        plugin(tmp_path, printed),
    ):
        assert seen(write(user=user))["peer"] == "alice"


def test_a_plugin_gets_its_information_and_its_prompt_is_seen(write, tmp_path, capfd):
    status = (
        "{'token': os.environ['WHO'] + json.loads(os.environ['KUBERNETES_EXEC_INFO'])['spec']['cluster']['server']}"
    )
    more = {"env": [{"name": "WHO", "value": "me@"}], "provideClusterInfo": True}
    user = plugin(tmp_path, status, "print('enter the code ABCD', file=sys.stderr)", **more)
    assert seen(write(user=user))["authorization"][0].startswith("Bearer me@https://127.0.0.1:")
    assert capfd.readouterr().err == "enter the code ABCD\n"


@pytest.mark.parametrize(
    "first", [{"token": "revoked"}, {"token": "old", "expirationTimestamp": "2020-01-01T00:00:00Z"}]
)
def test_a_plugin_runs_again_only_when_its_token_is_refused_or_has_expired(write, tmp_path, first):
    with closing(
        Api(write(user=plugin(tmp_path, first, before=f"os.replace({str(tmp_path / 'next')!r}, sys.argv[0])")))
    ) as api:
        program(tmp_path / "next", "os.remove(sys.argv[0])\nprint(json.dumps({'status': {'token': 'new'}}))")
        assert [api.get("/", dict)["authorization"] for _ in range(3)][1:] == [["Bearer new"]] * 2


def test_impersonation(write):
    user = {"token": "t", "as": "bob", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/why": ["drill"]}}
    assert {name: values for name, values in seen(write(user=user)).items() if "impersonate" in name} == {
        "impersonate-user": ["bob"],
        "impersonate-uid": ["7"],
        "impersonate-group": ["a", "b"],
        "impersonate-extra-x.io%2fwhy": ["drill"],
    }


def test_proxies(write, monkeypatch):
    with serving() as proxy:
        url = f"http://127.0.0.1:{proxy.server_port}"
        for name, value in (("https_proxy", url), ("no_proxy", "127.0.0.0/8")):
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        assert seen(write())
        assert proxy.tunnels == [], "a CIDR in NO_PROXY was ignored"
        assert seen(write({"proxy-url": url}))
        assert len(proxy.tunnels) == 1


def test_several_files_are_merged_and_the_first_wins(write, tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/token").write_text("mine\n")
    (tmp_path / "mine/config").write_text("clusters: null\nusers:\n- name: a\n  user: {tokenFile: token}\n")
    paths = (tmp_path / "missing", tmp_path / "mine/config", write(user={"token": "shared"}))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    assert seen(None)["authorization"] == ["Bearer mine"]


def test_a_pod_uses_its_service_account_as_it_rotates_and_never_loads_lightkube(write, pki, tmp_path):
    port = json.loads(Path(write()).read_text())["clusters"][0]["cluster"]["server"].rpartition(":")[2]
    for name, text in {"token": "first\n", "namespace": "ours", "ca.crt": (pki / "ca.crt").read_text()}.items():
        (tmp_path / name).write_text(text)
    script = f"""
import json, pathlib, sys
from cgwatch.kube import service_account
service_account.ACCOUNT_DIRECTORY = {str(tmp_path)!r}
from cgwatch.kube.client import Api
api = Api()
tokens = api.get("/", dict)["authorization"]
pathlib.Path(service_account.ACCOUNT_DIRECTORY, "token").write_text("second")
tokens += api.get("/", dict)["authorization"]
print(json.dumps(dict(tokens=tokens, namespace=api.namespace, has_lightkube="lightkube" in sys.modules)))
"""
    environment = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": port}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert json.loads(printed) == {
        "tokens": ["Bearer first", "Bearer second"],
        "namespace": "ours",
        "has_lightkube": False,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "No current context"),
        ("- a\n", "must hold `key: value` lines"),
        ("clusters: 3\n", "`clusters` must be a list of entries with a name"),
        ("users: [{user: {}}]\n", "`users` must be a list of entries with a name"),
        ("current-context: b\n", "Context 'b' not found"),
        ("current-context: a\ncontexts: [{name: a, context: {cluster: c}}]\n", "has no cluster or user named 'c'"),
        ("current-context: a\ncontexts: [{name: a, context: {cluster: c}}]\nclusters: [{name: c}]\n", "has no server"),
    ],
)
def test_a_broken_kubeconfig_is_refused_by_its_fault(tmp_path, text, message):
    (tmp_path / "config").write_text(text)
    with pytest.raises(UserError, match=message):
        Api(str(tmp_path / "config"))


@pytest.mark.parametrize(
    ("cluster", "user", "message"),
    [
        ({}, {"auth-provider": {"name": "oidc"}}, "auth-provider oidc is not supported"),
        ({"proxy-url": "socks5://127.0.0.1:1"}, {}, "proxy-url must be http or https, not socks5"),
        ({"certificate-authority": "gone.crt"}, {}, "gone.crt"),
        ({}, {"exec": {"apiVersion": "v1", "command": "./gone", "installHint": "Install\nit."}}, "gone.*Install it."),
        ({}, {"exec": {"apiVersion": "v1", "command": "false", "args": ["secret"]}}, "false failed with status 1$"),
        ({}, {"exec": {"apiVersion": "v1", "command": "true"}}, "true printed no ExecCredential"),
    ],
)
def test_refusals_name_the_cause(write, cluster, user, message):
    with pytest.raises(UserError, match=message):
        seen(write(cluster, user))


@pytest.mark.parametrize("status", [0, 1])
def test_a_device_code_that_comes_through_kubectl_is_shown_while_it_waits(tmp_path, monkeypatch, status):
    class User:
        text = ""

        def write(self, text):
            self.text += text

        def flush(self):
            (tmp_path / "logged-in").touch()

    program(
        tmp_path / "kubectl",
        f"""
print("W1227 a log line\\nenter the code ABCD", file=sys.stderr, flush=True)
while not os.path.exists({str(tmp_path / "logged-in")!r}):
    time.sleep(0.01)
print(sys.stdin.read(), end="", flush=True)
os.write(2, b"error: denied\\n" * {status})
os._exit({status})""",
    )
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(kubectl, "_PROMPT_AFTER_S", 0.3)
    monkeypatch.setattr(sys, "stderr", user := User())
    try:
        result = kubectl.Kubectl().run("get", stdin="given")
    except kubectl.KubectlError as error:
        result = str(error)
    assert result == ["given", "kubectl: denied"][status]
    assert user.text == "enter the code ABCD\n"


@pytest.mark.parametrize("version_status", [200, 403])
def test_requests_use_the_connections_that_were_made_ahead(write, monkeypatch, version_status):
    ports, together = {"/version": set(), "/urgent": set()}, threading.Barrier(3)

    def answer(handler):
        ports[handler.path].add(handler.client_address[1])
        if handler.path == "/urgent":
            together.wait(30)
        handler.send_response(version_status if handler.path == "/version" else 200)
        handler.send_header("Content-Length", "2")
        handler.end_headers()
        handler.wfile.write(b"{}")

    monkeypatch.setattr(Echo, "protocol_version", "HTTP/1.1")
    monkeypatch.setattr(Echo, "do_GET", answer)
    with closing(Api(write())) as api, ThreadPoolExecutor(3) as pool:
        api.connect(3, timeout_s=30)
        assert list(pool.map(lambda _: api.get("/urgent", dict), range(3))) == [{}] * 3
    assert len(ports["/version"]) == 3
    assert ports["/urgent"] == ports["/version"]
