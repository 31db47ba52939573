"""Pods come and go under a running agent. As root: python -m tests.bench.soak [MINUTES]"""

import sys
import tempfile
import time

from tests.support.agent import AgentProcess
from tests.support.churn import BATCH, CGROUPS_A_POD, churn_once, footprint
from tests.support.pods import container, pod
from tests.support.real_node import SPIN, RealNode

_MARKS = 6


def soak(minutes):
    with tempfile.TemporaryDirectory() as directory, RealNode(directory) as node:
        node.add(pod("spin", container(cpu=(10, 10))))
        node.start("spin", SPIN)
        with AgentProcess(*node.args) as agent:
            start_s, made = time.monotonic(), 0
            agent.wait_sweeps(30)
            for mark in range(_MARKS + 1):
                while time.monotonic() - start_s < minutes * 60 * mark / _MARKS:
                    churn_once(node, agent, [f"job-{made + number}" for number in range(BATCH)])
                    made += BATCH
                    time.sleep(3)
                series, files, watches, resident_mib = footprint(agent)
                print(f"{(time.monotonic() - start_s) / 60:4.0f} min, {made * CGROUPS_A_POD:6} cgroups made:", end=" ")
                print(f"{series} series, {files} open files, {watches} watches, {resident_mib:.1f} MiB", flush=True)
            print("alarms:", agent.alarms(), "read errors:", agent.value("cgwatch_read_errors_total"))


if __name__ == "__main__":
    soak(float(sys.argv[1]) if sys.argv[1:] else 30)
