"""What a command tells while it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Observer:
    """Hears what a command does while it runs. This one ignores it all, for a program that prints nothing."""

    def note(self, line: str) -> None:
        """Take a remark on the way, which the result does not need."""

    @contextmanager
    def progress(self, title: str) -> Iterator[Callable[[float, float], None]]:
        """Yield a function that takes how much of a long step is done, and its total."""
        yield lambda done, total: None
