"""Was a container killed for memory, or is it short of it?"""

from functools import partial

from cgwatch.topics.base import PodCheck, Topic
from cgwatch.topics.memory.counters import COUNTERS, USE
from cgwatch.topics.memory.diagnosis import diagnose, is_active
from cgwatch.topics.memory.examiner import MemoryExaminer
from cgwatch.topics.memory.history import MemoryHistory
from cgwatch.topics.memory.holders import HOLDERS
from cgwatch.topics.memory.kills import check_kills
from cgwatch.topics.memory.meter import advance_memory, follows_memory, kill_totals, memory_totals
from cgwatch.topics.memory.near_limit import near_limit
from cgwatch.topics.memory.series import SERIES
from cgwatch.topics.memory.settings import MemorySettings
from cgwatch.topics.memory.stall import MEMORY
from cgwatch.topics.memory.state import MemoryTrend, OomLog
from cgwatch.topics.shared.waits.judge import EVERY_S, check_waits
from cgwatch.topics.shared.waits.trail import Trail

CHECKS = (
    PodCheck("oom", ("OOMKilled",), check_kills, wakes_on="non_cpu", every_s=1),
    PodCheck("memory", ("MemoryNearLimit",), near_limit, wakes_on="non_cpu", every_s=4),
    PodCheck("memory-stall", (MEMORY.reason,), partial(check_waits, MEMORY), "non_cpu", EVERY_S, settled_every_s=10.0),
)

TOPIC = Topic(
    name="memory",
    settings=MemorySettings,
    states=(OomLog, MemoryTrend, MemoryHistory, Trail),
    advance_pod=advance_memory,
    advances_on="non_cpu",
    follows=follows_memory,
    totals=memory_totals,
    stopped_totals=kill_totals,
    collectors=(HOLDERS,),
    checks=CHECKS,
    diagnose=diagnose,
    is_active=is_active,
    examiner=MemoryExaminer,
    series=SERIES,
    counters=COUNTERS,
    plots=(USE,),
    stopping_reasons=("OOMKilled",),
    causes={
        "MemoryStalled": {
            "cache-thrash": "its files do not fit in its memory limit, so it keeps reading them",
            "memory-high": "the kernel slows it down because it is over memory.high",
            "swapping": "it needs more than its memory limit, so it swaps",
            "node-short": "the node is short of memory",
        },
        "MemoryNearLimit": {
            "growth": "its memory keeps growing, and will soon reach the limit",
            "pressure": "its memory is nearly full, and it waits for more",
        },
        "OOMKilled": {
            "leak": "its memory grew steadily until it hit the limit, as a leak does",
            "growth": "its memory grew steadily until it hit the limit, and may still have been warming up",
            "spike": "a sudden spike of memory hit the limit",
            "no-headroom": "it runs too close to its memory limit",
            "start-up": "its memory limit is below what it needs to start",
            "memory-volume": "files in a memory-backed volume filled its memory limit",
            "shared-memory": "shared memory filled its memory limit",
            "kernel-memory": "sockets, pipes or other kernel objects filled its memory limit",
            "heap-cap": "its heap may grow beyond its memory limit",
            "one-process": "one of its processes took the memory",
            "node": "the node ran out of memory",
            None: "it ran out of memory; too little was seen to say what filled it",
        },
    },
)
