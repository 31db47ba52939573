"""Writes a command's output so that a failure leaves the file that was there."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replaced(path: str) -> Iterator[IO[bytes]]:
    """Yield a new file, which replaces `path` if the block ends without an error.

    Where there is nothing to lose, such as a new file or a pipe, it is `path` itself.
    """
    target = Path(os.path.realpath(path))
    if not (target.is_file() and target.stat().st_size):
        with open(path, "wb") as direct:
            yield direct
        return
    with open(target, "ab"):  # one that may not be written is not replaced either
        descriptor, draft = tempfile.mkstemp(prefix=f".{target.name[:100]}.", dir=target.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
        with open(draft, "ab") as written:  # the caller may have closed it, to hold many drafts at once
            os.fsync(written.fileno())
        shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)
