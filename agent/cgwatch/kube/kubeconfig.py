"""Finds the cluster and the user to connect as: in kubeconfig files, read as kubectl does, or in our pod."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from cgwatch.config.documents import parse_yaml, read_text
from cgwatch.kube.service_account import ACCOUNT_DIRECTORY, in_cluster
from cgwatch.model.errors import UserError

_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Cluster(Struct, rename="kebab"):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[dict[str, Any]] = []


class _Variable(Struct):
    name: str
    value: str


class Exec(Struct, rename="camel"):
    """A credential plugin."""

    api_version: str
    command: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: Exec | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class Access(NamedTuple):
    cluster: Cluster
    user: User
    namespace: str


def find_access(kubeconfig: str | None) -> Access:
    """Without a path: the pod's service account, else $KUBECONFIG, else ~/.kube/config. Raises UserError or OSError."""
    if not kubeconfig and in_cluster():
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        namespace = Path(ACCOUNT_DIRECTORY, "namespace").read_text().strip()
        return Access(
            Cluster(server, f"{ACCOUNT_DIRECTORY}/ca.crt"), User(token_file=f"{ACCOUNT_DIRECTORY}/token"), namespace
        )
    listed = (kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    paths = [os.path.expanduser(path) for path in listed if path]
    try:
        return _merged([path for path in paths if os.path.exists(path)] or paths)
    except msgspec.ValidationError as error:
        raise UserError(str(error).replace("`", "")) from error


class _Entry(Struct):
    name: str | int
    cluster: dict[str, Any] | None = None
    user: dict[str, Any] | None = None
    context: dict[str, Any] | None = None


class _File(Struct, rename="kebab"):
    current_context: str | int | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None
    contexts: list[_Entry] | None = None


def _merged(paths: list[str]) -> Access:
    """The first file to define a name, or the current context, wins."""
    current: object = None
    entries: dict[tuple[str, object], dict[str, Any]] = {}
    for path in paths:
        for document in parse_yaml(read_text(path), path)[:1]:
            file = msgspec.convert(document, _File)
            current = current or file.current_context
            for kind, listed in (("cluster", file.clusters), ("user", file.users), ("context", file.contexts)):
                for entry in listed or ():
                    entries.setdefault((kind, entry.name), _anchored(getattr(entry, kind) or {}, path))

    def named(kind: str, name: object) -> dict[str, Any]:
        if not name:
            raise UserError("it has no current-context" if kind == "context" else f"its context names no {kind}")
        if (kind, name) not in entries:
            raise UserError(f"it has no {kind} {name!r}")
        return entries[kind, name]

    context = named("context", current)
    return Access(
        msgspec.convert(named("cluster", context.get("cluster")), Cluster),
        msgspec.convert(named("user", context["user"]) if context.get("user") else {}, User),
        str(context.get("namespace") or "default"),
    )


def _anchored(entry: dict[str, Any], path: str) -> dict[str, Any]:
    """Without empty keys, and with relative paths taken from the directory of the file that holds them."""
    directory = os.path.dirname(os.path.abspath(path))
    result = {key: value for key, value in entry.items() if value not in (None, "")}
    result |= {key: os.path.join(directory, str(result[key])) for key in _PATH_KEYS if key in result}
    match result:
        case {"exec": {"command": str(command)} as plugin} if os.sep in command:
            result["exec"] = {**plugin, "command": os.path.join(directory, command)}
    return result
