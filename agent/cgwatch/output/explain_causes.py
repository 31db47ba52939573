"""Each cause in one short line, for the top of an explanation. The figures follow in its message."""

from cgwatch.model.explanation import Explanation

_BY_REASON: dict[str, dict[str | None, str]] = {
    "CPUThrottled": {
        "limit-too-low": "it wants more CPU than its limit allows",
        "spikes": "short spikes of work use up its CPU quota, although its average fits",
        "too-many-threads": "its threads use up the CPU quota together, early in each period",
        "too-many-workers": "its workers use up the CPU quota together, early in each period",
        "pod-limit": "the pod's CPU limit holds it, not its own",
        "redundant-quota": "a CPU quota throttles it although it has CPUs of its own",
    },
    "CPUContended": {None: "other work on the node takes the CPUs that it waits for"},
    "GILBound": {None: "its interpreter runs one thread at a time, so it cannot use its limit"},
    "MemoryStalled": {
        "cache-thrash": "its files do not fit in its memory limit, so it keeps reading them",
        "memory-high": "the kernel slows it down because it is over memory.high",
        "swapping": "it needs more than its memory limit, so it swaps",
        "node-short": "the node is short of memory",
    },
    "IOStalled": {
        "io-limit": "a cap on its disk use (io.max) holds it",
        "dirty-pages": "its memory limit leaves too little room for unwritten data",
        "busy-disk": "its disk is busy or slow",
    },
    "PidsExhausted": {
        "container-limit": "its own limit on processes and threads",
        "pod-limit": "the pod's limit on processes and threads",
        "node-limit": "the node's limit on processes and threads",
    },
    "MemoryNearLimit": {
        "growth": "its memory keeps growing, and will soon reach the limit",
        "pressure": "its memory is nearly full, and it waits for more",
    },
    "OOMKilled": {
        "leak": "its memory grew steadily until it hit the limit, as a leak does",
        "spike": "a sudden spike of memory hit the limit",
        "no-headroom": "it runs too close to its memory limit",
        "start-up": "its memory limit is below what it needs to start",
        "memory-volume": "files in a memory-backed volume filled its memory limit",
        "shared-memory": "shared memory filled its memory limit",
        "kernel-memory": "sockets, pipes or other kernel objects filled its memory limit",
        "node": "the node ran out of memory",
        None: "it ran out of memory; too little was seen to say what filled it",
    },
    "ContainerDown": {
        "crash-loop": "the program keeps exiting by itself; there was no OOM kill",
        "crashed": "the program exited by itself; there was no OOM kill",
        "failed": "the program exited with an error; there was no OOM kill",
        "killed": "something sent it SIGKILL",
        "liveness-probe": "most likely, its liveness probe timed out while it was stalled",
        "evicted": "the kubelet evicted the pod",
    },
}


def cause_line(explanation: Explanation) -> str | None:
    """None where only its message says it."""
    key = explanation.evidence.get("kind") if explanation.reason == "OOMKilled" else explanation.cause
    return _BY_REASON.get(explanation.reason or "", {}).get(key if isinstance(key, str) else None)
