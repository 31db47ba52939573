"""Running commands on this machine, and waiting for things."""

import fcntl
import hashlib
import os
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tools.support import waiting

REPO = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("LAB_CACHE", Path.home() / ".cache/cgwatch-lab"))


class CommandError(RuntimeError):
    def __init__(self, result):
        command = shlex.join(map(str, result.args))
        super().__init__(f"exit {result.returncode}: {command}\n{result.stdout}{result.stderr}")
        self.result = result


def run(*command, stdin=None, check=True, timeout=600, **options):
    """Run to the end and return the CompletedProcess. `stdin` is text or an open file."""
    if stdin is None or isinstance(stdin, str):
        options["input"] = stdin or ""
    else:
        options["stdin"] = stdin
    result = subprocess.run(
        [str(part) for part in command],
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
        **options,
    )
    if check and result.returncode:
        raise CommandError(result)
    return result


def wait_for(probe, what="a condition", timeout_s=300, pause_s=1.0):
    """With the patience that a cluster needs. A failed command, connection or assertion means not yet."""
    not_yet = (CommandError, subprocess.TimeoutExpired, OSError, AssertionError)
    return waiting.wait_for(probe, what, timeout_s, pause_s, not_yet)


def digest(*parts):
    """A short name for the content of strings and files."""
    total = hashlib.sha256()
    for part in parts:
        total.update(part.read_bytes() if isinstance(part, Path) else str(part).encode())
    return total.hexdigest()[:12]


@contextmanager
def locked(name):
    """Test runs share the cache and the lab, so they take turns to change either."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def stale(name, key):
    """Yield whether the cached thing called `name` must be made, and note `key` once it has been."""
    stamp = CACHE / f"{name}.stamp"
    with locked(name):
        needed = not stamp.exists() or stamp.read_text() != key
        if needed:
            stamp.unlink(missing_ok=True)
        yield needed
        stamp.write_text(key)
