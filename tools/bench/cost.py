"""What the agent costs, beside cAdvisor, the last release and bare reads. As root: python -m tools.bench.cost [PART...]

awake, idle            110 pods under that load (see standard_node.LOADS), with a real pod watch, beside cAdvisor
contended, throttled   the same, beside the awake node
memory   the awake node, with an hour of history
scale    250 and 1,100 awake pods, each beside 110
sockets  the awake node, with and without the topics on sockets, descriptors and blocked threads
crowd    the same, where one pod holds 50,000 sockets
start    cgwatch --help
small    `awake` on a node of the lab's size, which tells what in `lab` is due to size alone
lab      `awake` on cgroup v2, in the lab's guest, on a smaller node and with a pods file
"""

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import cgwatch
from tools.bench import cadvisor
from tools.bench.standard_node import (
    LOADS,
    hold_sockets,
    kernel_mib,
    measure,
    paused,
    populate,
    start_cadvisor,
    start_load,
    sweep_against_pread,
)
from tools.support.agent import AgentProcess, patched
from tools.support.real_node import CGWATCH, RealNode

POD_COUNT = 110
LAB_POD_COUNT = 20
WARM_UP_S = 170  # a pod is read each second until its warning is two minutes old
SPAN_S = 60
INSPECTED_EVERY_S = 240  # about how often each of 220 throttled containers is; a shorter span gets all or none
PREAD, WORK = cadvisor.CACHE / "pread.so", cadvisor.CACHE / "work"
RELEASED = cadvisor.CACHE.with_name("cgwatch-bench-release")


def build_programs():
    here = Path(__file__).parent
    WORK.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", here / "pread.c", "-o", PREAD], check=True)
    subprocess.run(["cc", "-O2", "-static", here / "work.c", "-o", WORK], check=True)


def standard_node(stack, pod_count, load, with_api=True):
    """The node, the function that starts its load, and the agent's arguments."""
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    node = stack.enter_context(RealNode(directory))
    api_node, args = None, node.args
    if with_api:
        from tools.lab.control_plane import standalone
        from tools.support.api_node import ApiNode

        plane = standalone(directory)
        stack.callback(plane.stop)
        api_node = ApiNode(plane.kubeconfig)
        args = ["--cgroup-root", node.root, "--kubeconfig", plane.kubeconfig, "--node-name", api_node.name]
    return node, partial(start_load, node, load, populate(node, pod_count, load, api_node), WORK), args


def with_history(stack, args, **options):
    return AgentProcess(*args, "--history-dir", stack.enter_context(tempfile.TemporaryDirectory()), **options)


def released(args):
    return AgentProcess(*args, start=partial(subprocess.Popen, env=os.environ | {"PYTHONPATH": str(RELEASED)}))


def fetch_release():
    from tools.support.release import install_release

    with tempfile.TemporaryDirectory() as directory:
        installed = install_release(Path(directory))
        shutil.copytree(installed, RELEASED, dirs_exist_ok=True)


def measured(agents, others, pod_counts, span_s=SPAN_S, warm_up_s=WARM_UP_S):
    """Runs the agents side by side, and returns the Cost of each by its name. `pod_counts` has each one's."""
    with ExitStack() as all_running:
        running = [all_running.enter_context(ExitStack()) for _ in agents]
        processes = [stack.enter_context(agent) for stack, agent in zip(running, agents.values(), strict=True)]
        costs = measure(processes, others, span_s, warm_up_s)
        for agent, cost, pod_count in zip(processes, costs, pod_counts, strict=True):
            assert agent.value("cgwatch_containers") == 2 * pod_count
            cost.alarm_count, cost.descriptors = len(agent.alarms()), agent.descriptor_count()
        for number, (stack, cost) in enumerate(zip(running, costs, strict=True)):
            with paused(*others, *costs[number + 1 :]):
                with paused(cost):
                    before_mib = kernel_mib()
                stack.close()
                cost.kernel_mib = before_mib - kernel_mib()
    return dict(zip(agents, costs, strict=True))


def print_costs(costs):
    print(f"{'':14}", *(f"{name:>14}" for name in costs))
    memory = ("resident_mib", "peak_mib", "kernel_mib", "descriptors")
    for field in ("millicores", *memory, "scrape_ms", "files_per_s", "alarm_count"):
        print(f"{field:14}", *(f"{getattr(cost, field):14.1f}" for cost in costs.values()))


def peers(load, pod_count=POD_COUNT, as_in_lab=False):
    with ExitStack() as stack:
        node, start, args = standard_node(stack, pod_count, load, with_api=not as_in_lab)
        file_count, sweep_s, pread_s = sweep_against_pread(node, PREAD)
        start()
        theirs = start_cadvisor(cadvisor.fetch(), node, stack)
        agents = {"cgwatch": with_history(stack, args)}
        if not as_in_lab:
            agents |= {"hour in memory": AgentProcess(*args), "last release": released(args)}
        costs = measured(agents, [theirs], [pod_count] * len(agents))
        theirs.files_per_s = cadvisor.files_opened_per_s(node.root.iterdir() if node.layout.v1 else [node.root])
    print(f"{load}: {LOADS[load]}. cgroup v{node.layout.version}, Linux {os.uname().release}, {pod_count} pods")
    print_costs(costs | {"cAdvisor": theirs})
    ours, read_us = costs["cgwatch"], pread_s / file_count * 1e6
    print(f"1/{theirs.millicores / ours.millicores:.1f} of cAdvisor's CPU;", end=" ")
    print(f"{ours.millicores * 1e3 / (ours.files_per_s * read_us):.1f}x as many bare reads, at {read_us:.2f} us each")
    print(f"two sweeps of an idle node, {file_count} reads: {sweep_s / pread_s:.2f}x a bare pread loop")


def beside_standard(load, pod_count=POD_COUNT, span_s=SPAN_S):
    """Another node and the standard one at once, an agent on each: a machine's speed drifts by a third in minutes."""
    nodes = {"standard": (POD_COUNT, "awake"), f"{pod_count} {load}": (pod_count, load)}
    with ExitStack() as stack:
        made = {name: standard_node(stack, *each) for name, each in nodes.items()}
        for _, start, _ in made.values():
            start()
        agents = {name: with_history(stack, args) for name, (_, _, args) in made.items()}
        costs = measured(agents, [], [POD_COUNT, pod_count], span_s)
    print(f"{load}: {LOADS[load]}. {pod_count} pods")
    print_costs(costs)
    standard, other = costs.values()
    print(f"{other.millicores / standard.millicores:.2f}x the standard node's CPU")


def without_topics(stack, names):
    """The command for a copy of cgwatch that neither runs nor loads these topics."""
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    catalog = shutil.copytree(Path(cgwatch.__file__).parent, directory / "cgwatch") / "topics/catalog.py"
    lines = catalog.read_text().splitlines(keepends=True)
    catalog.write_text("".join(line for line in lines if line.strip(" ,\n").removesuffix(".TOPIC") not in names))
    compileall.compile_dir(directory, quiet=1)
    return patched(f"import sys; sys.path.insert(0, {str(directory)!r})")


def sockets(socket_count=0):
    names = ("sockets", "accept", "datagrams", "ports", "peers", "loss", "conntrack", "descriptors", "blocked")
    with ExitStack() as stack:
        node, start, args = standard_node(stack, POD_COUNT, "awake")
        start()
        if socket_count:
            hold_sockets(node, "app-1", socket_count)
        agents = {
            name: with_history(stack, args, command=without_topics(stack, left_out))
            for name, left_out in (("without", names), ("with", ()))
        }
        print_costs(measured(agents, [], [POD_COUNT] * 2, span_s=2 * SPAN_S))


def scale():
    for pod_count in (250, 1100):
        beside_standard("awake", pod_count)


def memory():
    """The agents live through an hour in a minute, and are measured once they are back at their usual pace."""
    hurried_s = 65
    hurry = f"from tools.bench.hurry import hurry\nhurry(60, {hurried_s})"
    with ExitStack() as stack:
        _, start, args = standard_node(stack, POD_COUNT, "awake")
        start()
        agents = {
            "cgwatch": with_history(stack, args, command=patched(hurry)),
            "hour in memory": AgentProcess(*args, command=patched(hurry)),
        }
        print_costs(measured(agents, [], [POD_COUNT] * 2, span_s=30, warm_up_s=hurried_s + WARM_UP_S))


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
    from tools.bench.in_guest import run_in_guest

    run_in_guest(f"from tools.bench.cost import peers; peers('awake', {LAB_POD_COUNT}, True)", cadvisor.CACHE)


PARTS = {
    "awake": partial(peers, "awake"),
    "idle": partial(peers, "idle"),
    "contended": partial(beside_standard, "contended"),
    "throttled": partial(beside_standard, "throttled", span_s=INSPECTED_EVERY_S),
    "sockets": sockets,
    "crowd": partial(sockets, 50_000),
    "memory": memory,
    "scale": scale,
    "start": start,
    "small": partial(peers, "awake", LAB_POD_COUNT, as_in_lab=True),
    "lab": lab,
}


def main(names):
    if not PARTS.keys() >= set(names):
        return __doc__
    cadvisor.fetch()
    fetch_release()
    build_programs()
    for name in names or PARTS:
        if name == "lab":  # it has a network of its own, and first fetches what the guest needs
            lab()
            continue
        # Each other part gets one with nothing but loopback.
        script = f'ip link set lo up && exec "$0" -c "from tools.bench.cost import PARTS; PARTS[\'{name}\']()"'
        subprocess.run(["unshare", "--net", "sh", "-c", script, sys.executable], check=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
