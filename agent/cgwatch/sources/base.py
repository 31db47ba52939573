"""What a source is."""

from collections.abc import Sequence
from typing import Protocol

from cgwatch.model.frame import Frame, Want


class Source(Protocol):
    endless: bool  # it follows a node as time passes, so whoever reads it decides when to stop

    def next_frame(self, wants: Sequence[Want]) -> Frame | None:
        """Wait for the next frame; None at the end. Wants are served if they can be, and answered in later frames."""

    def close(self) -> None: ...
