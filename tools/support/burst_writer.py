"""`cgwatch burst` running on a RealNode."""

import json
import subprocess

from tools.support.real_node import CGWATCH
from tools.support.waiting import wait_for

ASK = {"cgwatch/cpu-burst": "100%"}


def burst_file(node, path):
    return node.layout.directory(path) / ("cpu.max.burst" if node.layout.version == 2 else "cpu.cfs_burst_us")


def bursts(node, name, containers=("app",)):
    """The pod's value, then its containers'."""
    return [int(burst_file(node, node.path(name, each)).read_text()) for each in (None, *containers)]


class Writer:
    """Its journal and its /proc are under `root`, so it sees this machine's load only if told to."""

    def __init__(self, node, root, *flags, command=CGWATCH):
        (root / "proc").mkdir(exist_ok=True)
        self.journal = root / "run/cgwatch/burst.json"
        self._log = root / f"writer-{len(list(root.glob('writer-*')))}.log"
        command = [*command, "burst", "--root", str(root), *node.args, *flags]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def events(self, event):
        is_running = self.process.poll() is None
        text = self._log.read_text()
        assert is_running or self.process.returncode <= 0, text
        lines = [json.loads(line) for line in text.split("\n")[:-1]]
        return [line for line in lines if line["event"] == event]

    def wait_for(self, event, count=1):
        wait_for(lambda: len(self.events(event)) >= count, f"{event!r} in the log")
        return self.events(event)
