"""The ways of naming pods that people bring from kubectl: `deployment web`, and `svc/web`."""

from msgspec.structs import replace

from cgwatch.kube.kubectl import Kubectl
from cgwatch.model.errors import UserError
from cgwatch.plugin.selection import Query

_SERVICE = ("svc", "service", "services")


def joined_target(kind: str, name: str) -> str:
    if "/" in kind or "/" in name:
        raise UserError(f"give one target, not {kind} and {name}; -l selects several")
    return f"{kind}/{name}"


def without_service(kubectl: Kubectl, query: Query) -> Query:
    """A Service stands for the pods that its selector matches."""
    kind, has_kind, name = (query.target or "").partition("/")
    if not has_kind or kind.lower() not in _SERVICE:
        return query
    if query.all_namespaces:
        raise UserError(f"{query.target} is in one namespace: give it with -n, not -A")
    namespace = query.namespace or kubectl.current_namespace()
    labels = kubectl.json("get", f"service/{name}", f"--namespace={namespace}")["spec"].get("selector")
    if not labels:
        raise UserError(f"service {name} has no selector, so no pods are its own")
    terms = [f"{key}={value}" for key, value in labels.items()]
    return replace(query, target=None, namespace=namespace, selector=",".join(filter(None, (*terms, query.selector))))
