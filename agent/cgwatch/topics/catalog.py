"""Every check that runs."""

from cgwatch.topics import coverage, cpu, node, resize
from cgwatch.topics.base import Check
from cgwatch.topics.cpu.settings import CpuSettings
from cgwatch.topics.memory import checks as memory
from cgwatch.topics.memory.settings import MemorySettings
from cgwatch.topics.node.settings import NodeSettings
from cgwatch.topics.resize import runtime as runtime_resize
from cgwatch.topics.resize.settings import ResizeSettings

NODE_CHECKS: tuple[Check, ...] = node.CHECKS
WORKLOAD_CHECKS: tuple[Check, ...] = (
    *resize.CHECKS,
    *runtime_resize.CHECKS,
    *cpu.CHECKS,
    *memory.CHECKS,
    *coverage.CHECKS,
)
CHECKS = (*NODE_CHECKS, *WORKLOAD_CHECKS)
SECTIONS = (CpuSettings, MemorySettings, ResizeSettings, NodeSettings)
