"""The options that say where Prometheus is, and how to be let in."""

import argparse
import base64
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cgwatch.cli.options import duration
from cgwatch.model.errors import UserError
from cgwatch.prometheus.client import Access

_MOST_SECRET_BYTES = 65536
_FORMS = "http://prometheus.example:9090"


def add_prometheus(parser: argparse.ArgumentParser, service: bool) -> None:
    group = parser.add_argument_group("Prometheus")

    def add(name: str, metavar: str, help_text: str) -> None:
        variable = f"CGWATCH_{name.upper().replace('-', '_')}"
        group.add_argument(f"--{name}", metavar=metavar, default=os.environ.get(variable) or None, help=help_text)

    forward = ", or service/NAMESPACE/NAME:PORT to reach by port-forward" if service else ""
    add("prometheus", "URL", f"its address with any path prefix{forward} (default: use the agents' history)")
    add("prometheus-token-file", "FILE", "holds a bearer token; or set CGWATCH_PROMETHEUS_TOKEN")
    add("prometheus-basic-auth-file", "FILE", "holds USER:PASSWORD; or set CGWATCH_PROMETHEUS_BASIC_AUTH")
    add("prometheus-ca-file", "FILE", "the CA that signed its certificate")
    add("prometheus-tenant", "ID", "sent as X-Scope-OrgID, and as THANOS-TENANT")
    group.add_argument(
        "--prometheus-label",
        type=_label,
        action="append",
        default=[],
        metavar="LABEL=VALUE",
        help="only the series with this label, as in cluster=prod (repeatable)",
    )
    group.add_argument(
        "--prometheus-timeout",
        type=_timeout,
        default=30.0,
        metavar="TIME",
        help="how long to wait for each query (default: 30s)",
    )


def access_of(args: argparse.Namespace, forwarded_url: str | None = None) -> Access:
    """`forwarded_url` is where the Service that the user named answers."""
    typed = (forwarded_url or args.prometheus).strip()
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
    headers = _authorization(args, f"{unquote(url.username)}:{unquote(url.password or '')}" if url.username else None)
    if args.prometheus_tenant:
        tenant = _header_value(args.prometheus_tenant, "--prometheus-tenant")
        headers |= {"X-Scope-OrgID": tenant, "THANOS-TENANT": tenant}
    name = args.prometheus if forwarded_url else address
    return Access(address, name, headers, args.prometheus_ca_file, args.prometheus_timeout)


def _authorization(args: argparse.Namespace, login_in_url: str | None) -> dict[str, str]:
    token, login = _read(args.prometheus_token_file), _read(args.prometheus_basic_auth_file) or login_in_url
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


def _label(text: str) -> tuple[str, str]:
    match = re.fullmatch(r'\s*([A-Za-z_][A-Za-z0-9_]*)\s*=\s*"?([^"=~][^"]*?)"?\s*', text)
    if match is None or not text.isprintable():
        raise argparse.ArgumentTypeError(f"{text!r} is not a label and its value, such as cluster=prod")
    return match[1], match[2]


def _timeout(text: str) -> float:
    if not 0 < (timeout_s := duration(text)) <= 3600:
        raise argparse.ArgumentTypeError("give a time above 0, and of at most 1h")
    return timeout_s
