"""How an exception in a topic appears in the report."""

import traceback
from collections.abc import Iterable

from cgwatch.model.doubt import Skipped


def failure(name: str, reasons: Iterable[str], error: Exception) -> Skipped:
    why = f"internal error: {type(error).__name__}: {error}"
    return Skipped(name, tuple(reasons), why, failed=True, traceback="".join(traceback.format_exception(error)))
