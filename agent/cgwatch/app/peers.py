"""Names the peers in a result as Services or pods. An agent knows only the pods of its own node."""

from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from cgwatch.app.address import rewritten
from cgwatch.kube.kubectl import Kubectl, KubectlError
from cgwatch.kube.selection import list_pods

T = TypeVar("T")
_MOST_ADDRESSES = 8  # each takes a search of all pods


def with_peer_names(kubectl: Kubectl, result: T) -> T:
    """Return a copy of `result` in which each peer is named, as far as the user may list Services and pods."""

    @cache
    def services() -> dict[str, str]:
        with suppress(KubectlError):
            return {
                address: f"Service {each['metadata']['namespace']}/{each['metadata']['name']}"
                for each in kubectl.items("services", None)
                for address in each["spec"].get("clusterIPs") or ()
            }
        return {}

    @cache
    def name_of(address: str) -> str | None:
        with suppress(KubectlError, ValueError):
            if (name := services().get(address)) or name_of.cache_info().currsize >= _MOST_ADDRESSES:
                return name
            pods = list_pods(kubectl, None, None, f"--field-selector=status.podIP={ip_address(address)}")
            return next((f"pod {p.namespace}/{p.name}" for p in pods if p.addresses and not p.finished), None)
        return None

    def rewrite(part: Any, field: str) -> Any:
        if field in ("containers", "pods"):  # these are long, and hold no finding
            return part
        evidence = getattr(part, "evidence", None) if isinstance(part, Struct) else None
        if not evidence or "peer_address" not in evidence or evidence["peer_name"]:
            return None
        if (name := name_of(evidence["peer_address"])) is None:
            return None
        message = part.message.replace(evidence["peer"], f"{evidence['peer']} ({name})", 1)
        return replace(part, message=message, evidence=evidence | {"peer_name": name})

    return cast(T, rewritten(result, rewrite))
