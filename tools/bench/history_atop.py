"""Bytes and CPU beside atop, on the same cgroups in one run. tools.bench.history runs it in the lab's guest."""

import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from cgwatch.history.chunks import frames_of, unpack
from cgwatch.history.schema import FILE_NAME
from tools.bench.standard_node import Cost, populate, start_load
from tools.support.agent import AgentProcess
from tools.support.real_node import RealNode
from tools.support.waiting import wait_for

ATOP = Path.home() / ".cache/cgwatch-bench-atop"
POD_COUNT, SPAN_S = 10, 65  # on so small a node the agent reads every cgroup each second


def start_atop(node, path, stack):
    """In namespaces of its own, where it sees these cgroups and no process but itself."""
    script = f"mount --bind {node.layout.main} /sys/fs/cgroup && exec {ATOP}/atop -w {path} 1"
    command = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script]
    process = subprocess.Popen(command, env=os.environ | {"ATOPACCT": "", "LD_LIBRARY_PATH": str(ATOP)})
    stack.callback(process.wait)
    stack.callback(process.kill)
    wait_for(lambda: path.exists() and path.stat().st_size, "atop's first sample")
    return Cost(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), "")


def stored(directory, start_wall_s, end_wall_s):
    """The bytes and the samples of the frames in that time, and the seconds that they cover."""
    size_bytes = sample_count = span_s = 0
    with closing(sqlite3.connect(directory / FILE_NAME)) as db:
        for (body,) in db.execute("SELECT body FROM chunks WHERE number > 0"):
            frames = list(frames_of(unpack(body)))
            if frames[0].wall_s >= start_wall_s and frames[-1].wall_s <= end_wall_s:
                size_bytes, span_s = size_bytes + len(body), span_s + frames[-1].wall_s - frames[0].wall_s + 1
                sample_count += sum(len(frame.samples) for frame in frames)
    return size_bytes, sample_count, span_s


def beside_atop():
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        node = stack.enter_context(RealNode(directory))
        throttled = populate(node, POD_COUNT, "awake")
        raw, store = directory / "atop.raw", directory / "history"
        with ExitStack() as running:
            costs = {"atop": start_atop(node, raw, running)}
            agent = running.enter_context(AgentProcess(*node.args, "--history-dir", store))
            costs["cgwatch"] = Cost(agent.pid, agent.url)
            start_load(node, "awake", throttled, ATOP / "work")  # last, or it would starve their start
            time.sleep(15)
            before = {name: cost.cpu_s() for name, cost in costs.items()}
            start_wall_s, raw_bytes = time.time(), raw.stat().st_size
            time.sleep(SPAN_S)
            end_wall_s, raw_bytes = time.time(), raw.stat().st_size - raw_bytes
            span_s = end_wall_s - start_wall_s
            millicores = {name: (cost.cpu_s() - before[name]) / span_s * 1000 for name, cost in costs.items()}
        environment = os.environ | {"LD_LIBRARY_PATH": str(ATOP)}
        printed = subprocess.check_output([ATOP / "atop", "-r", raw, "-a", "-P", "CGR"], env=environment, text=True)
        lines = printed.splitlines()
        cgroup_count = sum(line.startswith("CGR") and " C " in line for line in lines) / lines.count("SEP")
        print(f"{4 * POD_COUNT} cgroups of pods, every container awake; atop saw {cgroup_count:.0f} cgroups")
        rows = {"atop": (raw_bytes, cgroup_count * span_s, span_s)}
        rows["cgwatch"] = stored(store, start_wall_s, end_wall_s)
    for name, (size_bytes, sample_count, covered_s) in rows.items():
        print(f"{name:22} {millicores[name]:6.1f} millicores {size_bytes / covered_s:7.0f} bytes/s", end=" ")
        print(f"{sample_count / covered_s:5.1f} samples/s {size_bytes / max(1, sample_count):6.1f} bytes a sample")
