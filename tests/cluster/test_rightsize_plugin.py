"""`kubectl cgwatch rightsize` with a real API server, and a real Prometheus that has no kube-state-metrics."""

import json
import time

import pytest

from tests.support.laptop import install_programs
from tools.lab.sizing.apps import DAY_S, MIB, Apps, sized
from tools.lab.sizing.store import Store

HASH = "5d8f7c9b6d"
CONTAINER = {"name": "app", "image": "app", "resources": sized(("1", "2"), ("256Mi", "384Mi"))}
KINDS = {"web": "Rollout", "cart": "Canary"}


def owned(api_version, kind, name, **metadata):
    reference = {"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": True}
    return metadata | {"ownerReferences": [reference]}


def objects(name, kind, pod_name):
    """A ReplicaSet of this kind of controller, its pod, and an HPA that scales the controller on CPU."""
    labels = {"app": name} | ({"rollouts-pod-template-hash": HASH} if kind == "Rollout" else {})
    template = {"metadata": {"labels": labels}, "spec": {"containers": [CONTAINER]}}
    target = {"apiVersion": "example.com/v1", "kind": kind, "name": name}
    yield {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": owned("example.com/v1", kind, name) | {"name": f"{name}-{HASH}"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }
    metadata = owned("apps/v1", "ReplicaSet", f"{name}-{HASH}", labels=labels) | {"name": pod_name}
    yield {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    spec = {"scaleTargetRef": target, "maxReplicas": 9}
    yield {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": spec}


@pytest.fixture(scope="module")
def ask(control_plane, tmp_path_factory):
    namespace, apps = control_plane.create_namespace("shop"), Apps(int(time.time()), 2 * DAY_S, 300)
    for name, kind in KINDS.items():
        pod = apps.pod("shop", name, cores=0.3, memory_bytes=380 * MIB)
        namespace.apply(*objects(name, kind, pod["pod"]))
    limits = [{"type": "Container", "max": {"memory": "448Mi"}}]
    namespace.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "small"}, "spec": {"limits": limits}}
    )
    program = install_programs(tmp_path_factory.mktemp("bin")) / "kubectl-cgwatch"
    with Store(tmp_path_factory.mktemp("store")) as store:
        store.write([each for each in apps.series if not each.labels["__name__"].startswith("kube_")])

        def run(*words):
            flags = ("-n=shop", f"--prometheus={store.url}", "--since=2d", "-ojson")
            done = control_plane.run(program, "rightsize", *flags, *words, check=False)
            assert done.returncode in (0, 1), done.stderr
            return {row["workload"]["name"]: row for row in json.loads(done.stdout)["rows"]}

        yield run


@pytest.fixture(scope="module")
def rows(ask):
    return ask()


@pytest.mark.parametrize(("name", "kind"), KINDS.items())
def test_the_controller_of_a_replica_set_is_the_workload_and_its_hpa_is_found(rows, name, kind):
    assert rows[name]["workload"]["kind"] == kind
    assert rows[name]["advised"]["cpu_request_cores"] is None
    assert "an HPA scales on its CPU" in rows[name]["reason"]


def test_a_rollout_is_a_target(ask):
    assert ask("rollout/web").keys() == {"web"}


def test_a_limit_range_caps_a_raise_and_is_named(rows):
    assert rows["web"]["advised"]["memory_limit_bytes"] == 448 * MIB
    assert "LimitRange small allows at most 448Mi" in rows["web"]["reason"]
