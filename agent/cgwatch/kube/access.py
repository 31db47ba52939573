"""Where the API server is, and how we prove who we are."""

import os
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import httpx2 as httpx

from cgwatch import __version__
from cgwatch.footprint import without
from cgwatch.kube.service_account import ACCOUNT_DIRECTORY


class ApiAccess(NamedTuple):
    server: str
    namespace: str
    tls: ssl.SSLContext
    auth: httpx.Auth | None
    proxy_url: str | None = None
    tls_server_name: str | None = None
    headers: Sequence[tuple[str, str]] = ()


def service_account_access() -> ApiAccess:
    """Return the access that Kubernetes gives our pod. Raises OSError."""

    def sign(request: httpx.Request) -> httpx.Request:
        # The kubelet replaces the token before it expires, so it is read for each request.
        request.headers["Authorization"] = f"Bearer {Path(ACCOUNT_DIRECTORY, 'token').read_text().strip()}"
        return request

    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    return ApiAccess(
        f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        Path(ACCOUNT_DIRECTORY, "namespace").read_text().strip(),
        ssl.create_default_context(cafile=f"{ACCOUNT_DIRECTORY}/ca.crt"),
        httpx.FunctionAuth(sign),
    )


def http_client(access: ApiAccess) -> httpx.Client:
    """Return a client for this server and user."""

    def name_server(request: httpx.Request) -> None:
        request.extensions["sni_hostname"] = access.tls_server_name

    # Unlike kubectl, Python 3.13 refuses a CA without key identifiers or key usage, as older EKS and MicroK8s have.
    access.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    headers = [("User-Agent", f"cgwatch/{__version__}"), ("Accept", "application/json"), *access.headers]
    with without("anyio", "trio", "sniffio", "h2"):  # for async and HTTP/2, which its transport would load now
        return httpx.Client(
            base_url=access.server,
            verify=access.tls,
            proxy=access.proxy_url,
            auth=access.auth,
            headers=[(name, value.encode()) for name, value in headers],  # type: ignore[arg-type]
            event_hooks={"request": [name_server]},
        )
