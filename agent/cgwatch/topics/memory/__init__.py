"""Was a container killed for memory, or is it short of it?"""

from cgwatch.topics.base import Topic
from cgwatch.topics.memory.checks import CHECKS
from cgwatch.topics.memory.diagnosis import diagnose, is_active
from cgwatch.topics.memory.meter import advance_memory, memory_totals
from cgwatch.topics.memory.series import SERIES
from cgwatch.topics.memory.settings import MemorySettings
from cgwatch.topics.memory.state import MemoryPressure, MemoryTrend, OomLog

TOPIC = Topic(
    name="memory",
    settings=MemorySettings,
    states=(OomLog, MemoryTrend, MemoryPressure),
    advance_pod=advance_memory,
    totals=memory_totals,
    checks=CHECKS,
    diagnose=diagnose,
    is_active=is_active,
    series=SERIES,
)
