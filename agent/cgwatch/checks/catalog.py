"""Every check that runs."""

from cgwatch.checks import cpu, memory, node, resize, runtime_resize
from cgwatch.checks.base import Check

CHECKS: tuple[Check, ...] = (*node.CHECKS, *resize.CHECKS, *runtime_resize.CHECKS, *cpu.CHECKS, *memory.CHECKS)
