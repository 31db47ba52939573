"""What only the caller's own rights can tell of a container that is down: the kubelet's Events, and its last log."""

import re
from collections import defaultdict
from typing import NamedTuple

from cgwatch.kube.kubectl import Kubectl, KubectlError
from cgwatch.kube.wire import Object, at, wall_s
from cgwatch.model.text import printable

_MESSAGE_CHARACTERS = 300
_LOG_FLAGS = ("--tail=400", "--limit-bytes=262144")
_HEAP_ERROR = re.compile("OutOfMemory(Error|Exception)|heap out of memory|Out of memory")


class PodEvent(NamedTuple):
    last_wall_s: float
    reason: str
    message: str
    container: str | None
    is_warning: bool


def read_pod_events(kubectl: Kubectl, namespace: str | None) -> dict[str, list[PodEvent]]:
    """Return each pod's Events by its UID, the latest first. Empty if they may not be read."""
    try:
        items = kubectl.items("events", namespace, "--field-selector=involvedObject.kind=Pod")
    except KubectlError:
        return {}
    by_uid = defaultdict(list)
    for item in items:
        by_uid[item["involvedObject"].get("uid", "")].append(_event(item))
    return {uid: sorted(events, key=lambda each: -each.last_wall_s) for uid, events in by_uid.items()}


def _event(item: Object) -> PodEvent:
    last = at(item, "series", "lastObservedTime") or item.get("lastTimestamp") or item.get("eventTime")
    container = re.search(r"\{(.*)\}", item["involvedObject"].get("fieldPath") or "")
    return PodEvent(
        wall_s(last),
        item.get("reason") or "",
        printable((item.get("message") or "").strip()[:_MESSAGE_CHARACTERS]),
        container[1] if container else None,
        item.get("type") == "Warning",
    )


def logged_a_full_heap(kubectl: Kubectl, namespace: str, pod: str, container: str) -> bool | None:
    """Return whether a dead run's last lines name a full heap, or None if there are none to read. No line is kept."""
    logs = []
    for previous in (("--previous",), ()):  # of a container that is down, either may be its last run
        try:
            logs.append(kubectl.run("logs", f"--namespace={namespace}", f"-c={container}", *previous, *_LOG_FLAGS, pod))
        except KubectlError:
            logs.append("")
    if _HEAP_ERROR.search("".join(logs)):
        return True
    return False if logs[0].strip() and not logs[0].startswith("unable to retrieve container logs") else None
