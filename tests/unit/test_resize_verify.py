"""`cgwatch verify` on copies of real nodes, and the predictions that need another Kubernetes than the lab's."""

import json
import shutil

import pytest

from cgwatch.model.host import NodeInfo
from cgwatch.model.survey import KubeletPolicy, Survey
from cgwatch.rules.wishes import parse_plan, propose
from cgwatch.topics.shared.landing.plan import predict
from tests.support.resizes import MI, running, web
from tools.support.pods import resources
from tools.support.scenario import Scenario


@pytest.fixture
def verify(cgwatch, capture):
    def run(*args, node="resize-faults"):
        return cgwatch("verify", "--root", capture(node) / "root", "--pods", capture(node) / "pods.json", *args)

    return run


@pytest.mark.parametrize(
    ("pod", "status", "findings"),
    [
        ("oom-loop", 1, [("ResizeNotLanded", None)]),
        ("reverted", 1, [("ResizeNotLanded", None)]),
        ("burst-blocked", 1, [("ResizeBlocked", "cpu-burst")]),
        ("shrink", 1, [("ResizeBlocked", "memory-usage")]),
        ("infeasible", 1, [("ResizeInfeasible", None)]),
        ("deferred", 3, [("ResizeDeferred", None)]),
        *((name, 0, []) for name in ("resize-demo", "best-effort", "mixed", "odd-numbers", "pod-level", "sidecars")),
    ],
)
def test_each_pod_of_a_node_with_faults(verify, pod, status, findings):
    result = verify(pod, "--wait", "-o", "json")
    assert result.status == status
    assert [(each["reason"], each["cause"]) for each in json.loads(result.out)["findings"]] == findings


@pytest.mark.parametrize("runtime", ["runc-1.1", "runc-1.4", "crun"])
@pytest.mark.parametrize("pod", ["floor", "mixed", "sidecars", "static-web-lab-node"])
def test_landed_resizes_under_each_runtime(verify, runtime, pod):
    result = verify(pod, "-o", "json", node=f"healthy-systemd-{runtime}")
    states = [each["state"] for each in json.loads(result.out)["values"] if each["container"] == "app"]
    assert (result.status, states) == (0, ["matches", "matches", "matches", "not-verifiable"])


def test_the_five_layers_stand_side_by_side(verify):
    rows = [" ".join(line.split()) for line in verify("reverted").out.splitlines()]
    assert "app CPU limit 600m - 600m 600m 300m 300m differs" in rows
    (row, *_) = json.loads(verify("deferred", "-o", "json").out)["values"][1:]
    assert [row[key] for key in ("value", "spec", "allocated", "status")] == ["cpu-request", 1900, 50, 50]
    assert row["pod_cgroup"]["value"] == row["container_cgroup"]["value"] == 2


def test_what_cannot_be_seen_is_status_2(verify):
    assert verify("web", node="driver-mismatch").status == 2
    assert verify("finished", node="healthy-systemd-crun").status == 2


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["nobody"], "no pod nobody"),
        (["mixed", "-c", "nobody"], "no container nobody"),
        (["mixed", "--plan", "cpu=1"], "choose a container with -c: app, unlimited"),
        (["shrink", "--plan", "gpu=1"], "'gpu' is not cpu"),
        (["shrink", "--plan", ""], "'' is not cpu"),
        (["shrink", "--plan", "cpu=fast"], "'fast' is not a quantity"),
        (["shrink", "--plan", "cpu=-1"], "not above zero"),
        (["shrink", "--plan", "memory=9e99"], "too large"),
        (["shrink", "--plan", "cpu=1,cpu=2"], "given twice"),
        (["shrink", "--plan", "cpu=1", "--wait"], "not allowed with"),
    ],
)
def test_bad_usage_is_one_line(verify, args, words):
    result = verify(*args)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert words in result.err


@pytest.mark.parametrize(
    ("pod", "plan", "status", "outcome", "cause"),
    [
        ("resize-demo", "cpu=900m", 0, "landed", None),
        ("resize-demo", "cpu=900m,memory=256Mi", 0, "restart", "resize-policy"),
        ("resize-demo", "cpu=1900m", 3, "deferred", "room"),
        ("resize-demo", "cpu=100", 1, "infeasible", "room"),
        ("resize-demo", "limits.cpu=900m", 1, "rejected", "qos-class"),
        ("best-effort", "requests.memory=1Mi", 1, "rejected", "qos-class"),
        ("odd-numbers", "requests.cpu=200m", 1, "rejected", "above-limit"),
        ("shrink", "memory=90Mi", 1, "blocked", "memory-usage"),
        ("shrink", "memory=100Mi", 0, "landed", None),
        ("burst-blocked", "cpu=499m", 1, "blocked", "cpu-burst"),
        ("burst-blocked", "cpu=500m", 0, "landed", None),
        ("oom-loop", "memory=1Gi", 1, "not-landed", "container-down"),
    ],
)
def test_plans(verify, pod, plan, status, outcome, cause):
    result = verify(pod, "--plan", plan, "-o", "json")
    document = json.loads(result.out)
    assert (result.status, document["outcome"]) == (status, outcome)
    assert [each["cause"] for each in document["predictions"]][:1] == ([cause] if cause else [])


@pytest.mark.parametrize(
    ("level", "outcome"), [("*.scope/cpu.max.burst", "landed"), ("*.scope/container/cpu.max.burst", "blocked")]
)
def test_under_crun_only_the_burst_of_its_child_blocks(cgwatch, capture, tmp_path, level, outcome):
    node = shutil.copytree(capture("healthy-systemd-crun"), tmp_path / "node", symlinks=True)
    for file in node.rglob(level):
        file.write_text("15000\n")
    inputs = ("--root", node / "root", "--pods", node / "pods.json")
    result = cgwatch(
        "verify", *inputs, "mixed", "-c", "app", "--plan", "requests.cpu=50m,limits.cpu=100m", "-o", "json"
    )
    assert json.loads(result.out)["outcome"] == outcome


def test_an_odd_limit_on_cgroup_v1_gets_advice(verify):
    def notes(plan, node, pod="web"):
        return " ".join(json.loads(verify(pod, "--plan", plan, "-o", "json", node=node).out)["notes"])

    assert "Use 4100m." in notes("cpu=4096m", "healthy-cgroup-v1")
    assert "Use" not in notes("cpu=4100m", "healthy-cgroup-v1") + notes("cpu=4096m", "healthy-systemd-crun", "floor")


def foretold(node, plan):
    node.tick()
    (view,) = node.engine.node.pods.values()
    result = predict(propose(view.pod, None, parse_plan(plan)), view, node.engine.node)
    return result.outcome, [each.cause for each in result.predictions]


@pytest.mark.parametrize(
    ("version", "restarts", "expected"),
    [
        ("v1.33.4-gke.100", False, ("rejected", ["version", "memory-usage"])),
        ("v1.33.4", True, ("restart", ["resize-policy"])),
        ("v1.34.0", False, ("blocked", ["memory-usage"])),
    ],
)
def test_a_memory_decrease_by_version_and_policy(version, restarts, expected):
    pod = web()
    pod["spec"]["containers"][0]["resizePolicy"] = [
        {"resourceName": "memory", "restartPolicy": "RestartContainer"}
    ] * restarts
    node = running(pod)
    node.frame.node_info = NodeInfo(kubelet_version=version)
    for level in ("app", None):
        node.set("web", level, memory_current_bytes=150 * MI)
    assert foretold(node, "memory=100Mi") == expected


def test_the_kubelets_managers_make_a_resize_infeasible():
    node = running(web((None, 2000), (None, 64 * MI)))
    node.set("web", memory_current_bytes=MI)
    node.frame.survey = Survey(
        kubelet_policy=KubeletPolicy(cpu_manager_policy="static", memory_manager_policy="Static")
    )
    assert foretold(node, "cpu=1,memory=32Mi") == ("infeasible", ["cpu-manager", "memory-manager"])


@pytest.mark.parametrize(
    ("plan", "outcome", "causes"),
    [("limits.memory=300Mi", "landed", []), ("requests.memory=16Mi", "infeasible", ["swap"])],
)
def test_with_swap_only_a_change_of_the_memory_request_is_refused(cgwatch, tmp_path, plan, outcome, causes):
    node = running(web())
    node.set("web", memory_current_bytes=MI, memory_swap_max_bytes=8 * MI)
    node.tick(12)

    result = cgwatch("verify", "web", "--plan", plan, "--from", node.save(tmp_path / "node.cgw"), "-o", "json")

    found = json.loads(result.out)
    assert (found["outcome"], [each["cause"] for each in found["predictions"]]) == (outcome, causes)


def with_finished_init(init_bytes, generation):
    declared, sized = web(generation=generation), resources((100, 500), (32 * MI, init_bytes))
    declared["spec"]["initContainers"] = [{"name": "migrate", "image": "app:1", "resources": sized}]
    ended = {"terminated": {"exitCode": 0, "reason": "Completed"}}
    declared["status"]["initContainerStatuses"] = [{"name": "migrate", "state": ended, "resources": sized}]
    return declared


@pytest.mark.parametrize(("pod_bytes", "reasons"), [(200 * MI, []), (300 * MI, []), (150 * MI, ["ResizeNotLanded"])])
def test_more_memory_for_a_finished_init_container_is_no_fault_if_the_rest_fits(cgwatch, tmp_path, pod_bytes, reasons):
    node = Scenario()
    node.add(with_finished_init(512 * MI, generation=2))
    node.set("web", None, memory_max_bytes=pod_bytes, cpu_quota_us=50_000, cpu_weight=4)
    node.tick(20)

    result = cgwatch("check", "--from", node.save(tmp_path / "node.cgw"), "-o", "json")

    assert [each["reason"] for each in json.loads(result.out)["findings"]] == reasons


def test_unknown_usage_or_room_is_not_a_yes():
    assert foretold(running(web()), "memory=100Mi,requests.memory=64Mi") == ("unknown", ["room", "memory-usage"])
