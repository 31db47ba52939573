"""Was a container killed for memory, or is it short of it?"""

from functools import partial

from cgwatch.topics.base import PodCheck, Topic
from cgwatch.topics.memory.diagnosis import diagnose, is_active
from cgwatch.topics.memory.examiner import MemoryExaminer
from cgwatch.topics.memory.history import MemoryHistory
from cgwatch.topics.memory.kills import check_kills
from cgwatch.topics.memory.meter import advance_memory, follows_memory, memory_totals
from cgwatch.topics.memory.near_limit import near_limit
from cgwatch.topics.memory.series import SERIES
from cgwatch.topics.memory.settings import MemorySettings
from cgwatch.topics.memory.stall import MEMORY
from cgwatch.topics.memory.state import MemoryTrend, OomLog
from cgwatch.topics.shared.waits.judge import EVERY_S, check_waits
from cgwatch.topics.shared.waits.trail import Trail

CHECKS = (
    PodCheck("oom", ("OOMKilled",), check_kills, wakes_on="kills", every_s=1),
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
    checks=CHECKS,
    diagnose=diagnose,
    is_active=is_active,
    examiner=MemoryExaminer,
    series=SERIES,
)
