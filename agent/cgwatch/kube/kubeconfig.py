"""Reads kubeconfig files with lightkube, and adds what kubectl takes and lightkube does not."""

import base64
import os
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

import msgspec
from lightkube.config import client_adapter, models
from lightkube.config.kubeconfig import KubeConfig, to_mapping
from lightkube.core.exceptions import ConfigError

from cgwatch.config.documents import read_yaml
from cgwatch.kube.access import ApiAccess
from cgwatch.kube.exec_plugin import ExecPlugin, PluginLogin
from cgwatch.model.errors import UserError

_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Cluster(models.Cluster, rename="kebab"):
    server: str = ""  # lightkube's default is localhost
    tls_server_name: str | None = None
    proxy_url: str | None = None
    extensions: list[dict[str, Any]] = []  # noqa: RUF012


class _Context(models.Context):
    cluster: str = ""  # kubectl writes contexts that have none


class _User(models.User, rename="kebab"):
    exec: ExecPlugin | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, list[str]] = {}  # noqa: RUF012


def kubeconfig_access(paths: str | None) -> ApiAccess:
    """Return the current context of these files, else of $KUBECONFIG or ~/.kube/config. Raises UserError or OSError."""
    listed = (paths or os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    listed = [os.path.expanduser(path) for path in listed if path]
    try:
        config = _merged([path for path in listed if os.path.exists(path)] or listed).get()
    except KeyError as error:
        raise UserError(f"it has no cluster or user named {error}") from error
    except (ConfigError, msgspec.ValidationError) as error:
        raise UserError(str(error).replace("`", "")) from error
    assert config  # only a default that we do not give could make it None
    cluster, user = cast(_Cluster, config.cluster), cast(_User, config.user or _User())
    if not cluster.server:
        raise UserError("its cluster has no server")
    has_token = user.token or user.token_file
    if user.auth_provider and not has_token:
        raise UserError(f"auth-provider {user.auth_provider.get('name')} is not supported; use an exec plugin")
    if cluster.proxy_url and not cluster.proxy_url.startswith(("http://", "https://")):
        raise UserError(f"proxy-url must be http or https, not {cluster.proxy_url.partition(':')[0]}")
    if cluster.proxy_url and cluster.tls_server_name:
        raise UserError("proxy-url together with tls-server-name is not supported")
    for path in filter(None, (cluster.certificate_auth, user.client_cert, user.client_key, user.token_file)):
        os.stat(path)  # OpenSSL would not say which file is missing
    tls = client_adapter.verify_cluster(cluster, user, config.abs_file)
    plugin = None if has_token else user.exec
    auth = PluginLogin(plugin, _for_plugin(cluster), tls) if plugin else client_adapter.user_auth(user)
    headers = _impersonation(user)
    return ApiAccess(cluster.server, config.namespace, tls, auth, cluster.proxy_url, cluster.tls_server_name, headers)


def _merged(paths: list[str]) -> KubeConfig:
    """Join the files as kubectl does: the first to define a name, or the current context, wins."""
    files = [(path, document) for path in reversed(paths) for document in read_yaml(path)[:1]]
    for path in (path for path, file in files if not isinstance(file, dict)):
        raise UserError(f"{path} must hold `key: value` lines")

    def named(kind: str, shape: type) -> dict[str, Any]:
        try:
            entries = [(path, entry) for path, file in files for entry in file.get(f"{kind}s") or ()]
            return to_mapping(({**each, kind: _anchored(each.get(kind), path)} for path, each in entries), kind, shape)
        except (AttributeError, KeyError, TypeError) as error:
            raise UserError(f"`{kind}s` must be a list of entries with a name") from error

    return KubeConfig(
        clusters=named("cluster", _Cluster),
        users=named("user", _User),
        contexts=named("context", _Context),
        current_context=next(filter(None, (file.get("current-context") for _, file in reversed(files))), None),
    )


def _anchored(entry: dict[str, Any] | None, path: str) -> dict[str, Any]:
    """Return the entry without empty keys, and with relative paths taken from the directory of its own file."""
    directory = os.path.dirname(os.path.abspath(path))
    result = {key: value for key, value in (entry or {}).items() if value not in (None, "")}
    result |= {key: os.path.join(directory, str(result[key])) for key in _PATH_KEYS if key in result}
    match result:
        case {"exec": {"command": str(command)} as plugin} if os.sep in command:
            result["exec"] = {**plugin, "command": os.path.join(directory, command)}
    return result


def _impersonation(user: _User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]


def _for_plugin(cluster: _Cluster) -> dict[str, object]:
    """Return the cluster as a credential plugin is told of it."""
    told: dict[str, object] = msgspec.to_builtins(cluster)
    if path := told.pop("certificate-authority", None):
        told["certificate-authority-data"] = base64.b64encode(Path(str(path)).read_bytes()).decode()
    told.pop("extensions", None)
    extensions = {each.get("name"): each.get("extension") for each in cluster.extensions}
    return told | {"config": extensions.get("client.authentication.k8s.io/exec")}
