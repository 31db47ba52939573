"""Makes the HTTP client that proves who we are to the API server."""

import base64
import os
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Generator
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import httpx2 as httpx
import msgspec
from msgspec import Struct

from cgwatch import __version__
from cgwatch.footprint import without
from cgwatch.kube.kubeconfig import Access, Cluster, Exec, User
from cgwatch.model.errors import UserError

_LOGIN_TIMEOUT_S = 600.0


def http_client(access: Access) -> httpx.Client:
    """Raises UserError for what we do not support, and OSError or ValueError for bad certificates."""
    cluster, user = access.cluster, access.user
    if user.auth_provider and not (user.token or user.token_file):
        raise UserError(f"auth-provider {user.auth_provider.get('name')} is not supported; use an exec plugin")
    if cluster.proxy_url and not cluster.proxy_url.startswith(("http://", "https://")):
        raise UserError(f"proxy-url must be http or https, not {cluster.proxy_url.partition(':')[0]}")
    if cluster.proxy_url and cluster.tls_server_name:
        raise UserError("proxy-url together with tls-server-name is not supported")
    tls = _tls_context(cluster)
    if certificate := _pem(user.client_certificate_data, user.client_certificate):
        _use_certificate(tls, certificate, _pem(user.client_key_data, user.client_key))
    headers = [("User-Agent", f"cgwatch/{__version__}"), ("Accept", "application/json"), *_impersonation(user)]
    with without("anyio", "trio", "sniffio", "h2"):  # for async and HTTP/2, which its transport would load now
        return httpx.Client(
            base_url=cluster.server,
            verify=tls,
            proxy=cluster.proxy_url or None,
            auth=_Login(cluster, user, tls),
            headers=[(name, value.encode()) for name, value in headers],  # type: ignore[arg-type]
        )


def _tls_context(cluster: Cluster) -> ssl.SSLContext:
    authority = _pem(cluster.certificate_authority_data, cluster.certificate_authority)
    if not authority:
        return httpx.create_ssl_context(verify=not cluster.insecure_skip_tls_verify)
    tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore"))  # a bundle's comments may be any text
    # Unlike kubectl, Python 3.13 refuses a CA without key identifiers or key usage, as older EKS and MicroK8s have.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return tls


def _pem(data_base64: str, path: str) -> bytes:
    return base64.b64decode(data_base64) if data_base64 else Path(path).read_bytes() if path else b""


def _use_certificate(tls: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    with tempfile.TemporaryDirectory() as directory:  # OpenSSL takes them only from a file
        Path(directory, "pair").write_bytes(b"\n".join((certificate, key)))
        tls.load_cert_chain(Path(directory, "pair"), password="")


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]


class _Credential(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _PluginOutput(Struct):
    status: _Credential


class _Login(httpx.Auth):
    def __init__(self, cluster: Cluster, user: User, tls: ssl.SSLContext) -> None:
        self._cluster = cluster
        self._user = user
        self._tls = tls
        self._lock = threading.Lock()  # one login at a time
        self._credential: _Credential | None = None

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        user = self._user
        if self._cluster.tls_server_name:
            request.extensions["sni_hostname"] = self._cluster.tls_server_name
        if user.token_file or user.token:
            # Read for each request: waiting for a 401 would go on using a rotated token until it is refused.
            token = Path(user.token_file).read_text() if user.token_file else user.token
            request.headers["Authorization"] = f"Bearer {token.strip()}"
            yield request
        elif user.exec:
            used = self._sign(request, user.exec, refused=None)
            if (yield request).status_code == 401:
                self._sign(request, user.exec, refused=used)
                yield request
        elif user.username:
            yield from httpx.BasicAuth(user.username, user.password).auth_flow(request)
        else:
            yield request

    def _sign(self, request: httpx.Request, plugin: Exec, refused: _Credential | None) -> _Credential:
        with self._lock:
            credential = self._credential
            expiry = credential.expiration_timestamp if credential else None
            if credential is None or credential is refused or (expiry and expiry.timestamp() <= time.time()):
                self._credential = credential = _run_plugin(plugin, self._cluster)
                if credential.client_certificate_data:
                    pair = credential.client_certificate_data.encode(), credential.client_key_data.encode()
                    _use_certificate(self._tls, *pair)
        if credential.token:
            request.headers["Authorization"] = f"Bearer {credential.token}"
        if credential.client_certificate_data:
            request.headers["Connection"] = "close"  # a connection that is kept would outlive its certificate
        return credential


def _run_plugin(plugin: Exec, cluster: Cluster) -> _Credential:
    """It shares our standard error, where it may ask the user to log in."""
    is_interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    spec: dict[str, object] = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        own = (
            each.get("extension")
            for each in cluster.extensions
            if each.get("name") == "client.authentication.k8s.io/exec"
        )
        authority = _pem(cluster.certificate_authority_data, cluster.certificate_authority)
        spec["cluster"] = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": authority,
            "proxy-url": cluster.proxy_url,
            "config": next(own, None),
        }
    info = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).decode()
    name = f"the credential plugin {plugin.command}"
    try:
        done = subprocess.run(
            [plugin.command, *(plugin.args or ())],
            env=os.environ | {each.name: each.value for each in plugin.env or ()} | {"KUBERNETES_EXEC_INFO": info},
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=_LOGIN_TIMEOUT_S,
            check=True,
        )
        return msgspec.json.decode(done.stdout, type=_PluginOutput).status
    except OSError as error:
        raise UserError(
            " ".join([f"cannot run {name}: {error.strerror}.", *(plugin.install_hint or "").split()])
        ) from error
    except subprocess.CalledProcessError as error:  # whose own text has the arguments, and they may be secret
        raise UserError(f"{name} failed with status {error.returncode}") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"{name} gave no answer in {_LOGIN_TIMEOUT_S:g} s") from None
    except msgspec.DecodeError as error:
        raise UserError(f"{name} printed no ExecCredential: {error}") from error
