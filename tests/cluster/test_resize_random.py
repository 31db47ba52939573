"""Seeded random valid resizes on the real kubelet: no finding, one receipt each, and every plan right."""

import json
import random
import re
import time
from collections import Counter

import pytest

from tools.lab import pods
from tools.lab.host import wait_for
from tools.lab.kube import unique
from tools.lab.node_setup import OCI_RUNTIMES, NodeSetup

from .resizing import watcher

SMALL = {"cpu": "10m", "memory": "8Mi"}
LIMITS = {"cpu": "500m", "memory": "64Mi"}


def limited(name="app", **fields):
    return pods.container(name, requests=SMALL, limits=LIMITS, **fields)


def shaped(shape, runtime):
    """A pod called SHAPE-RUNTIME, with that runtime's class."""
    restarts = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    containers = {
        "sidecar": [limited()],
        "guaranteed": [pods.container(limits={"cpu": "200m", "memory": "48Mi"})],
        "mixed": [limited(), pods.container("loose", requests=SMALL)],
        "restarts": [limited(resizePolicy=restarts)],
    }
    init = [limited("proxy", restartPolicy="Always"), limited("setup", command=("true",))] * (shape == "sidecar")
    return pods.pod(f"{shape}-{runtime}", *containers[shape], initContainers=init, labels={"runtime": runtime})


class EveryRuntime(NodeSetup):
    """containerd with a handler for each runtime, so that one run covers them all."""

    def containerd_toml(self):
        default = super().containerd_toml()
        handler = default[default.rindex("[", 0, default.index(".runtimes.runc]")) :]
        others = (
            handler.replace(".runtimes.runc", f".runtimes.{name}").replace(OCI_RUNTIMES["runc"], binary)
            for name, binary in OCI_RUNTIMES.items()
            if name != "runc"
        )
        return default + "".join(others)


def memory(rng, low_mi, high_mi):
    mi = rng.randrange(low_mi, high_mi)
    return rng.choice([f"{mi}Mi", f"{mi + 3}M", f"{mi}.5Mi", str(mi * 2**20 + rng.randrange(2**20)), f"{mi + 3}e6"])


def draw(rng, pod, container, first):
    """New resources that keep the QoS class, fit the node and stay above what `sleep` uses."""
    if pod.startswith("guaranteed"):
        both = {"cpu": f"{rng.randrange(1, 150)}m", "memory": memory(rng, 24, 90)}
        return {"requests": both, "limits": both}
    request = rng.randrange(1, 70)
    requests = {"cpu": f"{request}m", "memory": memory(rng, 4, 16)}
    if container == "loose":
        return {"requests": requests}
    millicores = request + rng.choice([rng.randrange(1, 8), rng.randrange(1, 4200)])
    limits = {"cpu": rng.choice([f"{millicores}m", str(millicores / 1000)]), "memory": memory(rng, 24, 900)}
    if pod.startswith("restarts"):
        # Once only, and with CPU to start on: the kubelet backs off from each further restart.
        return {"limits": {"memory": limits["memory"]}} if first else {"limits": {"cpu": f"{millicores + 10}m"}}
    kept = rng.choice([("cpu",), ("memory",), ("cpu", "memory"), ("cpu", "memory")])
    return {"requests": {key: requests[key] for key in kept}, "limits": {key: limits[key] for key in kept}}


def draw_patch(rng, manifest, first):
    spec, name = manifest["spec"], manifest["metadata"]["name"]
    targets = [("containers", each["name"]) for each in spec["containers"]]
    targets += [("initContainers", each["name"]) for each in spec.get("initContainers", []) if "restartPolicy" in each]
    patch = {}
    # In the pod's own order: a patch in another would reorder the containers, which the API server refuses.
    for kind, container in sorted(rng.sample(targets, rng.randint(1, len(targets))), key=targets.index):
        patch.setdefault(kind, []).append({"name": container, "resources": draw(rng, name, container, first)})
    return patch


def planned(watch, node, pod, patch):
    for entry in (entry for entries in patch.values() for entry in entries):
        wishes = [f"{kind}.{key}={value}" for kind, each in entry["resources"].items() for key, value in each.items()]
        yield watch.plan(node, pod, entry["name"], ",".join(wishes))


def resize_at_random(cluster, seed, manifests, at_least, inspect=lambda watch: None):
    rng, namespace = random.Random(seed), cluster.create_namespace(unique("random"))
    runtimes = {manifest["metadata"]["labels"]["runtime"] for manifest in manifests}
    classes = {runtime: f"{namespace}-{runtime}" for runtime in runtimes}
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
    overhead = {"overhead": {"podFixed": {"cpu": "13m", "memory": "5M"}}}
    cluster.apply(*(kind | overhead | {"metadata": {"name": name}, "handler": key} for key, name in classes.items()))
    try:
        for manifest in manifests:
            manifest["spec"]["runtimeClassName"] = classes[manifest["metadata"]["labels"]["runtime"]]
        wait_for(lambda: namespace.apply(*manifests) is None, "admission to know the classes", timeout_s=60)
        with watcher(cluster, namespace) as watch:
            namespace.wait_ready(*(manifest["metadata"]["name"] for manifest in manifests))
            generations = {}
            while sum(generation - 1 for generation in generations.values()) < at_least:
                play_round(rng, watch, manifests, generations, first=not generations)
                print(f"{time.strftime('%T')} {sum(generations.values()) - len(generations)} resizes")
            audit(watch, seed, generations)
            return inspect(watch)
    finally:
        namespace.delete()
        cluster.kubectl("delete", "runtimeclass", *classes.values())
        if len(runtimes) > 1:  # containerd is about to lose their handlers
            wait_for(lambda: not namespace.get("pods"), "the pods to go", pause_s=3)


def runtime_binaries(watch):
    """What containerd really ran each pod with."""
    ids = {name: view.pod.containers[-1].id for name, view in watch.pods(watch.view()).items()}
    bundles = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
    script = "".join(f"cat {bundles}/{each}/runtime; echo; " for each in ids.values())
    return dict(zip(ids, watch.cluster.node.sh(script).splitlines(), strict=True))


def play_round(rng, watch, manifests, generations, first):
    def all_running():
        node = watch.view()
        lasting = [each for view in watch.pods(node).values() for each in view.containers if each.spec.role != "init"]
        return len(watch.pods(node)) == len(manifests) and all(each.track for each in lasting) and node

    node = wait_for(all_running, "the agent to see every container", pause_s=3)
    for manifest in manifests:
        name = manifest["metadata"]["name"]
        restarts = name.startswith("restarts") and first
        for _ in range(2 if rng.random() < 1 / 2 and not restarts else 1):
            patch = draw_patch(rng, manifest, first)
            for plan in planned(watch, node, name, patch):
                assert plan.outcome == ("restart" if restarts else "landed"), (name, patch, plan)
            command = ("patch", "pod", name, "--subresource=resize", "-p", json.dumps({"spec": patch}))
            generations[name] = int(watch.namespace.kubectl(*command, "-o", "jsonpath={.metadata.generation}"))
            time.sleep(rng.choice([0, 0, 0.7]))  # so that patches meet the kubelet at different stages

    def all_closed():
        closed = {(receipt["pod"], receipt["generation"]) for receipt in watch.receipts()}
        assert closed >= set(generations.items()), set(generations.items()) - closed
        return True

    wait_for(all_closed, "a receipt for each pod's latest resize")


def audit(watch, seed, generations):
    # A false difference would need 5 s to become a finding.
    started_s = watch.view().now_s
    wait_for(lambda: watch.view().now_s > started_s + 8, "the agent to have had its say", pause_s=4)
    assert watch.opened() == []

    receipts = watch.receipts()
    for name, latest in generations.items():
        own = [(receipt["generation"], receipt["outcome"]) for receipt in receipts if receipt["pod"] == name]
        assert [generation for generation, _ in own] == list(range(2, latest + 1)), name
        assert own[-1] == (latest, "landed")
    outcomes = Counter(receipt["outcome"] for receipt in receipts)
    assert set(outcomes) <= {"landed", "superseded"}, receipts

    # The counter is the whole node's, as the log is.
    def counter_agrees():
        metrics = watch.cluster.http_get(watch.metrics_url)
        counts = re.findall(r'^cgwatch_resizes_total\{outcome="(\w+)"\} (\S+)', metrics, re.MULTILINE)
        return counts and all(float(count) == watch.job.log().count(f'"outcome": "{name}"') for name, count in counts)

    wait_for(counter_agrees, "the counter to equal the log", timeout_s=60)

    for pod in watch.namespace.get("pods"):
        restarts = sum(status["restartCount"] for status in pod["status"]["containerStatuses"])
        assert restarts == pod["metadata"]["name"].startswith("restarts")
    latencies_s = sorted(receipt["latency_s"] for receipt in receipts if receipt["outcome"] == "landed")
    print(f"{seed}: {len(receipts)} resizes, {dict(outcomes)}, median {latencies_s[len(latencies_s) // 2]} s to land")


def test_a_few_random_resizes(cluster):
    resize_at_random(cluster, "slice", [shaped("sidecar", "runc"), shaped("guaranteed", "runc")], at_least=10)


@pytest.mark.slow
@pytest.mark.reconfigures
@pytest.mark.parametrize(
    ("driver", "shapes"),
    [("systemd", ("mixed", "restarts", "guaranteed")), ("cgroupfs", ("restarts", "guaranteed", "mixed"))],
    ids=["systemd", "cgroupfs"],
)
def test_a_hundred_random_resizes_over_every_runtime(cluster, driver, shapes):
    if not hasattr(cluster, "configure"):
        pytest.skip("only the lab's own node can be reconfigured")
    manifests = [shaped("sidecar", runtime) for runtime in OCI_RUNTIMES] + list(map(shaped, shapes, OCI_RUNTIMES))
    reboot = driver != NodeSetup().kubelet_driver
    try:
        cluster.configure(EveryRuntime(driver, driver), reboot=reboot)
        binaries = resize_at_random(cluster, driver, manifests, at_least=100, inspect=runtime_binaries)
    finally:
        cluster.configure(NodeSetup(), reboot=reboot)
    assert binaries == {
        each["metadata"]["name"]: OCI_RUNTIMES[each["metadata"]["labels"]["runtime"]] for each in manifests
    }
