"""The controller on a real API server with 5,000 made-up nodes, each with a pod of one required DaemonSet."""

import argparse
import json
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tools.lab.control_plane import standalone
from tools.lab.isolation.stage import NODES, Stage, eventually, grant
from tools.support import fleet

NAMESPACE = "cgwatch"
ACCOUNT = "cgwatch-controller"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
SETTINGS = {"daemon-sets": [{"name": "cni"}], "lease-duration": "15s", "stale-after": "2h"}
QUIET_S = 30
TRIALS = 20


def lifelike_node(index):
    """About the size of a cloud provider's."""
    name = f"node-{index:04}"
    labels = {f"example.com/label-{each}": f"value-{each}" for each in range(20)}
    labels |= {"kubernetes.io/hostname": name, "karpenter.sh/nodepool": f"pool-{index % 10}"}
    others = ("MemoryPressure", "DiskPressure", "PIDPressure", "CgroupLeak")
    node = fleet.node(name, time.time(), labels=labels, conditions=dict.fromkeys(others, "False") | {"Storm": "True"})
    images = (f"registry.example/team/image-{each}@sha256:{each:064}" for each in range(20))
    node["status"]["images"] = [{"names": [image], "sizeBytes": 1 << 27} for image in images]
    return node


def populate(stage, count):
    stage.create(NODES, map(lifelike_node, range(count)))
    stage.create(f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets", [fleet.daemon_set("cni")])
    # They never turn ready, so a rule finds fault on every node. A long grace period excuses them.
    stage.create(PODS, (fleet.daemon_pod("cni", f"node-{index:04}") for index in range(count)))


def audited(directory):
    """A control plane that logs each write of the controller's account."""
    rule = {
        "level": "Metadata",
        "users": [f"system:serviceaccount:{NAMESPACE}:{ACCOUNT}"],
        "verbs": ["create", "update", "patch", "delete"],
    }
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [rule]}
    (directory / "policy.json").write_text(json.dumps(policy))
    return standalone(
        directory, [f"--audit-policy-file={directory}/policy.json", f"--audit-log-path={directory}/audit"]
    )


def writes(directory):
    return Counter(json.loads(line)["objectRef"]["resource"] for line in (directory / "audit").read_text().splitlines())


def report_quiet(label, controller, directory):
    time.sleep(10)  # for the last Events
    process = psutil.Process(controller.daemon.process.pid)
    before, cpu_s = writes(directory), sum(process.cpu_times()[:2])
    time.sleep(QUIET_S)
    millicores = (sum(process.cpu_times()[:2]) - cpu_s) / QUIET_S * 1000
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    print(
        f"{label}, {QUIET_S} s: writes {dict(writes(directory) - before)}, {millicores:.0f} millicores, "
        f"peak RSS so far {int(status['VmHWM'].split()[0]) / 1024:.0f} MiB",
        flush=True,
    )


def report_delay(stage, witness):
    delays_s = []
    for index in range(TRIALS):
        name = f"node-{index:04}"
        time.sleep(0.13 * (index % 5))  # at any phase of the loop
        started_s = time.monotonic()
        stage.report(name, broken=[fleet.MISMATCH])
        delays_s.append(eventually(lambda name=name: witness.tainted.get(name)) - started_s)
    median_s, worst_s = statistics.median(delays_s), max(delays_s)
    print(
        f"from condition to taint, {TRIALS} nodes in turn: median {median_s:.2f} s, worst {worst_s:.2f} s", flush=True
    )


def measure(stage, count, directory):
    populate(stage, count)
    witness, started_s = stage.witness(), time.monotonic()
    controller = stage.controller(SETTINGS | {"grace": "2h"})
    controller.wait("cap_nodes", count // 10)
    print(f"{count} nodes; from start to the first plan: {time.monotonic() - started_s:.1f} s", flush=True)
    report_quiet("nothing due", controller, directory)
    report_delay(stage, witness)

    started_s = time.monotonic()
    rules = [{"condition": kind} for kind in (*fleet.TAINTING_TYPES, "Storm")]
    controller.configure(SETTINGS | {"grace": "2h", "rules": rules})
    eventually(lambda: len(witness.tainted) >= count // 10, timeout_s=600)
    print(f"every node due at once: the cap was reached in {time.monotonic() - started_s:.1f} s", flush=True)
    report_quiet("held at the cap", controller, directory)
    print(f"most tainted at once: {witness.catch_up().most}; load average {psutil.getloadavg()[1]:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    count = parser.parse_args().nodes
    with tempfile.TemporaryDirectory() as name:
        plane = audited(Path(name))
        try:
            plane.create_namespace(NAMESPACE)
            grant(plane, NAMESPACE)
            with Stage(plane, NAMESPACE, plane.token_kubeconfig(NAMESPACE, ACCOUNT)) as stage:
                measure(stage, count, Path(name))
        finally:
            plane.stop()


if __name__ == "__main__":
    main()
