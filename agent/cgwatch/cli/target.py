"""A target as kubectl users type it: POD, NAMESPACE/POD, deployment/NAME or node/NAME."""

from cgwatch.model.errors import UserError

SHORT_NAMES = {
    "Pod": "po",
    "Node": "no",
    "Deployment": "deploy",
    "StatefulSet": "sts",
    "DaemonSet": "ds",
    "Job": "job",
    "CronJob": "cj",
}
_KINDS = {word: kind for kind, short in SHORT_NAMES.items() for word in (short, kind.lower(), kind.lower() + "s")}


def parse_target(target: str | None, namespace: str | None) -> tuple[str | None, str, str | None]:
    """Kind, name and namespace. The namespace is the given one, unless the target names its own."""
    if target is None:
        return None, "", namespace
    prefix, _, name = target.rpartition("/")
    if not name or "/" in prefix or set(name) & set(",=! "):
        raise UserError(f"{target!r} is not a target such as web-7d9f-x2, deployment/web or node/node-a")
    kind = _KINDS.get(prefix.lower().partition(".")[0] or "pod")
    return (kind, name, namespace) if kind else ("Pod", name, prefix)  # NAMESPACE/POD, as findings name it
