"""What CPU burst does for a spiky HTTP server, and to its neighbour.

Each load runs twice at once, on a CPU each: in a pod without the annotation, and in one that the real writer serves.
A steady server shares each CPU. Latency counts from when a request was due, so a queue cannot hide.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from cgwatch.output.terminal import TextTable, open_console
from tools.support import timed_http
from tools.support.burst_writer import ASK, Writer, bursts
from tools.support.pods import container, pod
from tools.support.real_node import CGWATCH, RealNode
from tools.support.waiting import wait_for

LIMIT_MILLICORES = 200  # a quota of 20 ms


class Load(NamedTuple):
    name: str
    cpu_ms: float
    gap_ms: float
    least_fall: float | None = None
    poisson: bool = False

    def schedule(self, duration_s):
        """When each request is due. Even gaps get a little jitter, or they would lock on to the CFS period."""
        chance, due_s = random.Random(1), [1.0]
        while due_s[-1] < duration_s:
            factor = chance.expovariate(1) if self.poisson else chance.uniform(0.9, 1.1)
            due_s.append(due_s[-1] + self.gap_ms / 1000 * factor)
        return [round(each, 4) for each in due_s[:-1]]


LOADS = [
    Load("1.75x quota, every 500 ms", 35, 500, least_fall=0.8),
    Load("3x quota, every 800 ms", 60, 800, least_fall=0.5),
    Load("1.75x quota, Poisson, mean 800 ms", 35, 800, least_fall=0.5, poisson=True),
    Load("saturated: 35 ms, every 150 ms", 35, 150),
]
NEIGHBOUR = Load("steady", 2, 25)


class Result(NamedTuple):
    stall_share: float
    use_millicores: float
    p99_ms: float
    neighbour_p99_ms: float
    verdict: str


class Server:
    def __init__(self, node, name, cpu, load, limit_millicores, annotations):
        self.node, self.name, self.load = node, name, load
        node.add(pod(name, container(cpu=(200, limit_millicores)), annotations=annotations))
        command = [sys.executable, timed_http.__file__, "serve", str(load.cpu_ms)]
        process = node.start(name, ["taskset", "-c", str(cpu), *command], stdout=subprocess.PIPE, text=True)
        self.port = process.stdout.readline().strip()

    def start_client(self, duration_s):
        command = [sys.executable, timed_http.__file__, "ask", self.port, json.dumps(self.load.schedule(duration_s))]
        return self.node.start("clients", command, stdout=subprocess.PIPE)

    def counters_s(self):
        """The time, CPU used, and time throttled by any level; read here, not through the product."""
        layout, path = self.node.layout, self.node.path(self.name)
        key, throttled = (layout.directory(path) / "cpu.stat.local").read_text().split()
        stat = dict(line.split() for line in (layout.unified / path / "cpu.stat").read_text().splitlines())
        return time.monotonic(), int(stat["usage_usec"]) / 1e6, int(throttled) / (1e6 if "usec" in key else 1e9)


def p99_ms(client):
    latencies_s = sorted(json.loads(client.communicate()[0]))
    return 1000 * latencies_s[math.ceil(0.99 * len(latencies_s)) - 1]


def measure(node, load, duration_s):
    cpus = sorted(os.sched_getaffinity(0))
    arms = [("plain", cpus[0], {}), ("burst", cpus[-1], ASK)]
    servers = [Server(node, name, cpu, load, LIMIT_MILLICORES, annotations) for name, cpu, annotations in arms]
    neighbours = [Server(node, f"beside-{name}", cpu, NEIGHBOUR, None, {}) for name, cpu, _ in arms]
    wait_for(lambda: bursts(node, "burst") == [LIMIT_MILLICORES * 100] * 2, "the writer")
    before = [server.counters_s() for server in servers]
    clients = [server.start_client(duration_s) for server in servers + neighbours]
    time.sleep(2)
    explain = [*CGWATCH, "explain", "-o", "json", *node.args]
    explains = [subprocess.Popen([*explain, server.name], stdout=subprocess.PIPE) for server in servers]
    verdicts = [json.loads(each.communicate()[0])["containers"][0]["burst"] for each in explains]
    time.sleep(max(0, before[0][0] + duration_s - time.monotonic()))
    after = [server.counters_s() for server in servers]
    p99s = [p99_ms(client) for client in clients]
    for server in servers + neighbours:
        node.delete(server.name)
    results = []
    for index, verdict in enumerate(verdicts):
        span_s, used_s, throttled_s = (end - start for start, end in zip(before[index], after[index], strict=True))
        said = verdict["message"] if verdict else "-"
        results.append(Result(throttled_s / span_s, 1000 * used_s / span_s, p99s[index], p99s[index + 2], said))
    return results


def misses(load, plain, burst, duration_s):
    # What is banked at the start may be spent on top of the limit, once.
    if burst.use_millicores > LIMIT_MILLICORES * (1 + 0.2 / duration_s):
        yield f"{load.name}: use is above the limit"
    if load.least_fall is None and "cannot help" not in plain.verdict:
        yield f"{load.name}: explain does not say that burst cannot help"
    if load.least_fall and burst.stall_share > plain.stall_share * (1 - load.least_fall):
        yield f"{load.name}: the stall fell by less than {load.least_fall:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=float, default=90, help="seconds for each spiky load (default: 90)")
    duration_s = parser.parse_args().duration
    rows, notes, missed = [], [], []
    with tempfile.TemporaryDirectory() as root, RealNode(root) as node:
        node.add(pod("clients", container(cpu=(1000, None))))
        with Writer(node, Path(root), "--allow-namespace=default"):
            for load in LOADS:
                span_s = duration_s if load.least_fall else min(duration_s, 20)
                plain, burst = measure(node, load, span_s)
                rows.append(_row(load, len(load.schedule(span_s)), plain, burst))
                notes += [f"{load.name}\n  without: {plain.verdict}\n  with:    {burst.verdict}"]
                missed += misses(load, plain, burst, span_s)
    print(f"Linux {os.uname().release}, limit {LIMIT_MILLICORES}m. Each cell is without > with burst.")
    open_console().print(TextTable(("LOAD", "REQUESTS", "STALL", "FALL", "P99 MS", "USE M", "NEIGHBOUR P99 MS"), rows))
    print("", "What explain says:", *notes, *(f"MISSED {each}" for each in missed), sep="\n")
    return bool(missed)


def _row(load, requests, plain, burst):
    def both(field, form):
        return " > ".join(format(getattr(each, field), form) for each in (plain, burst))

    fall = f"{1 - burst.stall_share / plain.stall_share:.0%}"
    latencies = both("p99_ms", ".0f"), both("use_millicores", ".0f"), both("neighbour_p99_ms", ".1f")
    return [load.name, str(requests), both("stall_share", ".1%"), fall, *latencies]


if __name__ == "__main__":
    sys.exit(main())
