"""Runs benchmark code on the lab's node, which has cgroup v2."""

import shlex
import subprocess
import tempfile
from pathlib import Path

from tools.lab import tree
from tools.lab.host import REPO
from tools.lab.lab import Lab

_THERE = "/tmp/bench"


def run_in_guest(code, cache):
    """`cache` is a directory below this user's home, which the code finds below root's."""
    with Lab().running() as lab:
        source = Path(tree.install(lab.node)).parent
        with tempfile.NamedTemporaryFile() as archive:
            members = ["-C", REPO, "tools/bench", "tools/support", "-C", Path.home(), cache.relative_to(Path.home())]
            subprocess.run(["tar", "-cf", archive.name, "--exclude=__pycache__", *members], check=True)
            lab.node.sh(f"mkdir -p {_THERE} && tar -xmf - -C {_THERE}", stdin=archive)
        environment = f"HOME={_THERE} PYTHONPATH={source}:{tree.HOME / tree.stage_dependencies().name}"
        inner = f"ip link set lo up && exec python3 -c {shlex.quote(code)}"
        print(
            lab.node.sh(f"cd {_THERE} && {environment} unshare --net sh -c {shlex.quote(inner)}", timeout=1800), end=""
        )
