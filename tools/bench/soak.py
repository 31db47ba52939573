"""An agent with its history on, under churn, kills and API faults. As root: python -m tools.bench.soak [MINUTES]"""

import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from cgwatch.model.text import format_time
from tools.lab.control_plane import standalone
from tools.support.agent import AgentProcess
from tools.support.api_node import ApiNode
from tools.support.churn import footprint
from tools.support.pods import container, container_id, pod
from tools.support.real_node import SPIN, RealNode

_POD_COUNT = 60
_STEP_S = 4
_MARK_S = 600  # an API fault comes just after each
_FAULT_S = 75
_LIGHT = [sys.executable, "-IS", "-c", "import time\nwhile True: time.sleep(2)"]


class Day:
    """Plays the kubelet for healthy pods, and for one that is throttled all the time."""

    def __init__(self, node, plane):
        self.node, self.plane, self.api = node, plane, ApiNode(plane.kubeconfig)
        self.random, self.done, self.runs = random.Random(1), Counter(), {}
        node.add(self.api.create(pod("spin", container(cpu=(10, 10)))), publish=False)
        node.start("spin", SPIN)
        for _ in range(_POD_COUNT):
            self.create()

    def create(self):
        self.done["pods made"] += 1
        name = f"app-{self.done['pods made']}"
        self.runs[name] = 0
        self.node.add(self.api.create(pod(name, container(cpu=(100, 500)))), publish=False)
        self.node.start(name, _LIGHT)

    def replace(self, name):
        self.node.remove(self.node.path(name, None))
        self.api.delete(name)
        del self.runs[name], self.node.pods[name]
        self.create()

    def kill(self, name):
        self.done["containers killed"] += 1
        stored = self.node.pods[name]
        (status,) = stored["status"]["containerStatuses"]
        self.node.remove(self.node.path(name))
        self.runs[name] += 1
        now = format_time(time.time())
        ended = {"exitCode": 137, "reason": "Error", "finishedAt": now, "containerID": status["containerID"]}
        status |= {
            "containerID": f"containerd://{container_id(stored['metadata']['uid'], 'app', self.runs[name])}",
            "restartCount": self.runs[name],
            "state": {"running": {"startedAt": now}},
            "lastState": {"terminated": ended},
        }
        self.node.add(stored, publish=False)
        self.node.start(name, _LIGHT)
        self.api.set_status(stored)

    def break_the_api(self):
        self.done["API faults"] += 1
        if self.done["API faults"] % 2:
            self.plane.apiserver.kill()
            time.sleep(_FAULT_S)
            self.plane.restart()
        else:
            self.plane.apiserver.freeze()
            time.sleep(_FAULT_S)
            self.plane.apiserver.thaw()

    def step(self):
        self.random.choice((self.replace, self.kill))(self.random.choice(sorted(self.runs)))
        time.sleep(_STEP_S)


def soak(minutes):
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        node, plane = stack.enter_context(RealNode(directory)), standalone(directory)
        stack.callback(plane.stop)
        day = Day(node, plane)
        args = ("--cgroup-root", node.root, "--kubeconfig", plane.kubeconfig, "--node-name", day.api.name)
        agent = stack.enter_context(AgentProcess(*args, "--history-dir", directory / "history"))
        start_s = time.monotonic()
        for mark in range(1, round(minutes * 60 / _MARK_S) + 1):
            day.break_the_api()
            while time.monotonic() < start_s + mark * _MARK_S:
                day.step()
            series, files, watches, resident_mib = footprint(agent)
            disk_mib = sum(each.stat().st_size for each in (directory / "history").iterdir()) / 2**20
            print(f"{mark * _MARK_S // 60:4} min: {series} series, {files} cgroup files open,", end=" ")
            print(f"{agent.descriptor_count()} descriptors, {watches} watches, {resident_mib:.1f} MiB,", end=" ")
            print(f"{disk_mib:.1f} MiB on disk; alarms: {sorted(agent.alarms())}", flush=True)
        print(dict(day.done), "read errors:", agent.value("cgwatch_read_errors_total"))
        print("errors logged:", Counter(each["event"] for each in agent.errors()))


if __name__ == "__main__":
    soak(float(sys.argv[1]) if sys.argv[1:] else 120)
