"""What only the caller's own rights can tell of a container that is down: the kubelet's Events, and its last log."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from cgwatch.kube.kubectl import Kubectl, KubectlError
from cgwatch.kube.wire import Object, wall_s
from cgwatch.model.text import printable

_END_CHARACTERS = 160  # of a long message. A runtime's error has its reason last
_LOG_BYTES = 2 << 20
_LOG_FLAGS = ("--tail=400", f"--limit-bytes={_LOG_BYTES}", "--timestamps")
_LOG_TIMEOUT_S = 20.0


class PodEvent(NamedTuple):
    last_wall_s: float
    reason: str
    message: str
    container: str | None
    is_warning: bool
    times: int = 1


class LogLine(NamedTuple):
    wall_s: float
    text: str  # it may hold secrets, so it is only matched


def read_pod_events(kubectl: Kubectl, namespace: str | None) -> dict[str, list[PodEvent]]:
    """Return each pod's Events by its UID, the latest first. Empty if they may not be read."""
    by_uid = defaultdict(list)
    for item in items_if_allowed(kubectl, "events", namespace, "--field-selector=involvedObject.kind=Pod"):
        by_uid[item["involvedObject"].get("uid", "")].append(event_of(item))
    return {uid: sorted(events, key=lambda each: -each.last_wall_s) for uid, events in by_uid.items()}


def items_if_allowed(kubectl: Kubectl, kind: str, namespace: str | None, *flags: str) -> list[Object]:
    """Return the objects of a kind, or none if they cannot be listed."""
    with suppress(KubectlError):
        return kubectl.items(kind, namespace, *flags)
    return []


def event_of(item: Object) -> PodEvent:
    """Return what matters of an Event, in either of the API's two forms."""
    series, said = item.get("series") or {}, (item.get("message") or "").strip()
    last = series.get("lastObservedTime") or item.get("lastTimestamp") or item.get("eventTime")
    container = re.search(r"\{(.*)\}", item["involvedObject"].get("fieldPath") or "")
    return PodEvent(
        wall_s(last),
        item.get("reason") or "",
        printable(
            said if len(said) <= 2 * _END_CHARACTERS else f"{said[:_END_CHARACTERS]} ... {said[-_END_CHARACTERS:]}"
        ),
        container[1] if container else None,
        item.get("type") == "Warning",
        series.get("count") or item.get("count") or 1,
    )


def read_log_end(kubectl: Kubectl, namespace: str, pod: str, container: str, previous: bool) -> list[LogLine]:
    """Return the last lines of a container's present or previous run. Empty if the end cannot be read."""
    flags = (f"--namespace={namespace}", f"-c={container}", f"--previous={str(previous).lower()}", *_LOG_FLAGS)
    try:
        log = kubectl.run("logs", *flags, pod, timeout_s=_LOG_TIMEOUT_S)
    except KubectlError:
        return []
    lines = []
    for stamp, _, text in (line.partition(" ") for line in log.split("\n") if len(log) < _LOG_BYTES):
        if written_wall_s := wall_s(stamp):  # the kubelet's own word that the log is gone has no time
            lines.append(LogLine(written_wall_s, text.rstrip()))
    return lines
