"""What the plugin adds to the agents' word on containers that are down. The API server and kubectl are real."""

import json
import re
import time

import pytest

from cgwatch.api.check import NodeEntry
from cgwatch.kube.kubectl import Kubectl
from cgwatch.kube.origins import limit_origins
from cgwatch.model.errors import UserError
from cgwatch.model.finding import Finding, Subject
from cgwatch.model.text import format_time
from tests.support.fleet import run_plugin
from tools.lab import pods
from tools.lab.kube import unique
from tools.support.documents import document_of, schema_faults


@pytest.fixture
def shop(control_plane, monkeypatch):
    for name in ("KUBECONFIG", "PATH"):
        monkeypatch.setenv(name, control_plane.environment()[name])
    return control_plane.create_namespace(unique("shop"))


def set_status(shop, kind, name, **status):
    shop.kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))


def refuse_pods(shop, name, quota):
    failure = {"type": "ReplicaFailure", "status": "True", "message": f"exceeded quota: {quota}"}
    set_status(shop, "deployment", name, conditions=[failure])


def test_what_has_no_node_is_listed_and_explained(shop, capsys):
    shop.apply(pods.pod("big"), pods.deployment("capped"))
    refusal = {"status": "False", "reason": "Unschedulable", "message": "0/3 nodes: Insufficient cpu."}
    set_status(shop, "pod", "big", conditions=[{"type": "PodScheduled", **refusal}])
    refuse_pods(shop, "capped", "small")

    for scope in (("-n", shop.name), ("-A",)):
        assert run_plugin(["check", *scope], {}) == 2
        out = capsys.readouterr().out
        assert all(words in out for words in ("Insufficient cpu", "exceeded quota: small", "2 pods are down"))
    assert run_plugin(["explain", "big", "-n", shop.name], {}) == 2
    assert f"kubectl -n {shop} describe pod big" in capsys.readouterr().out
    for command in ("check", "explain"):
        run_plugin([command, "big", "-n", shop.name, "-o", "json"], {})
        document = json.loads(capsys.readouterr().out)
        assert not schema_faults(command, document)
        assert [each["cause"] for each in document["unplaced" if command == "check" else "findings"]] == ["unscheduled"]
    shop.kubectl("annotate", "pod", "big", "cgwatch/mute=ContainerDown")
    assert run_plugin(["check", "big", "-n", shop.name], {}) == 0


@pytest.mark.parametrize("words", ["check", "check deployment/capped", "explain deployment/capped"])
def test_a_workload_without_any_pod_says_what_refuses_them(shop, capsys, words):
    shop.apply(pods.deployment("capped"))
    with pytest.raises(UserError, match=r"^no pod"):
        run_plugin([*words.split(), "-n", shop.name], {})
    refuse_pods(shop, "capped", "of-capped")
    assert run_plugin([*words.split(), "-n", shop.name], {}) == 2
    out = capsys.readouterr().out
    assert "exceeded quota: of-capped" in out
    run_plugin([*words.split(), "-n", shop.name, "-o", "json"], {})
    assert not schema_faults(words.split()[0], json.loads(capsys.readouterr().out))


@pytest.mark.parametrize(
    ("target", "status"), [("deployment/web", 2), ("--selector=tier=front", 2), ("pod/web-7d9f-x2", 0)]
)
def test_a_healthy_pod_is_no_all_clear_for_a_workload_whose_other_pods_are_refused(shop, capsys, target, status):
    shop.apply(pods.deployment("web"), pods.deployment("other"))
    shop.apply(owned(shop, pods.deployment("web-7d9f") | {"kind": "ReplicaSet"}, "Deployment", "web"))
    labels = {"tier": "front", "pod-template-hash": "7d9f"}
    shop.apply(owned(shop, pods.pod("web-7d9f-x2", nodeName="a"), "ReplicaSet", "web-7d9f", labels=labels))
    for name in ("web", "other"):
        refuse_pods(shop, name, f"of-{name}")
    assert (
        run_plugin(["check", target, "-n", shop.name], {"a": document_of(NodeEntry("a", 2, None, None), [], [])})
        == status
    )
    assert re.findall(r"quota: of-(\w+)", capsys.readouterr().out) == ["web"] * bool(status)


@pytest.mark.parametrize(
    ("guess", "events", "age_s", "cause", "status"),
    [
        ("crash-loop", {"Killing": "Container app failed liveness probe, will be restarted"}, 5, "probe-failed", 1),
        ("crash-loop", {"Killing": "Container app failed liveness probe, will be restarted"}, 900, "crash-loop", 2),
        ("crash-loop", {"FailedPostStartHook": "PostStartHook failed"}, 5, "killed", 2),
        ("crash-loop", {"FailedPostStartHook": "PostStartHook failed"}, 900, "crash-loop", 2),
        ("probe-failed", {"Started": "Started container app"}, 20, "crash-loop", 2),
        ("probe-failed", {"Started": "Started", "Unhealthy": "Liveness probe failed: 404"}, 20, "crash-loop", 2),
        ("probe-failed", {}, 0, "probe-failed", 1),
    ],
)
def test_the_kubelets_events_outrank_the_agents_guess(shop, capsys, guess, events, age_s, cause, status):
    shop.apply(pods.pod("web", nodeName="a"))
    uid, now_s = shop.get("pod", "web")["metadata"]["uid"], time.time()
    about = {"kind": "Pod", "namespace": shop.name, "name": "web", "uid": uid, "fieldPath": "spec.containers{app}"}
    for reason, message in events.items():
        event = {
            "involvedObject": about,
            "reason": reason,
            "message": message,
            "lastTimestamp": format_time(now_s - age_s),
        }
        shop.apply({"apiVersion": "v1", "kind": "Event", "metadata": {"name": reason.lower()}, **event})
    finding = Finding(
        reason="ContainerDown",
        subject=Subject(shop.name, "web", "app", uid),
        cause=guess,
        severity="info" if guess == "crash-loop" else "warning",
        message="A guess.",
        evidence={"restarts": 3, "exit_code": 0, "exited": format_time(now_s), "run_s": 25.0, "is_lasting": True},
    )
    documents = {"a": document_of(NodeEntry("a", 2, None, None), [finding], [])}
    assert run_plugin(["check", "-n", shop.name, "-o", "json"], documents) == status
    assert json.loads(capsys.readouterr().out)["nodes"][0]["findings"][0]["cause"] == cause


def owned(shop, item, kind, name, **metadata):
    uid = shop.get(kind, name)["metadata"]["uid"]
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": True}
    item["metadata"] |= {"ownerReferences": [owner], **metadata}
    return item


def test_who_set_a_limit(shop):
    def sized(memory):
        return pods.container(requests={"cpu": "10m", "memory": "16Mi"}, limits={"memory": memory})

    def origins(pod):
        return " ".join(limit_origins(Kubectl(), shop.name, pod, "app", time.time()))

    shop.apply(pods.deployment("web", sized("512Mi")))
    shop.kubectl("set", "resources", "deployment/web", "--limits=memory=64Mi", "--field-manager=nightly-rebalance")
    for revision, memory in (("1", "512Mi"), ("2", "64Mi")):
        replicas = pods.deployment(f"web-{revision}", sized(memory)) | {"kind": "ReplicaSet"}
        shop.apply(
            owned(shop, replicas, "Deployment", "web", annotations={"deployment.kubernetes.io/revision": revision})
        )
    for name, replicas, memory in (
        ("new", 2, "64Mi"),
        ("old", 1, "0.5Gi"),
        ("mutated", 1, "32Mi"),
        ("cut", 1, "512Mi"),
    ):
        shop.apply(owned(shop, pods.pod(name, sized(memory)), "ReplicaSet", f"web-{replicas}"))
    cut = {"spec": {"containers": [{"name": "app", "resources": {"limits": {"memory": "48Mi"}}}]}}
    shop.kubectl("patch", "pod", "cut", "--subresource=resize", "--field-manager=saver", "-p", json.dumps(cut))

    assert origins("old") == ""
    assert "changed from 512Mi to 64Mi in Deployment web" in origins("new")
    assert origins("new").endswith("by nightly-rebalance.")
    assert "is 32Mi, but its template has 512Mi: an admission webhook" in origins("mutated")
    assert "is 48Mi, but its template has 512Mi: saver resized the pod" in origins("cut")
