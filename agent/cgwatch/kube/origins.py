"""Who set a container's limits, where that takes its workload: a webhook, or a recent change of the template."""

from collections.abc import Iterator
from contextlib import suppress

from cgwatch.kube.kubectl import Kubectl, KubectlError
from cgwatch.kube.wire import Object, at, containers_of, controller_of, wall_s
from cgwatch.model.pod import is_default_limit
from cgwatch.model.quantity import parse_quantity
from cgwatch.model.text import printable

_RECENT_S = 86400.0
_REVISION = "deployment.kubernetes.io/revision"
_NAMES = {"cpu": "CPU", "memory": "memory"}


def limit_origins(kubectl: Kubectl, namespace: str, name: str, container: str, now_wall_s: float) -> list[str]:
    """Return a sentence for each limit that is not its template's, or that changed there within a day.

    What the caller may not read is left out.
    """
    found: list[str] = []
    with suppress(KubectlError):
        if (pod := kubectl.get_if_allowed("pod", namespace, name)) and (owner := _owner(kubectl, pod)):
            if _is_made_from(pod, owner):
                found.extend(_differences(kubectl, pod, owner, container))
            if owner["kind"] == "ReplicaSet" and (deployment := _owner(kubectl, owner)):
                found.extend(_changes(kubectl, owner, deployment, container, now_wall_s))
    return [printable(each) for each in found]


def _owner(kubectl: Kubectl, item: Object) -> Object | None:
    owner = controller_of(item)
    if owner is None or owner["kind"] not in ("ReplicaSet", "Deployment", "StatefulSet", "DaemonSet", "Job"):
        return None
    return kubectl.get_if_allowed(owner["kind"], item["metadata"]["namespace"], owner["name"])


def _is_made_from(pod: Object, owner: Object) -> bool:
    """Return whether the pod was made from its owner's present template, which may have changed since."""
    labels = pod["metadata"].get("labels") or {}
    if owner["kind"] == "StatefulSet":
        return bool(labels.get("controller-revision-hash") == owner.get("status", {}).get("updateRevision"))
    if owner["kind"] == "DaemonSet":
        generation = _annotation(owner, "deprecated.daemonset.template.generation")
        return bool(labels.get("pod-template-generation") == generation)
    return True


def _annotation(item: Object, key: str) -> str:
    return at(item, "metadata", "annotations", key) or ""


def _limit(item: Object, container: str, resource: str) -> str | None:
    own = (each for each in containers_of(item) if each["name"] == container)
    return next((at(each, "resources", "limits", resource) for each in own), None)


def _differing(before: Object, after: Object, container: str) -> Iterator[tuple[str, str, str]]:
    """Yield each resource whose limit differs, with both values as people wrote them."""
    for resource in _NAMES:
        old, new = (_limit(each, container, resource) for each in (before, after))
        if (old and parse_quantity(old)) != (new and parse_quantity(new)):
            yield resource, old or "none", new or "none"


def _differences(kubectl: Kubectl, pod: Object, owner: Object, container: str) -> Iterator[str]:
    annotations, created = pod["metadata"].get("annotations") or {}, pod["metadata"]["creationTimestamp"]
    for resource, in_template, in_pod in _differing(owner, pod, container):
        if resize := _manager(pod, container, resource, "resize"):
            who = f"{resize['manager']} resized the pod at {resize.get('time')}"
        elif in_template == "none" and is_default_limit(annotations, container, resource):
            who = "it is the default of the namespace's LimitRange"
        elif resource in annotations.get("vpaUpdates", ""):
            who = f"a VPA set it when the pod was created, at {created}"
        else:
            who = f"an admission webhook or policy set it at {created}{_webhooks(kubectl)}"
            who += ". It will do that to a new pod too, so change it there"
        yield f"Its {_NAMES[resource]} limit is {in_pod}, but its template has {in_template}: {who}."


def _webhooks(kubectl: Kubectl) -> str:
    try:
        configurations = kubectl.json("get", "mutatingwebhookconfigurations")["items"]
    except KubectlError:
        return ""
    names = [
        each["metadata"]["name"]
        for each in configurations
        if any(
            {"pods", "*", "*/*"} & set(rule.get("resources") or ()) and {"CREATE", "*"} & set(rule["operations"])
            for webhook in each.get("webhooks") or ()
            for rule in webhook.get("rules") or ()
        )
    ]
    return f" (webhooks that may change pods: {', '.join(names)})" if names else ""


def _manager(item: Object, container: str, resource: str, subresource: str = "") -> Object | None:
    """Return the latest entry of `managedFields` that owns this limit."""

    def owns(fields: Object) -> bool:
        spec = fields.get("f:spec", {})
        spec = spec.get("f:template", {}).get("f:spec", spec)
        containers = spec.get("f:containers", {}) | spec.get("f:initContainers", {})
        return at(containers, f'k:{{"name":"{container}"}}', "f:resources", "f:limits", f"f:{resource}") is not None

    entries = (
        each for each in item["metadata"].get("managedFields") or () if each.get("subresource", "") == subresource
    )
    owners = (each for each in entries if owns(each.get("fieldsV1") or {}))
    return max(owners, key=lambda each: each.get("time") or "", default=None)


def _changes(kubectl: Kubectl, own: Object, deployment: Object, container: str, now_wall_s: float) -> Iterator[str]:
    def revision(item: Object) -> int:
        return int(number) if (number := _annotation(item, _REVISION)).isdecimal() else 0

    created, meta = own["metadata"]["creationTimestamp"], deployment["metadata"]
    if now_wall_s - wall_s(created) > _RECENT_S:
        return
    siblings = (
        each
        for each in kubectl.items("replicasets", meta["namespace"])
        if any(owner["uid"] == meta["uid"] for owner in each["metadata"].get("ownerReferences") or ())
    )
    before = max((each for each in siblings if revision(each) < revision(own)), key=revision, default=None)
    for resource, old, new in _differing(before, own, container) if before else ():
        is_current = _limit(deployment, container, resource) == new
        manager = _manager(deployment, container, resource) if is_current else None
        who = f", by {manager['manager']}" if manager else ""
        where = f"in Deployment {meta['name']} at {created}{who}"
        yield f"Its {_NAMES[resource]} limit was changed from {old} to {new} {where}."
