"""The burst writer as the chart installs it, beside the real kubelet."""

import json
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from tools.lab import pods
from tools.lab.host import wait_for
from tools.lab.kube import condition

ASK = {"cgwatch/cpu-burst": "100%"}


@pytest.fixture(scope="module")
def release(agent, module_namespace):
    # An emulated node is never calm.
    config = {"burst": {"busy-percent": 100}}
    return agent({"burst": {"enabled": True, "namespaces": [module_namespace.name]}, "config": config})


class Askers:
    """Pods with one container each, moved in step, and the files of both their levels."""

    def __init__(self, namespace, *names):
        self.namespace, self.names, self.node = namespace, names, namespace.kube.node
        app = pods.container(requests={"cpu": "10m"}, limits={"cpu": "800m"})
        namespace.start(*(pods.pod(name, app, annotations=ASK) for name in names))
        self.locate()

    def objects(self):
        return [pod for pod in self.namespace.get("pods") if pod["metadata"]["name"] in self.names]

    def locate(self):
        self.directories = [self.node.cgroup(pod, level) for pod in self.objects() for level in (None, "app")]

    def read(self, file):
        """The distinct values."""
        lines = self.node.sh("cat " + " ".join(f"{directory}/{file}" for directory in self.directories)).splitlines()
        return {int(line.split()[0]) for line in lines}

    def wait_for_burst(self, burst_us):
        def reached():
            assert self.read("cpu.max.burst") == {burst_us}
            return True

        wait_for(reached, f"a burst of {burst_us}", pause_s=2)

    def resize(self, millicores):
        for name in self.names:
            self.namespace.resize(name, limits={"cpu": f"{millicores}m"})

    def wait_landed(self, millicores):
        def landed(pod):
            limit = pod["status"]["containerStatuses"][0]["resources"]["limits"]["cpu"]
            return limit == f"{millicores}m" and not condition(pod, "PodResizeInProgress")

        wait_for(lambda: all(map(landed, self.objects())), f"the resize to {millicores}m", pause_s=2)
        assert self.read("cpu.max") == {millicores * 100}
        self.wait_for_burst(millicores * 100)


@pytest.fixture(scope="module")
def asker(module_namespace, release):
    return Askers(module_namespace, "web")


def is_in_error(pod):
    conditions = pod["status"].get("conditions", [])
    return any(each["type"] == "PodResizeInProgress" and each.get("reason") == "Error" for each in conditions)


@contextmanager
def timed_errors(namespace):
    """Yields, for each pod and generation that has been in Error, how many seconds it stayed there."""
    spans, entered = {}, {}
    command = ["kubectl", "get", "--raw", f"/api/v1/namespaces/{namespace}/pods?watch=true"]
    with namespace.kube.network():
        watch = subprocess.Popen(command, stdout=subprocess.PIPE, env=namespace.kube.environment())

    def follow():
        for line in watch.stdout:
            pod = json.loads(line)["object"]
            name = pod["metadata"]["name"]
            if is_in_error(pod):
                entered.setdefault(name, (pod["metadata"]["generation"], time.monotonic()))
            elif name in entered:
                generation, since = entered.pop(name)
                spans[name, generation] = spans.get((name, generation), 0) + time.monotonic() - since

    reader = threading.Thread(target=follow)
    reader.start()
    with watch:
        try:
            yield spans
            assert watch.poll() is None, "the watch ended early, so errors may have been missed"
        finally:
            watch.kill()
            reader.join()


def signal_container(node, directory, name):
    node.sh(f"kill -s {name} $(cat {directory}/cgroup.procs)")


def test_a_resize_down_and_up_lands_and_burst_follows(asker):
    asker.wait_for_burst(80_000)
    for millicores in (400, 500):
        asker.resize(millicores)
        asker.wait_landed(millicores)


def test_a_kubelet_that_was_quicker_succeeds_on_its_retry(asker, release, cluster):
    wait_for(lambda: min(asker.read("cpu.max.burst")) > 20_000, "a burst above the new quota")
    writer = cluster.node.cgroup(release.pod(), "burst")
    with timed_errors(asker.namespace) as errors:
        signal_container(cluster.node, writer, "STOP")
        try:
            asker.resize(200)
            wait_for(lambda: is_in_error(asker.objects()[0]), "the kubelet to fail", pause_s=2)
        finally:
            signal_container(cluster.node, writer, "CONT")
        asker.wait_landed(200)
        wait_for(lambda: errors, "the watch to see the Error end")
    (span_s,) = errors.values()
    print(f"\nIn Error for {span_s:.1f} s")


@pytest.mark.slow
def test_burst_returns_after_a_container_restarts(asker, cluster):
    (quota_us,), old = asker.read("cpu.max"), asker.directories
    signal_container(cluster.node, old[1], "KILL")
    wait_for(lambda: asker.locate() or asker.directories != old, "a new container")
    asker.wait_for_burst(quota_us)


@pytest.mark.slow
def test_thirty_downward_resizes_all_land(module_namespace, release):
    askers = Askers(module_namespace, *(f"shrink-{index}" for index in range(5)))
    askers.wait_for_burst(80_000)
    with timed_errors(module_namespace) as errors:
        for millicores in (700, 600, 500, 400, 300, 200):  # each round ends with the burst at the quota it leaves
            askers.resize(millicores)
            askers.wait_landed(millicores)
    ends = [
        (pod["metadata"]["generation"], pod["status"]["containerStatuses"][0]["restartCount"])
        for pod in askers.objects()
    ]
    events = Counter()
    for event in module_namespace.get("events"):
        if event["involvedObject"]["name"] in askers.names and "Resize" in event["reason"]:
            events[event["reason"]] += event.get("count", 1)
    module_namespace.kubectl("delete", "pods", *askers.names, "--wait=false")
    assert ends == [(7, 0)] * 5
    spans_s = sorted(round(span_s, 1) for span_s in errors.values())
    print(f"\nOf 30, {len(errors)} passed through Error, for seconds: {spans_s}. Events: {dict(events)}")


def test_uninstalling_resets_every_value(asker, release, cluster):
    wait_for(lambda: min(asker.read("cpu.max.burst")) > 0, "a burst")
    release.uninstall()
    asker.wait_for_burst(0)
    wait_for(lambda: cluster.node.run("test -e /run/cgwatch/burst.json", check=False).returncode, "the journal to go")
