"""Runs one command of cgwatch in a process of its own, and says what it cost."""

import compileall
import resource
import subprocess
import sys
import time
from functools import cache
from typing import NamedTuple

import cgwatch

# The kernel's own figure for a child's peak would start from the peak of this process.
_MEASURED = """
import sys
from cgwatch.cli import main
status = getattr(main, sys.argv[1])(sys.argv[2:])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")), file=sys.stderr)
"""


class Timed(NamedTuple):
    out: str
    wall_s: float
    cpu_s: float
    peak_mib: float


def timed(*words, entry_point="main", **popen_options):
    """Fails if the command printed no answer, or a node gave none. `entry_point` may be "plugin_main"."""
    _compile()
    command = [sys.executable, "-c", _MEASURED, entry_point, *map(str, words)]
    start_s, start_cpu_s = time.monotonic(), _children_cpu_s()
    done = subprocess.run(command, capture_output=True, text=True, **popen_options)
    wall_s, cpu_s = time.monotonic() - start_s, _children_cpu_s() - start_cpu_s
    assert done.stdout, (words, done.stderr)
    assert "no answer from" not in done.stderr, (words, done.stderr)
    assert '"error": {' not in done.stdout[:100], (words, done.stdout)
    return Timed(done.stdout, wall_s, cpu_s, int(done.stderr.split()[-1]) / 1024)


@cache
def _compile():
    """As an installation does. Under PYTHONDONTWRITEBYTECODE each command would take 0.3 s to compile its source."""
    compileall.compile_dir(cgwatch.__path__[0], quiet=1)


def _children_cpu_s():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
