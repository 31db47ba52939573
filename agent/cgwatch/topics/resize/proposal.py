"""What `--plan` asks for, and the pod that would result."""

from dataclasses import dataclass

from msgspec.structs import replace

from cgwatch.model.errors import UserError
from cgwatch.model.expected import ATTRIBUTES, Field, amount
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.quantity import to_bytes, to_millicores

_KEYS: dict[str, Field] = {
    "limits.cpu": "cpu-limit",
    "requests.cpu": "cpu-request",
    "limits.memory": "memory-limit",
    "requests.memory": "memory-request",
}
_LARGEST = 2**63 - 1


@dataclass(frozen=True, slots=True)
class Proposal:
    before: Pod
    after: Pod
    container: Container | None  # as it is now; None for pod-level resources
    values: dict[Field, int]  # only those that change

    @property
    def present(self) -> Resources | None:
        return self.container.spec if self.container else self.before.spec


def parse_plan(text: str) -> dict[str, int]:
    """`cpu=400m,requests.memory=1Gi` as millicores and bytes. Raises ValueError."""
    wishes = {}
    for item in text.split(","):
        key, _, value = (part.strip() for part in item.partition("="))
        if key not in ("cpu", "memory", *_KEYS):
            raise ValueError(f"{key!r} is not cpu, memory, {', '.join(_KEYS)}")
        if key in wishes:
            raise ValueError(f"{key} is given twice")
        wishes[key] = to_millicores(value) if key.endswith("cpu") else to_bytes(value)
        if not 0 < wishes[key] <= _LARGEST:
            raise ValueError(f"{key}={value} is {'too large' if wishes[key] > 0 else 'not above zero'}")
    return wishes


def propose(pod: Pod, container_name: str | None, wishes: dict[str, int]) -> Proposal:
    container = _target(pod, container_name)
    present = (container.spec if container else pod.spec) or Resources()
    values: dict[Field, int] = {}
    for resource in ("cpu", "memory"):
        if resource in wishes:
            values |= _shorthand(present, _KEYS[f"requests.{resource}"], _KEYS[f"limits.{resource}"], wishes[resource])
    values |= {field: wishes[key] for key, field in _KEYS.items() if key in wishes}
    for resource in ("cpu", "memory"):
        request, limit = _KEYS[f"requests.{resource}"], _KEYS[f"limits.{resource}"]
        if limit in values and amount(present, request) is None:
            values.setdefault(request, values[limit])  # as the API server would
    values = {field: value for field, value in values.items() if value != amount(present, field)}
    resources = replace(present, **{ATTRIBUTES[field]: value for field, value in values.items()})
    if container is None:
        return Proposal(pod, replace(pod, spec=resources), None, values)
    containers = tuple(replace(each, spec=resources) if each is container else each for each in pod.containers)
    return Proposal(pod, replace(pod, containers=containers), container, values)


def _shorthand(present: Resources, request: Field, limit: Field, value: int) -> dict[Field, int]:
    """The limit, with the request if that equals it or would exceed it. Just the request where that is all there is."""
    old_request, old_limit = amount(present, request), amount(present, limit)
    if old_limit is None and old_request is not None:
        return {request: value}
    if old_request is not None and old_request != old_limit and old_request <= value:
        return {limit: value}
    return {request: value, limit: value}


def _target(pod: Pod, name: str | None) -> Container | None:
    if name is not None:
        return next(each for each in pod.containers if each.name == name)
    if pod.spec is not None:
        return None
    apps = [each for each in pod.containers if each.role == "app"]
    if len(apps) != 1:
        raise UserError(f"choose a container with -c: {', '.join(each.name for each in apps)}")
    return apps[0]
