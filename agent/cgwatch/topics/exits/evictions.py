"""Why the kubelet evicted a pod, and whether the pod itself used what ran out."""

import re
from contextlib import suppress

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.model.quantity import to_bytes
from cgwatch.model.text import format_size, printable, shell
from cgwatch.rules.shortages import eviction_of
from cgwatch.topics.exits.case import Case, DownCause
from cgwatch.topics.exits.meter import Exits, written_bytes
from cgwatch.topics.shared.memory_advice import hog_of, limit_hog
from cgwatch.topics.shared.usage import latest_usage

_OWN_DISK_SHARE = 0.25  # of the kubelet's threshold, from which a pod's use matters
_LARGE_BYTES = 256 << 20
_NAMED_WRITERS = 3


def eviction(case: Case) -> DownCause:
    """Return the answer for an evicted pod, by the kubelet's message and what was seen of the node."""
    said = printable((case.pod.status_message or "no reason given").strip())
    plain = eviction_of(said)
    if re.search("low on resource: (ephemeral-storage|inodes)|DiskPressure", said):
        return _node_disk(case, plain.message, said)
    if re.search("low on resource: memory|MemoryPressure", said):
        return _node_memory(case, plain.message, said)
    return _answer(*plain)


def _answer(kind: str | None, message: str, summary: str, text: str, command: str | None = None) -> DownCause:
    return DownCause("evicted", message, Advice("evicted", summary, Fix(text, command)), {"kind": kind} if kind else {})


def _amounts(pattern: str, said: str | None) -> list[int]:
    with suppress(ValueError):
        return [to_bytes(each) for each in re.findall(pattern + r" ([0-9]+[A-Za-z]*)", said or "")]
    return []


def _node_disk(case: Case, message: str, said: str) -> DownCause:
    """The kubelet's figures leave out emptyDirs, so for a pod that has one, what it wrote counts too."""
    used_bytes, own_writes = sum(_amounts("was using", said)), Exits.of(case.view).written_bytes
    matters_bytes = min([_LARGE_BYTES, *(_OWN_DISK_SHARE * each for each in _amounts("Threshold quantity:", said))])
    if max(used_bytes, own_writes or 0) >= matters_bytes:
        message += f" It wrote {format_size(own_writes)}, emptyDirs included." if own_writes else ""
        text = "Have it write less, or give it an ephemeral-storage request and limit that cover its use."
        return _answer("own-disk-use", message, "write less, or request the disk", text)
    if "inodes" in said:
        message += " Who holds the inodes cannot be seen."
    elif case.pod.has_disk_volume and own_writes is None and "DiskPressure" not in said:
        message += " That leaves out its emptyDirs, whose use was not seen."
    else:
        message += " This pod did not fill the disk" + (f": it used {format_size(used_bytes)}." if used_bytes else ".")
    if writers := _writers(case):
        message += f" Most was written by {', '.join(f'{name} ({format_size(size)})' for size, name in writers)},"
        message += " though not all of that need still be there."
    text = (
        "Free the node's disk: look at images, logs, hostPath volumes and the other pods. "
        "An ephemeral-storage request above its use makes the kubelet evict this pod later."
    )
    stats = shell("kubectl", "get", "--raw", f"/api/v1/nodes/{case.pod.node_name}/proxy/stats/summary")
    return _answer("node-disk", message, "free the node's disk", text, stats)


def _writers(case: Case) -> list[tuple[int, str]]:
    """Return the other pods and the node's units that have written most since they started."""
    sizes = []
    for view in (each for each in case.node.pods.values() if each is not case.view):
        said = view.pod.status_message if view.pod else None
        used = _amounts("was using", said) if "ephemeral-storage" in (said or "") else []
        written = written_bytes(view.track) if view.track else Exits.of(view).written_bytes or 0
        sizes.append((max(written, sum(used)), printable(str(view.subject))))
    units = usage.units if (usage := latest_usage(case.node)) else {}
    slices = {path.rpartition("/")[0] for path in units}
    for path, sample in units.items():
        if path not in slices:
            sizes.append((max((each.written_bytes for each in sample.io or ()), default=0), path.rpartition("/")[2]))
    return [each for each in sorted(sizes, reverse=True)[:_NAMED_WRITERS] if each[0] >= _LARGE_BYTES]


def _node_memory(case: Case, message: str, said: str) -> DownCause:
    used_bytes, hog = sum(_amounts("was using", said)), hog_of(case.node)
    if hog and hog.subject.pod_uid != case.pod.uid and hog.held_bytes > used_bytes:
        message += f" {hog.subject} holds {format_size(hog.held_bytes)}, far more than it requests."
        return DownCause("evicted", message, limit_hog(hog, case.node), {"kind": "node-memory"})
    covering = f", {format_size(used_bytes)} or more" if used_bytes else ""
    text = f"Give it a memory request that covers its use{covering}: the kubelet first evicts those that use more."
    return _answer("node-memory", message, "a memory request that covers its use", text)
