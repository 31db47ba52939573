"""Logs in through a kubeconfig's credential plugin.

lightkube's own runner refuses version v1 of the protocol, hides a plugin's prompts, and takes no certificate from it.
"""

import os
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Generator
from datetime import datetime

import httpx2 as httpx
import msgspec
from lightkube.config.models import UserExec
from msgspec import Struct

from cgwatch.model.errors import UserError

_LOGIN_TIMEOUT_S = 600.0


class ExecPlugin(UserExec, rename="camel"):
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class _Credential(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _PluginOutput(Struct):
    status: _Credential


class PluginLogin(httpx.Auth):
    """Signs requests with the plugin's credential, and runs it again when that has expired or is refused."""

    def __init__(self, plugin: ExecPlugin, cluster: dict[str, object], tls: ssl.SSLContext) -> None:
        self._plugin = plugin
        self._cluster = cluster
        self._tls = tls
        self._lock = threading.Lock()  # one login at a time
        self._credential: _Credential | None = None

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        used = self._sign(request, refused=None)
        if (yield request).status_code == 401:
            self._sign(request, refused=used)
            yield request

    def _sign(self, request: httpx.Request, refused: _Credential | None) -> _Credential:
        with self._lock:
            credential = self._credential
            expiry = credential.expiration_timestamp if credential else None
            if credential is None or credential is refused or (expiry and expiry.timestamp() <= time.time()):
                self._credential = credential = _run_plugin(self._plugin, self._cluster)
                if credential.client_certificate_data:
                    with tempfile.NamedTemporaryFile("w") as pair:  # OpenSSL takes them only from a file
                        print(credential.client_certificate_data, credential.client_key_data, sep="\n", file=pair)
                        pair.flush()
                        self._tls.load_cert_chain(pair.name, password="")
        if credential.token:
            request.headers["Authorization"] = f"Bearer {credential.token}"
        if credential.client_certificate_data:
            request.headers["Connection"] = "close"  # a connection that is kept would outlive its certificate
        return credential


def _run_plugin(plugin: ExecPlugin, cluster: dict[str, object]) -> _Credential:
    """Run the plugin and return what it prints. It shares our standard error, where it may ask the user to log in."""
    is_interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    spec = {"interactive": is_interactive, "cluster": cluster if plugin.provide_cluster_info else None}
    info = msgspec.json.encode({"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": spec}).decode()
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
            " ".join([f"cannot run {name}: {error.strerror}.", *(plugin.installHint or "").split()])
        ) from error
    except subprocess.CalledProcessError as error:  # whose own text has the arguments, and they may be secret
        raise UserError(f"{name} failed with status {error.returncode}") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"{name} gave no answer in {_LOGIN_TIMEOUT_S:g} s") from None
    except msgspec.DecodeError as error:
        raise UserError(f"{name} printed no ExecCredential: {error}") from error
