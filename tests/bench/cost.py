"""What the agent costs, beside cAdvisor and a bare pread loop. As root: python -m tests.bench.cost [PART...]

peers    the standard node, with a real pod watch
memory   the same, with a full history
scale    ten times the cgroups
start    cgwatch --help
lab      `peers` on cgroup v2, in the lab's guest, on a smaller node and with a pods file
"""

import gzip
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.bench import cadvisor
from tests.bench.standard_node import make_busy, measure, populate, start_cadvisor, sweep_against_pread
from tests.support.agent import AgentProcess, get, patched
from tests.support.real_node import CGWATCH, RealNode

POD_COUNT = 110
LAB_POD_COUNT = 10
PREAD = cadvisor.CACHE / "pread.so"


def standard_node(stack, pod_count, with_api, **options):
    """The node, its busy pods' names, and the agent's arguments."""
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    node = stack.enter_context(RealNode(directory))
    if not with_api:
        return node, populate(node, pod_count, **options), node.args
    from tests.cluster.lab.control_plane import standalone
    from tests.support.api_node import ApiNode

    plane = standalone(directory)
    stack.callback(plane.stop)
    api_node = ApiNode(plane.kubeconfig)
    args = ["--cgroup-root", node.root, "--kubeconfig", plane.kubeconfig, "--node-name", api_node.name]
    return node, populate(node, pod_count, api_node), args


def peers(pod_count=POD_COUNT, with_api=True, span_s=120):
    with ExitStack() as stack:
        node, busy, args = standard_node(stack, pod_count, with_api)
        file_count, sweep_s, pread_s = sweep_against_pread(node, PREAD)
        make_busy(node, busy)
        theirs = start_cadvisor(cadvisor.fetch(), node, stack)
        with AgentProcess(*args) as agent:
            ours = measure(agent, [theirs], span_s, warm_up_s=span_s * 0.6)
            assert agent.value("cgwatch_containers") == 2 * pod_count
        theirs.files_per_s = cadvisor.files_opened_per_s(node.root.iterdir() if node.layout.v1 else [node.root])
    print(f"cgroup v{node.layout.version}, Linux {os.uname().release}, {4 * pod_count} cgroups, {len(busy)} busy")
    print(f"{'':16}{'cgwatch':>10}{'cAdvisor':>10}{'ratio':>8}")
    for name in ("millicores", "resident_mib", "scrape_ms", "files_per_s"):
        mine, peer = getattr(ours, name), getattr(theirs, name)
        print(f"{name:16}{mine:10.1f}{peer:10.1f}{f'1/{peer / mine:.1f}':>8}")
    print(f"two sweeps, {file_count} reads: {sweep_s * 1e3:.2f} ms,", end=" ")
    print(f"bare pread {pread_s * 1e3:.2f} ms: {sweep_s / pread_s:.2f}x")


def scale():
    costs = []
    for pod_count in (POD_COUNT, 10 * POD_COUNT):
        with ExitStack() as stack:
            node, busy, args = standard_node(stack, pod_count, with_api=False, busy_millicores=2)
            make_busy(node, busy)
            cost = measure(stack.enter_context(AgentProcess(*args)), [], span_s=60, warm_up_s=75)
        print(f"{4 * pod_count} cgroups: {cost.millicores:.1f} millicores, {cost.resident_mib:.1f} MiB")
        costs.append(cost)
    small, large = costs
    each_kib = (large.resident_mib - small.resident_mib) * 1024 / (36 * POD_COUNT)
    print(f"ten times the cgroups: {large.millicores / small.millicores:.1f}x the CPU,", end=" ")
    print(f"{each_kib:.1f} KiB for each further one")


def memory():
    """The history's clock runs a hundred times as fast, so that in a minute it holds an hour's frames."""
    hurry = "from cgwatch.daemon import history as h\nh.STEP_S, h.SPAN_S, h._CHAPTER_S = 0.1, 36, 6"
    with ExitStack() as stack:
        node, busy, args = standard_node(stack, POD_COUNT, with_api=True)
        make_busy(node, busy)
        agents = {
            name: stack.enter_context(AgentProcess(*args, *more, "--interval", "100ms", command=patched(hurry)))
            for name, more in (("default", ()), ("with the link check", ("--node-required-links", "lo")))
        }
        for (name, agent), warm_up_s in zip(agents.items(), (50, 0), strict=True):
            cost = measure(agent, [], span_s=15, warm_up_s=warm_up_s)
            history = gzip.decompress(get(f"{agent.api_url}/api/v1/history")[1]).splitlines()
            print(f"{name}: {cost.resident_mib:.1f} MiB, peak {cost.peak_mib:.1f},", end=" ")
            print(f"{len(history) - 1} frames of history, {agent.descriptor_count()} descriptors")


def start():
    def median_ms(command):
        times_s = []
        for _ in range(21):
            start_s = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            times_s.append(time.perf_counter() - start_s)
        return statistics.median(times_s) * 1000

    help_ms, bare_ms = median_ms([*CGWATCH, "--help"]), median_ms([sys.executable, "-c", ""])
    print(f"cgwatch --help {help_ms:.0f} ms, bare Python {bare_ms:.0f} ms")


def lab():
    from tests.bench.in_guest import run_in_guest

    run_in_guest(f"from tests.bench.cost import peers; peers({LAB_POD_COUNT}, False, 45)", cadvisor.CACHE)


def main(names):
    parts = {part.__name__: part for part in (peers, memory, scale, start, lab)}
    if not parts.keys() >= set(names):
        return __doc__
    cadvisor.fetch()
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("pread.c"), "-o", PREAD], check=True)
    for name in names or parts:
        # Each part gets a network of its own with nothing but loopback.
        script = f'ip link set lo up && exec "$0" -c "from tests.bench.cost import {name}; {name}()"'
        subprocess.run(["unshare", "--net", "sh", "-c", script, sys.executable], check=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
