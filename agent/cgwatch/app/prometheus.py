"""Works out where Prometheus is, and how to be let in."""

import base64
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cgwatch.model.errors import UserError
from cgwatch.prometheus.client import Access

_MOST_SECRET_BYTES = 65536
_FORMS = "http://prometheus.example:9090"


@dataclass(frozen=True)
class PrometheusOptions:
    """What the user gave, before it is checked."""

    url: str  # or service/NAMESPACE/NAME:PORT
    token_file: str | None = None
    basic_auth_file: str | None = None
    ca_file: str | None = None
    tenant: str | None = None
    labels: Sequence[tuple[str, str]] = ()
    timeout_s: float = 30.0


def access_of(options: PrometheusOptions, forwarded_url: str | None = None) -> Access:
    """`forwarded_url` is where the Service that the user named answers."""
    typed = (forwarded_url or options.url).strip()
    if typed.startswith(("service/", "svc/")):
        raise UserError("only `kubectl cgwatch rightsize` can reach a Service; give this command a URL")
    try:
        url = urlsplit(typed if "://" in typed else f"http://{typed}")
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not re.search(r"\s", typed)
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UserError(f"--prometheus needs a URL such as {_FORMS}")  # what was typed may hold a password
    path = re.sub(r"(/api/v1(/query)?|/graph)?/*$", "", url.path, count=1)
    address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}"
    headers = _authorization(
        options, f"{unquote(url.username)}:{unquote(url.password or '')}" if url.username else None
    )
    if options.tenant:
        tenant = _header_value(options.tenant, "--prometheus-tenant")
        headers |= {"X-Scope-OrgID": tenant, "THANOS-TENANT": tenant}
    name = options.url if forwarded_url else address
    return Access(address, name, headers, options.ca_file, options.timeout_s)


def _authorization(options: PrometheusOptions, login_in_url: str | None) -> dict[str, str]:
    token, login = _read(options.token_file), _read(options.basic_auth_file) or login_in_url
    if not (token or login):
        token, login = (os.environ.get(f"CGWATCH_PROMETHEUS_{name}", "").strip() for name in ("TOKEN", "BASIC_AUTH"))
    if token and login:
        raise UserError("give Prometheus a token or a user and password, not both")
    if token:
        return {"Authorization": f"Bearer {_header_value(token.removeprefix('Bearer '), 'the token')}"}
    if login and (":" not in login or not login.isprintable()):
        raise UserError("basic authentication needs one line, USER:PASSWORD")
    return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}


def _read(path: str | None) -> str | None:
    if path is None:
        return None
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            secret = file.read(_MOST_SECRET_BYTES + 1)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text") from None
    if not secret.strip() or len(secret) > _MOST_SECRET_BYTES:
        raise UserError(f"{path} is {'larger than 64 KiB' if secret.strip() else 'empty'}")
    return secret.strip()


def _header_value(text: str, what: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise UserError(f"{what} must be one word of ASCII characters")
    return text


def parse_label(text: str) -> tuple[str, str]:
    match = re.fullmatch(r'\s*([A-Za-z_][A-Za-z0-9_]*)\s*=\s*"?([^"=~][^"]*?)"?\s*', text)
    if match is None or not text.isprintable():
        raise ValueError(f"{text!r} is not a label and its value, such as cluster=prod")
    return match[1], match[2]
