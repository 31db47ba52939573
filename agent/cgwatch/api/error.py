"""What `-o json` prints in place of an answer."""

from typing import Literal

from msgspec import Struct

from cgwatch.api.common import Versioned

ErrorKind = Literal["usage", "failed", "internal", "interrupted"]


class ErrorEntry(Struct, frozen=True):
    kind: ErrorKind
    message: str


class ErrorDocument(Versioned):
    """The command gave no answer. This is never an all-clear."""

    error: ErrorEntry
