"""How much of a pod is kept. Whoever may create a pod chooses its size, and the API server allows megabytes."""

import sys
from collections.abc import Mapping

MAX_CONTAINERS = 200
MAX_MEMORY_VOLUMES = 32
MAX_PORTS = 32
MAX_TEXT_CHARACTERS = 1024
LABEL_BYTES = 8 << 10
ANNOTATION_BYTES = 16 << 10
_ENTRY_BYTES = 64  # charged for each label or annotation beside its text, so that many tiny ones count too


def shortest_entries(entries: Mapping[str, str], budget_bytes: int) -> dict[str, str]:
    """Return the labels or annotations that fit the budget, shortest first, so that a huge one displaces no other."""
    kept = {}
    for key, value in sorted(entries.items(), key=lambda entry: len(entry[0]) + len(entry[1])):
        budget_bytes -= len(key) + len(value.encode(errors="replace")) + _ENTRY_BYTES
        if budget_bytes < 0:
            break
        kept[sys.intern(key)] = value
    return kept
