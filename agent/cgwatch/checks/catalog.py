"""Every check that runs."""

from cgwatch.checks import coverage, cpu, memory, node, resize, runtime_resize
from cgwatch.checks.base import Check

NODE_CHECKS: tuple[Check, ...] = node.CHECKS
WORKLOAD_CHECKS: tuple[Check, ...] = (
    *resize.CHECKS,
    *runtime_resize.CHECKS,
    *cpu.CHECKS,
    *memory.CHECKS,
    *coverage.CHECKS,
)
CHECKS = (*NODE_CHECKS, *WORKLOAD_CHECKS)
