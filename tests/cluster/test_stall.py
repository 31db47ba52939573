"""Causes on a real cgroup v2 node, for pods that a real kubelet runs."""

import json

import pytest

from tools.lab import pods
from tools.lab.host import wait_for

# Spikes of three times the quota. They are sized in CPU time, so a slow node makes no difference.
SPIKES = """
import random, time
while True:
    end = time.thread_time() + 0.06
    while time.thread_time() < end:
        pass
    time.sleep(random.uniform(0.5, 0.6))
"""


@pytest.mark.slow
def test_a_pod_level_cap_a_spinner_and_spikes_each_get_their_cause(cluster, namespace):
    namespace.start(
        pods.pod(
            "capped",
            pods.container("one", pods.SPIN),
            pods.container("two", pods.SPIN),
            resources={"requests": {"cpu": "150m"}, "limits": {"cpu": "150m"}},
        ),
        pods.pod("spinner", pods.container(command=pods.SPIN, limits={"cpu": "100m"})),
        pods.pod("spiky", pods.container(command=pods.python(SPIKES), limits={"cpu": "200m"})),
    )

    def judged():
        result = cluster.node.cgwatch("check", "--scope", "workload", "--cpu-startup", "0s", "-o", "json", api=True)
        findings = [each for each in json.loads(result.stdout)["findings"] if each["namespace"] == namespace.name]
        print(*(f"{each['pod']} {each['severity']} {each['cause']} {each['evidence']}" for each in findings), sep="\n")
        found = {(each["pod"], each["container"]): each for each in findings if each["reason"] == "CPUThrottled"}
        assert {key: each["cause"] for key, each in found.items()} == {
            ("capped", "one"): "pod-limit",
            ("capped", "two"): "pod-limit",
            ("spinner", "app"): "limit-too-low",
            ("spiky", "app"): "spikes",
        }
        return found

    found = wait_for(judged, "each pod's cause", 200)
    for (pod, _), finding in found.items():
        if pod != "spiky":  # a spinner always wants to run, so it is stalled whenever it does not
            evidence = finding["evidence"]
            assert evidence["stall_share"] == pytest.approx(1 - evidence["use_cores"], abs=0.2)
            assert finding["severity"] != "info"
