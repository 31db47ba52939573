"""The zoo. Those in one group run side by side, since together they leave each other a CPU."""

import os
import time
from dataclasses import dataclass, field, replace

from tools.support import pods

from . import commands

QUIET = "quiet"  # no finding on the CPU at all
MINOR = "minor"  # at most `info`
ANY = "any"  # it is only there as load


@dataclass(frozen=True)
class Case:
    """`answer` is a cause, `contended`, `gil-bound`, QUIET or MINOR. A command may be a function of a port."""

    name: str
    what: str
    answer: str
    command: object
    limit: int | None = None
    request: int | None = None
    env: dict = field(default_factory=dict)
    always_busy: bool = True
    load: dict | None = None  # for a Client
    shared_by: int = 0  # so many containers without limits of their own, under a pod-level limit
    pod_options: dict = field(default_factory=dict)
    just_started: bool = False
    has_clock: bool = True  # every one of its busy threads marks when it ran

    @property
    def containers(self):
        return [f"app-{index}" for index in range(self.shared_by)] or ["app"]

    def pod(self):
        options = {"namespace": "zoo", "started_wall_s": time.time() if self.just_started else None, **self.pod_options}
        if self.shared_by:
            containers = (pods.container(name, cpu=(50, None)) for name in self.containers)
            return pods.pod(self.name, *containers, pod_resources=pods.resources(cpu=(None, self.limit)), **options)
        return pods.pod(self.name, pods.container(cpu=(self.request, self.limit)), **options)


def _server(port):
    return commands.python("server", port)


_SPIN = commands.python("spin")
_THREADS = commands.python("threads", 4)
_JOB = {"ownerReferences": [{"kind": "Job", "name": "report", "controller": True}]}

# fmt: off
GROUPS = {
    "light": [
        Case("spiky-server", "HTTP, 60 ms of work each 800 ms", "spikes", _server, 200,
             always_busy=False, load={"cpu_ms": 60, "every_ms": 800}),
        Case("exporter", "8 ms of work each 2 s", MINOR, commands.python("pulses", 8, 2000), 50, always_busy=False),
        Case("steady-server", "HTTP, 2 ms of work each 50 ms", QUIET, _server, 1000,
             always_busy=False, load={"cpu_ms": 2, "every_ms": 50}),
        Case("blip", "spins once, for 2 s", MINOR, commands.python("once", 3.5, 2), 200, always_busy=False),
        Case("spinner", "one busy thread", "limit-too-low", _SPIN, 200),
    ],
    "excused": [
        Case("starting", "a spinner that has just started", MINOR, _SPIN, 100, just_started=True),
        Case("job", "a spinner in a Job", MINOR, _SPIN, 100, pod_options=_JOB),
        Case("parallel-spikes", "2 processes, 60 ms of work each 800 ms", "spikes",
             commands.python("pulses", 60, 800, 2), 200, always_busy=False),
        Case("pod-cap", "2 spinners under a pod-level limit", "pod-limit", _SPIN, 200, shared_by=2),
    ],
    "gil": [
        Case("threads-500m", "4 pure-Python threads", "limit-too-low", _THREADS, 500),
    ],
    "gil-1": [
        Case("threads-1", "4 pure-Python threads", QUIET, _THREADS, 1000),
    ],
    "gil-1500m": [
        Case("threads-1500m", "4 pure-Python threads", "gil-bound", _THREADS, 1500),
    ],
    "serial": [
        Case("gunicorn-1", "gunicorn, 1 worker, saturated", "limit-too-low", commands.gunicorn, 300,
             env={"WEB_CONCURRENCY": "1"}, load={"cpu_ms": 20, "connections": 4}),
        Case("numpy-1", "numpy, OMP_NUM_THREADS=1", "limit-too-low", commands.python("matrices"), 300,
             env={"OMP_NUM_THREADS": "1"}),
    ],
    "processes": [Case("processes-4", "multiprocessing, 4 workers", "too-many-workers",
                       commands.python("processes", 4), 1000)],
    "fitting": [Case("processes-2", "multiprocessing, 2 workers", "limit-too-low",
                     commands.python("processes", 2), 1200)],
    "gunicorn": [Case("gunicorn-4", "gunicorn, 4 workers, saturated", "too-many-workers", commands.gunicorn, 500,
                      env={"WEB_CONCURRENCY": "4"}, load={"cpu_ms": 20, "connections": 8})],
    "numpy": [Case("numpy-pool", "numpy, OpenBLAS sized to the node", "too-many-threads",
                   commands.python("matrices"), 500, has_clock=False)],
    "jvm": [Case("jvm", "a JVM told of 8 processors", "too-many-threads", commands.java(), 500,
                 env={"JAVA_TOOL_OPTIONS": "-XX:ActiveProcessorCount=8"})],
    "noisy": [
        Case("victim", "a spinner with a small request", "contended", _SPIN, request=100),
        Case("neighbour", "2 workers a CPU, with a large request", QUIET,
             commands.python("processes", 2 * os.cpu_count()), request=1000 * os.cpu_count()),
    ],
}
# fmt: on
# The pools, and the serial programs that must not be taken for one, beside a neighbour that wants every CPU.
_HOG = Case("hog", "a worker a CPU, beside it", ANY, commands.python("processes", os.cpu_count()), request=500)
GROUPS |= {
    f"{group}-busy": [
        *(replace(each, name=f"{each.name}-busy", what=f"{each.what}, on a busy node") for each in GROUPS[group]),
        _HOG,
    ]
    for group in ("processes", "gunicorn", "numpy", "jvm", "gil", "serial")
}
CASES = {case.name: case for group in GROUPS.values() for case in group}
