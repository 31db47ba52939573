"""Each way in which a resize fails on the real kubelet: foretold, reported, and cleared once mended."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from cgwatch.model.quantity import to_bytes
from tools.lab import pods
from tools.lab.host import wait_for
from tools.lab.kube import unique
from tools.lab.matrix import MACHINE

from .resizing import watcher

pytestmark = pytest.mark.slow

MI = 2**20
V1 = MACHINE.cgroup_version == 1
SMALL = {"cpu": "10m", "memory": "8Mi"}
HOLD_UNTIL_SIGNAL = """
import signal
held = [b"x" * (80 << 20)]
signal.signal(signal.SIGUSR1, lambda *_: held.clear())
print("holding")
while True:
    signal.pause()
"""


def manifest(name, command=pods.SLEEP, memory="200Mi", **options):
    return pods.pod(
        name, pods.container(command=command, requests=SMALL, limits={"cpu": "500m", "memory": memory}), **options
    )


def start(watch, *manifests):
    watch.namespace.start(*manifests)
    name = manifests[0]["metadata"]["name"]
    wait_for(
        lambda: (view := watch.pods(watch.view()).get(name)) and view.containers[0].track,
        f"{name}'s cgroup",
        pause_s=3,
    )
    return watch.namespace.get("pod", name)


def foretold(watch, pod, plan):
    status, document = watch.verify(pod, "--plan", plan)
    return status, document["outcome"], [prediction["cause"] for prediction in document["predictions"]]


def nudge(watch, pod):
    """Any change makes the kubelet retry now, and not in a minute."""
    watch.namespace.kubectl("annotate", "pod", pod, f"{unique('nudge')}=1")


def mend(watch, fix):
    watch.cluster.run("sh", "-c", fix["command"])


def oom_loop(watch):
    needs_100mi = ("sh", "-c", "dd if=/dev/zero of=/dev/null bs=100M count=1 && exec sleep 2147483647")
    watch.namespace.apply(manifest("oom", needs_100mi, "60Mi"))

    def stays_down():
        (status,) = watch.namespace.get("pod", "oom")["status"].get("containerStatuses") or [{"restartCount": 0}]
        assert status["restartCount"] >= 3
        assert "running" not in status["state"]
        ended = status["state"].get("terminated") or status["lastState"]["terminated"]
        back_off_s = min(300, 10 * 2 ** (status["restartCount"] - 1))
        return datetime.fromisoformat(ended["finishedAt"]).timestamp() + back_off_s - time.time() > 28

    wait_for(stays_down, "a long back-off", timeout_s=900, pause_s=3)
    assert foretold(watch, "oom", "memory=400Mi") == (1, "not-landed", ["container-down"])
    watch.namespace.resize("oom", limits={"memory": "400Mi"})
    finding = watch.wait_finding("oom", "ResizeNotLanded")
    assert (finding["severity"], finding["resource"]) == ("critical", "memory")
    assert [finding["evidence"][key] for key in ("level", "expected", "actual")] == ["pod", 400 * MI, 60 * MI]
    watch.wait_outcomes("oom", "failed")
    mend(watch, finding["fix"])
    start(watch, manifest("oom", needs_100mi, "400Mi"))
    assert watch.findings("oom") == []


def shrink_below_usage(watch):
    pod = start(watch, manifest("shrink", pods.python(HOLD_UNTIL_SIGNAL)))
    wait_for(lambda: "holding" in watch.namespace.kubectl("logs", "shrink"), "the memory to be taken")
    # The kubelet goes by statistics that are up to 15 s old, and would let the container be killed.
    wait_for(lambda: kubelet_usage_bytes(watch, "shrink") > 80 * MI, "the kubelet to see the usage", pause_s=5)
    assert foretold(watch, "shrink", "memory=50Mi") == (1, "blocked", ["memory-usage"])
    watch.namespace.resize("shrink", limits={"memory": "50Mi"})
    finding = watch.wait_finding("shrink", "ResizeBlocked")
    assert finding["cause"] == "memory-usage"
    assert finding["evidence"]["anon_bytes"] >= 80 * MI
    watch.cluster.node.sh(f"kill -USR1 $(find {watch.cluster.node.cgroup(pod, 'app')} -name cgroup.procs | xargs cat)")
    wait_for(lambda: kubelet_usage_bytes(watch, "shrink") < 50 * MI, "the kubelet to see the drop", pause_s=5)
    nudge(watch, "shrink")
    watch.wait_clear("shrink")
    assert watch.verify("shrink", "--wait")[0] == 0


def kubelet_usage_bytes(watch, name):
    path = f"/api/v1/nodes/{watch.cluster.node.name}/proxy/stats/summary?only_cpu_and_memory=true"
    for pod in json.loads(watch.cluster.kubectl("get", "--raw", path))["pods"]:
        if (pod["podRef"]["namespace"], pod["podRef"]["name"]) == (watch.namespace.name, name):
            (container,) = pod["containers"] or [{}]
            assert "workingSetBytes" in container.get("memory", {})
            return container["memory"]["workingSetBytes"]
    raise AssertionError(f"no statistics of {name}")


def deferred_until_there_is_room(watch):
    allocatable = to_bytes(watch.cluster.get("node", watch.cluster.node.name)["status"]["allocatable"]["memory"])
    held = allocatable * 2 // 5
    wanted = str(allocatable - held + 50 * MI)
    hog = pods.pod("hog", pods.container(requests={"memory": str(held)}))
    start(watch, pods.pod("deferred", pods.container(requests=SMALL, limits={"memory": "100Mi"})), hog)
    assert foretold(watch, "deferred", f"requests.memory={wanted},limits.memory={wanted}") == (3, "deferred", ["room"])
    watch.namespace.resize("deferred", requests={"memory": wanted}, limits={"memory": wanted})
    finding = watch.wait_finding("deferred", "ResizeDeferred")
    assert finding["severity"] == "info"
    assert finding["evidence"]["lacking_bytes"] >= 50 * MI
    assert watch.verify("deferred")[0] == 3
    assert watch.receipts("deferred") == []
    watch.namespace.kubectl("delete", "pod", "hog")
    status, document = watch.verify("deferred", "--wait")
    assert (status, document["outcome"], document["findings"]) == (0, "landed", [])
    watch.wait_outcomes("deferred", "landed")
    watch.namespace.kubectl("delete", "pod", "deferred", "--wait=false")


def infeasible_then_evicted(watch):
    start(watch, manifest("infeasible", annotations={"vpaObservedContainers": "app"}))
    assert foretold(watch, "infeasible", "requests.cpu=1000,limits.cpu=1000") == (1, "infeasible", ["room"])
    too_many = {"requests": {"cpu": "1000"}, "limits": {"cpu": "1000"}}
    watch.namespace.resize("infeasible", **too_many)
    status, document = watch.verify("infeasible", "--wait")
    (finding,) = document["findings"]
    assert (status, finding["reason"]) == (1, "ResizeInfeasible")
    assert "vpa_evicts_from" in finding["evidence"]
    watch.wait_outcomes("infeasible", "failed")
    mend(watch, finding["fix"])
    watch.wait_clear("infeasible")
    watch.wait_outcomes("infeasible", "failed", "landed")

    watch.namespace.resize("infeasible", **too_many)
    watch.wait_outcomes("infeasible", "failed", "landed", "failed")
    watch.namespace.kubectl("delete", "pod", "infeasible")
    watch.wait_outcomes("infeasible", "failed", "landed", "failed", "deleted")
    assert "ResizeInfeasible" in watch.receipts("infeasible")[-1]["message"]


def burst_above_the_new_quota(watch):
    pod, node = start(watch, manifest("burst")), watch.cluster.node
    cgroup, file = node.cgroup(pod, "app"), "cpu.cfs_burst_us" if V1 else "cpu.max.burst"
    node.write(f"{cgroup}/{file}", "50000")
    if MACHINE.crun_suite:  # the scope's burst stops nothing
        assert foretold(watch, "burst", "cpu=400m") == (0, "landed", [])
        watch.namespace.resize("burst", limits={"cpu": "400m"})
        watch.wait_outcomes("burst", "landed")
        node.write(f"{cgroup}/container/{file}", "40000")
    assert foretold(watch, "burst", "cpu=200m") == (1, "blocked", ["cpu-burst"])
    watch.namespace.resize("burst", limits={"cpu": "200m"})
    finding = watch.wait_finding("burst", "ResizeBlocked")
    assert (finding["cause"], finding["evidence"]["burst_us"]) == ("cpu-burst", 40000 if MACHINE.crun_suite else 50000)
    node.sh(finding["fix"]["command"])
    nudge(watch, "burst")
    watch.wait_clear("burst")
    assert watch.verify("burst", "--wait")[0] == 0


def changed_by_hand(watch):
    pod, node = start(watch, manifest("by-hand")), watch.cluster.node

    def overwrite(path, wrong, reason, level):
        right = node.read(path)
        node.write(path, wrong)
        finding = watch.wait_finding("by-hand", reason)
        assert (finding["cause"], finding["evidence"]["level"]) == ("overwritten", level)
        node.write(path, right)
        watch.wait_clear("by-hand")

    cgroup = node.cgroup(pod, "app")
    if V1:
        overwrite(f"{cgroup}/cpu.cfs_quota_us", "-1", "LimitDrift", "container")
    else:
        overwrite(
            f"{cgroup}/cpu.max", "30000 100000" if MACHINE.crun_suite else "max 100000", "LimitDrift", "container"
        )
    assert foretold(watch, "by-hand", "memory=300Mi") == (0, "landed", [])
    watch.namespace.resize("by-hand", limits={"memory": "300Mi"})
    watch.wait_outcomes("by-hand", "landed")
    limit_file = f"{node.cgroup(pod)}/{'memory.limit_in_bytes' if V1 else 'memory.max'}"
    overwrite(limit_file.replace("/cpu,cpuacct/", "/memory/"), str(200 * MI), "ResizeNotLanded", "pod")
    assert [line["reason"] for line in watch.opened("by-hand")] == ["LimitDrift", "ResizeNotLanded"]


def rejected_by_the_api(watch):
    pod_level = pods.pod("pod-level", resources={"requests": SMALL, "limits": {"cpu": "400m", "memory": "99M"}})
    start(watch, pod_level, pods.pod("best-effort"))
    for pod, cause, words in (("best-effort", "qos-class", "QOS"), ("pod-level", "version", "pod-level")):
        status, document = watch.verify(pod, "-c", "app", "--plan", "requests.cpu=5m")
        assert (status, document["outcome"], document["predictions"][0]["cause"]) == (1, "rejected", cause)
        assert words in watch.cluster.run("sh", "-c", document["command"], check=False).stderr
    assert watch.opened("pod-level") == []


SCENARIOS = (
    oom_loop,
    shrink_below_usage,
    deferred_until_there_is_room,
    infeasible_then_evicted,
    burst_above_the_new_quota,
    changed_by_hand,
    rejected_by_the_api,
)
if MACHINE.minor < 34:  # the kubelet weighs a lower limit against usage, and pod-level resources are on, from 1.34
    SCENARIOS = tuple(each for each in SCENARIOS if each not in (shrink_below_usage, rejected_by_the_api))


@pytest.fixture(scope="module")
def played(request, cluster, module_namespace):
    """The selected scenarios, side by side: each spends nearly all its time waiting for the kubelet."""
    selected = [item.callspec.params["scenario"] for item in request.session.items if item.module is request.module]
    with watcher(cluster, module_namespace) as watch, ThreadPoolExecutor(len(selected)) as pool:
        yield {scenario: pool.submit(scenario, watch) for scenario in selected}


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_scenario(played, scenario):
    played[scenario].result()
