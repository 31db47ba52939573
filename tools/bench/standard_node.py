"""The node that costs are measured on, and the measuring."""

import ctypes
import os
import signal
import statistics
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from cgwatch.kernel.discovery import Discovery
from cgwatch.kernel.layout import find_layout
from cgwatch.kernel.native import Reader
from tools.bench import cadvisor
from tools.support.agent import get
from tools.support.pods import container, pod
from tools.support.real_node import SPIN
from tools.support.waiting import wait_for

SCRAPE_EVERY_S = 15
MI = 1 << 20


LOADS = {
    "awake": "every container works twice a second, and a tenth are throttled",
    "idle": "a tenth of the containers are throttled, and the rest do nothing",
    "contended": "every container spins, all on one CPU",
    "throttled": "every container is throttled",
}
_CONTAINERS = ("app", "proxy")
_FREED_WITHIN_S = 3  # the kernel frees many objects only after a grace period
_THROTTLED_MILLICORES = 220  # all throttled containers together, as far as the kernel's least quota allows
_HOLD_SOCKETS = """
import os, resource, signal, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
server = socket.create_server(("127.0.0.1", 0))
for _ in range(int(sys.argv[1]) // 1000):
    held = [(socket.create_connection(server.getsockname()), server.accept()) for _ in range(500)]
    print(flush=True)
    if os.fork() == 0:
        break
    del held
signal.pause()
"""


def populate(node, pod_count, load, api_node=None, least_millicores=2):
    """Pods of two containers and a sandbox. Returns the throttled containers, as (pod, container)."""
    names = [f"app-{number}" for number in range(pod_count)]
    throttled = {
        "contended": [],
        "throttled": [(name, each) for name in names for each in _CONTAINERS],
    }.get(load, [(name, "app") for name in names[::5]])
    limit = max(least_millicores, _THROTTLED_MILLICORES // max(1, len(throttled)))
    held = min(2, limit), limit
    for name in names:
        app = container(cpu=held if (name, "app") in throttled else (100, 500), memory=(64 * MI, 256 * MI))
        proxy = container("proxy", held if (name, "proxy") in throttled else (10, 200), (None, 64 * MI))
        declared = pod(name, app, proxy)
        node.add(api_node.create(_as_deployed(declared)) if api_node else declared, publish=False)
    for each in throttled if limit < 10 else ():  # under the kernel's floor at the usual period
        period_us = 1_000_000 // limit  # so that the least quota, 1 ms, comes to the declared limit
        v1 = ("cpu.cfs_period_us", period_us)
        node.cgroups.write(node.path(*each), *(v1 if node.layout.v1 else ("cpu.max", f"1000 {period_us}")))
    node.publish()
    return throttled


def _as_deployed(declared):
    """About 22 KB on the wire, as a pod with a mesh's sidecar is."""
    for each in declared["spec"]["containers"]:
        each["env"] = [{"name": f"SETTING_{number}", "value": "x" * 40} for number in range(60)]
    declared["metadata"]["labels"] |= {f"app.kubernetes.io/label-{number}": "some-value" for number in range(6)}
    return declared


def start_sandbox(node, name):
    """Give a pod a network namespace that ends with it, and return the command that enters it."""
    script = "ip link set lo up; echo; exec sleep infinity"
    process = node.start(name, ["unshare", "--net", "sh", "-ec", script], "sandbox", stdout=subprocess.PIPE)
    with process.stdout:
        assert process.stdout.readline()
    return ["nsenter", f"--net=/proc/{process.pid}/ns/net"]


def start_load(node, load, throttled, work_program):
    work_us = 50_000 // len(node.pods)  # a fifth of a core in all
    last_cpu = max(os.sched_getaffinity(0))
    for name in node.pods:
        enter = start_sandbox(node, name)
        for each in _CONTAINERS:
            if (name, each) in throttled:
                node.start(name, [*enter, *SPIN], each)
            elif load == "contended":
                os.sched_setaffinity(node.start(name, [*enter, *SPIN], each).pid, {last_cpu})
            elif load == "awake":
                node.start(name, [*enter, work_program, str(work_us)], each)


def hold_sockets(node, name, count):
    """Have a pod of the awake node hold both ends of many connections to one port, in a few processes."""
    (pid,) = (node.layout.directory(node.path(name, "sandbox")) / "cgroup.procs").read_text().split()
    command = ["nsenter", f"--net=/proc/{pid}/ns/net", sys.executable, "-Sc", _HOLD_SOCKETS, str(count)]
    with node.start(name, command, stdout=subprocess.PIPE).stdout as told:
        assert all(told.readline() for _ in range(count // 1000))


def sweep_against_pread(node, pread_library, rounds=300):
    """The reads in two sweeps of an idle node, which cover its limits once; their CPU time, and a bare loop's."""
    layout = find_layout(node.settings())
    discovery = Discovery(layout, with_units=False)
    discovery.refresh(0)
    sandboxes = {f"/{node.path(name, 'sandbox')}" for name in node.pods}
    reader = Reader(layout, interval_s=1e-6)  # so that no full read falls due
    before = _open_cgroup_files()
    reader.follow({each.id: path for path, each in discovery.cgroups.items() if each.pod_uid and path not in sandboxes})
    reader.sweep()
    paths = sorted(_open_cgroup_files() - before)
    paths += [path for path in paths if path.endswith(("cpuacct.usage", "cpu.stat"))]
    descriptors = [os.open(path, os.O_RDONLY) for path in paths]
    array, read_all = (ctypes.c_int * len(descriptors))(*descriptors), ctypes.CDLL(str(pread_library)).read_all
    reads = reader.totals.reads
    times = [
        (_cpu_s(lambda: (reader.sweep(), reader.sweep())), _cpu_s(read_all, array, len(array))) for _ in range(rounds)
    ]
    assert reader.totals.reads - reads == rounds * len(descriptors), "the two did not read the same files"
    for descriptor in descriptors:
        os.close(descriptor)
    reader.close()
    discovery.close()
    return len(descriptors), *map(statistics.median, zip(*times, strict=True))


def _open_cgroup_files():
    paths = set()
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            paths.add(os.readlink(f"/proc/self/fd/{name}"))
    return {path for path in paths if "kubepods" in path and os.path.isfile(path)}


def _cpu_s(function, *args):
    start_s = time.thread_time()
    function(*args)
    return time.thread_time() - start_s


@dataclass
class Cost:
    pid: int
    url: str
    millicores: float = 0.0
    resident_mib: float = 0.0
    peak_mib: float = 0.0
    files_per_s: float = 0.0
    kernel_mib: float = 0.0
    descriptors: int = 0
    alarm_count: int = 0
    scrapes_s: list = field(default_factory=list)

    @property
    def scrape_ms(self):
        return statistics.median(self.scrapes_s) * 1000

    def cpu_s(self):
        return time.clock_gettime(~self.pid << 3 | 2)  # the process's CPU clock: all threads, to the nanosecond

    def scrape(self):
        start_s = time.perf_counter()
        request = urllib.request.Request(f"{self.url}/metrics", headers={"Accept-Encoding": "gzip"})
        assert get(request)[0] == 200
        self.scrapes_s.append(time.perf_counter() - start_s)

    def read_memory(self):
        status = dict(line.split(":") for line in Path(f"/proc/{self.pid}/status").read_text().splitlines())
        self.resident_mib, self.peak_mib = (int(status[key].split()[0]) / 1024 for key in ("VmRSS", "VmHWM"))


def measure(agents, others, span_s, warm_up_s):
    """A Cost for each agent. Fills in the others', over the same span."""
    ours = [Cost(agent.pid, agent.url) for agent in agents]
    costs = [*ours, *others]
    for cost in costs:
        cost.scrape()
        cost.scrapes_s.clear()
    time.sleep(warm_up_s)
    reads = [agent.value("cgwatch_reads_total") for agent in agents]
    cpu_s, start_s = [cost.cpu_s() for cost in costs], time.monotonic()
    for number in range(1, round(span_s / SCRAPE_EVERY_S) + 1):
        time.sleep(max(0, start_s + number * SCRAPE_EVERY_S - time.monotonic()))
        for cost in costs:
            cost.scrape()
    span_s = time.monotonic() - start_s
    for cost, before_s in zip(costs, cpu_s, strict=True):
        cost.millicores = (cost.cpu_s() - before_s) / span_s * 1000
        cost.read_memory()
    for cost, agent, before in zip(ours, agents, reads, strict=True):
        cost.files_per_s = (agent.value("cgwatch_reads_total") - before) / span_s
    return ours


@contextmanager
def paused(*costs):
    """Stops their processes meanwhile. Each file that a running one closes counts in `kernel_mib` until it is freed."""
    for cost in costs:
        os.kill(cost.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for cost in costs:
            os.kill(cost.pid, signal.SIGCONT)


def kernel_mib():
    """The machine's kernel objects in use, page tables and stacks. Their fall when a process ends is that process's.

    /proc/meminfo counts whole slabs, free places and all, and so can be out by half for a few thousand open files.
    """
    time.sleep(_FREED_WITHIN_S)
    kib = {line.split(":")[0]: int(line.split()[1]) for line in Path("/proc/meminfo").read_text().splitlines()}
    caches = (line.split() for line in Path("/proc/slabinfo").read_text().splitlines()[2:])
    object_bytes = sum(int(count) * int(size_bytes) for _, count, _, size_bytes, *_ in caches)
    return object_bytes / MI + (kib["PageTables"] + kib["KernelStack"]) / 1024


def start_cadvisor(binary, node, stack):
    process = cadvisor.start(binary, node.root.parent)
    stack.callback(process.wait)
    stack.callback(process.kill)
    cost = Cost(process.pid, f"http://127.0.0.1:{cadvisor.PORT}")

    def sees_all():
        assert process.poll() is None, (node.root.parent / cadvisor.LOG).read_text()
        with suppress(OSError):
            lines = get(f"{cost.url}/metrics")[1].decode().splitlines()
            ours = [line for line in lines if node.layout.main.name in line]
            return sum(line.startswith("container_cpu_user_seconds_total") for line in ours) >= 3 * len(node.pods)

    wait_for(sees_all, "cAdvisor to report every cgroup", 90, 2)
    return cost
