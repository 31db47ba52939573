"""How long the agent takes to notice things, at its default settings. As root: python -m tools.bench.delays"""

import statistics
import tempfile
import time
from collections import defaultdict

from tools.support.agent import AgentProcess
from tools.support.pods import container, pod
from tools.support.real_node import SPIN, RealNode
from tools.support.waiting import wait_for

ROUNDS = 5


def one_round(node, agent, name, timed):
    def finding(reason):
        return agent.value("cgwatch_finding", reason=reason, pod=name)

    node.add(pod(name, container(cpu=(100, 200))))
    node.start(name, ["sleep", "600"])
    timed("a new container has series", lambda: agent.value("cgwatch_container_cpu_limit_cores", pod=name))
    node.cgroups.set_quota(node.path(name), 50)
    timed("an overwritten quota is reported", lambda: finding("LimitDrift"))
    node.cgroups.set_quota(node.path(name), 200)
    timed("and clears when put back", lambda: not finding("LimitDrift"))
    node.start(name, SPIN)
    timed("a spinner under 200m is CPUThrottled", lambda: finding("CPUThrottled"))
    timed("and from then until that is a warning", lambda: finding("CPUThrottled") > 1)
    node.delete(name)


def main():
    delays_s = defaultdict(list)

    def timed(what, probe):
        start_s = time.monotonic()
        wait_for(probe, what)
        delays_s[what].append(time.monotonic() - start_s)

    with tempfile.TemporaryDirectory() as directory, RealNode(directory) as node, AgentProcess(*node.args) as agent:
        agent.wait_sweeps(35)  # a young agent judges by what little it has seen, and is quicker
        for number in range(ROUNDS):
            one_round(node, agent, f"web-{number}", timed)
    delays_s["SIGTERM ends it"].append(agent.exit_s)
    for what, values_s in delays_s.items():
        print(f"{what}: median {statistics.median(values_s):.1f} s, worst {max(values_s):.1f} s")


if __name__ == "__main__":
    main()
