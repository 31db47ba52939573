"""The values that a person types, as in `--plan cpu=400m,requests.memory=1Gi`, and the resize that they mean."""

from cgwatch.model.errors import UserError
from cgwatch.model.field import Field
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.quantity import to_bytes, to_millicores
from cgwatch.rules.expected import amount
from cgwatch.rules.resize import NAMED_FIELDS, Resize, exact_resize, request_and_limit

_LARGEST = 2**63 - 1


def parse_plan(text: str) -> dict[str, int]:
    """`cpu=400m,requests.memory=1Gi` as millicores and bytes. Raises ValueError."""
    wishes = {}
    for item in text.split(","):
        key, _, value = (part.strip() for part in item.partition("="))
        if key not in ("cpu", "memory", *NAMED_FIELDS):
            raise ValueError(f"{key!r} is not cpu, memory, {', '.join(NAMED_FIELDS)}")
        if key in wishes:
            raise ValueError(f"{key} is given twice")
        wishes[key] = to_millicores(value) if key.endswith("cpu") else to_bytes(value)
        if not 0 < wishes[key] <= _LARGEST:
            raise ValueError(f"{key}={value} is {'too large' if wishes[key] > 0 else 'not above zero'}")
    return wishes


def propose(pod: Pod, container_name: str | None, wishes: dict[str, int]) -> Resize:
    """The resize that `parse_plan`'s result asks of this container. Raises UserError if it is not clear which."""
    container = container_meant(pod, container_name)
    present = (container.spec if container else pod.spec) or Resources()
    values: dict[Field, int] = {}
    for resource in ("cpu", "memory"):
        if resource in wishes:
            values |= _shorthand(present, *request_and_limit(resource), wishes[resource])
    values |= {field: wishes[name] for name, field in NAMED_FIELDS.items() if name in wishes}
    return exact_resize(pod, container, values)


def _shorthand(present: Resources, request: Field, limit: Field, value: int) -> dict[Field, int]:
    """The limit, with the request if that equals it or would exceed it. Just the request where that is all there is."""
    old_request, old_limit = amount(present, request), amount(present, limit)
    if old_limit is None and old_request is not None:
        return {request: value}
    if old_request is not None and old_request != old_limit and old_request <= value:
        return {limit: value}
    return {request: value, limit: value}


def container_meant(pod: Pod, name: str | None) -> Container | None:
    """Without a name, the pod level (None) if it has resources, else the only app container. Raises UserError."""
    if name is not None:
        return next(each for each in pod.containers if each.name == name)
    if pod.spec is not None:
        return None
    apps = [each for each in pod.containers if each.role == "app"]
    if len(apps) != 1:
        raise UserError(f"choose a container with -c: {', '.join(each.name for each in apps)}")
    return apps[0]
