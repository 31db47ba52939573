"""Answers from a week of short-lived pods, as on a node that runs jobs: python -m tools.bench.churn [POD_COUNT...]"""

import sys
import tempfile
import time

from tools.bench.timed import timed
from tools.support.kept import KeptNode

_STEP_S = 300
_ROUNDS = 1000  # of two steps each
_COMMANDS = (("check",), ("check", "-n", "default"), ("top",), ("top", "-o", "json"), ("advise",))


def live_a_week(node, pod_count):
    """Each pod lives for ten minutes, in one of 200 workloads."""
    for turn in range(_ROUNDS):
        numbers = range(turn * pod_count // _ROUNDS, (turn + 1) * pod_count // _ROUNDS)
        pods = [node.deploy(f"job-{number % 200}-{number}", f"job-{number % 200}") for number in numbers]
        node.live(2 * _STEP_S, step_s=_STEP_S)
        for each in pods:
            node.delete(each)
        node.changes.clear()


def print_costs(node):
    for command in _COMMANDS:
        start_s = time.process_time()
        client = timed(*command, "--since", "7d", "--agent", node.url)
        print(f"  {' '.join(command):18} CPU: agent {time.process_time() - start_s:5.2f} s,", end=" ")
        print(f"client {client.cpu_s:5.2f} s; {client.peak_mib:.0f} MiB, {len(client.out.splitlines())} lines")


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (2000, 20000)):
        with tempfile.TemporaryDirectory() as directory, KeptNode(directory) as kept:
            live_a_week(kept, count)
            print(f"{len(kept.past().pods)} pods")
            print_costs(kept)
