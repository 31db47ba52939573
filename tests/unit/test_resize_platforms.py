"""Resizes and limits under the runtimes, plugins, kernels and Kubernetes releases that the lab does not have."""

import pytest

from cgwatch.model.host import NodeInfo
from cgwatch.model.survey import KubeletPolicy, Survey
from cgwatch.rules.platforms import parse_version
from cgwatch.rules.wishes import parse_plan, propose
from cgwatch.topics.resize.landing import judge
from cgwatch.topics.shared.landing.layers import compare
from cgwatch.topics.shared.landing.plan import predict
from tests.support.resizes import MI, done, patched, running, seen, web
from tools.support.pods import container, pod, resources


def found(node, ticks=20):
    return [(each.reason, each.cause, each.severity) for each in node.tick(ticks).findings]


def view_of(node):
    return next(view for view in node.engine.node.pods.values() if view.subject.pod == "web")


def outcome(node):
    view = view_of(node)
    return judge(view, node.engine.node, compare(view, node.engine.node)).outcome


def late(manifest, level="app", others=(), **values):
    """A node on which these values were there before we looked."""
    node = running(*others)
    node.add(manifest)
    node.set("web", level, **values)
    return node


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("v1.33.4-gke.1134000", (1, 33, 4)),
        ("containerd://2.1.9+unknown", (2, 1, 9)),
        ("cri-o://1.36", (1, 36)),
        ("", None),
    ],
)
def test_versions(text, version):
    assert parse_version(text) == version


def test_a_best_effort_pod_has_the_least_weight_whatever_its_overhead():
    manifest = pod("web")
    manifest["spec"]["overhead"] = {"cpu": "250m", "memory": "160Mi"}
    assert found(late(manifest, None, cpu_weight=1)) == []


@pytest.mark.parametrize("values", [{"cpu_weight": 1, "cpu_idle": 1}, {"cpu_weight": 0}])
@pytest.mark.parametrize("level", ["app", None])
def test_cpu_idle_takes_the_place_of_the_weight(level, values):
    node = running(web(cpu=(500, 900)))
    node.set("web", level, **values)
    assert found(node) == []
    assert node.report.skipped == ()


@pytest.mark.parametrize("field", ["cpu_weight", "memory_max_bytes", "cpu_quota_us"])
def test_a_value_that_a_container_was_created_with_is_no_drift_until_it_changes(field):
    node = running()
    node.tick(30)
    node.add(web(started_wall_s=node.frame.wall_s - 2))
    node.set("web", **{field: 8192})
    assert found(node) == []
    node.set("web", **{field: 4096})
    assert [reason for reason, _, _ in found(node)] == ["LimitDrift"]


@pytest.mark.parametrize(
    ("values", "image", "severity"),
    [
        ({"cpu_weight": 900}, "app:1", "info"),
        ({"memory_max_bytes": 100 * MI}, "app:1", "warning"),
        ({"memory_max_bytes": 100 * MI}, "ghcr.io/containers/nri-plugins/nri-memory-qos:v0.9", "info"),
        ({"memory_max_bytes": 100 * MI}, "newrelic/nri-kubernetes:3", "warning"),
    ],
)
def test_a_value_that_differed_before_we_looked_may_be_a_plugins(values, image, severity):
    neighbour = pod("neighbour")
    neighbour["spec"]["containers"][0]["image"] = image
    assert found(late(web(), others=[neighbour], **values)) == [("LimitDrift", None, severity)]


def test_under_crio_the_status_would_show_a_plugins_change():
    node = late(web(), memory_max_bytes=100 * MI)
    node.frame.node_info = NodeInfo(runtime_version="cri-o://1.34.1")
    assert found(node) == [("LimitDrift", None, "critical")]


@pytest.mark.parametrize("overhead", [0, 13])
@pytest.mark.parametrize("cpu_limit", [417, 500])
def test_what_a_deferred_pod_level_resize_leaves_alone_is_not_refused(cpu_limit, overhead):
    """The status of 1.36 is read from the pod's cgroup, so it has the overhead and the rounding."""
    held = -(-(cpu_limit + overhead) // 10) * 10
    manifest = pod("web", container(), pod_resources=resources((100, cpu_limit), (32 * MI, 100_000_000)))
    memory_bytes = 100_000_000 + overhead * MI
    if overhead:
        manifest["spec"]["overhead"] = {"cpu": f"{overhead}m", "memory": f"{overhead}Mi"}
    manifest["status"] |= {
        "resources": resources((100, held), (32 * MI, memory_bytes // 4096 * 4096)),
        "allocatedResources": {"cpu": f"{100 + overhead}m", "memory": f"{32 + overhead}Mi"},
    }
    node = running(manifest)
    node.set("web", None, cpu_quota_us=held * 100, memory_max_bytes=memory_bytes // 4096 * 4096)
    manifest["spec"]["resources"]["requests"]["cpu"] = "400m"
    manifest["metadata"]["generation"] = 2
    node.declare(seen(manifest, "Pending", "Deferred"))
    assert [reason for reason, _, _ in found(node)] == ["ResizeDeferred"]


def guaranteed(cpus, **metadata):
    return pod("web", container(cpu=(cpus * 1000,) * 2, memory=(64 * MI,) * 2), **metadata)


@pytest.mark.parametrize(
    ("annotations", "quota", "quiet"),
    [
        ({"cpu-shared.crio.io/app": "enable"}, "max", True),
        ({"cpu-shared.crio.io/app": "enable"}, 300_000, True),
        ({"cpu-load-balancing.crio.io": "disable"}, "max", True),
        ({"cpu-load-balancing.crio.io/other": "disable"}, "max", False),
        ({}, "max", False),
    ],
)
def test_crios_annotations_mean_exclusive_cpus(annotations, quota, quiet):
    node = running(guaranteed(1, annotations=annotations), pod("other", container(cpu=(100, 200))))
    node.set("web", cpu_quota_us=quota, cpuset="0-2")
    assert (found(node) == []) == quiet


@pytest.mark.parametrize(
    ("cpuset", "manager", "landed"),
    [("1-2", None, False), ("1-2", "static", False), ("1-3", "static", True), ("0-3", None, True)],
)
def test_exclusive_cpus_must_follow_a_resize(cpuset, manager, landed):
    node = running(guaranteed(2))
    node.frame.survey = Survey(kubelet_policy=KubeletPolicy(cpu_manager_policy=manager))
    node.add(guaranteed(3, generation=2))
    node.set("web", cpuset=cpuset)
    assert found(node) == ([] if landed else [("ResizeNotLanded", "cpuset", "warning")])
    assert outcome(node) == ("landed" if landed else "failed")
    assert [receipt.outcome for receipt in node.receipts] == [outcome(node)]
    assert landed or "it can use 2 CPUs" in node.report.findings[0].message


def test_a_shared_pool_smaller_than_a_burstable_limit_is_no_fault():
    node = running(web())
    node.add(done(patched(web(), cpu=(100, 3000))))
    node.set("web", cpuset="0-1")
    assert found(node) == []


def memory_high(limit_mi, factor=0.9):
    return int((32 + factor * (limit_mi - 32)) * MI) // 4096 * 4096


@pytest.mark.parametrize("saw_the_resize", [True, False])
@pytest.mark.parametrize(
    ("high_bytes", "landed"),
    [(memory_high(200), False), (memory_high(400), True), (memory_high(400, 0.8), True), ("max", True)],
)
def test_memory_high_must_follow_a_resize(high_bytes, landed, saw_the_resize):
    node = running(*[web()] * saw_the_resize)
    node.add(done(patched(web(), memory=(32 * MI, 400 * MI))))
    node.set("web", memory_high_bytes=high_bytes)
    assert found(node) == ([] if landed else [("ResizeNotLanded", "memory-high", "warning")])
    assert outcome(node) == ("landed" if landed else "failed")


def test_a_memory_high_that_a_cpu_resize_did_not_touch_is_not_its_fault():
    node = running(web())
    node.set("web", memory_high_bytes=50 * MI)
    node.add(done(patched(web(), cpu=(100, 900))))
    assert found(node) == []


def plan_while_down(version):
    manifest = web()
    node = running(manifest)
    manifest["status"]["containerStatuses"][0]["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}
    node.declare(manifest)
    node.frame.node_info = NodeInfo(kubelet_version=version, allocatable_millicores=4000, allocatable_bytes=1 << 33)
    node.tick()
    view = view_of(node)
    return predict(propose(view.pod, None, parse_plan("memory=400Mi")), view, node.engine.node)


@pytest.mark.parametrize(
    ("version", "lands"),
    [
        ("v1.34.12", False),
        ("v1.35.8", False),
        ("v1.35.9", True),
        ("v1.36.3", False),
        ("v1.36.4-eks-1", True),
        ("v1.37.0", True),
    ],
)
def test_which_releases_resize_a_pod_whose_container_is_down(version, lands):
    assert plan_while_down(version).outcome == ("landed" if lands else "not-landed")


def test_a_release_newer_than_the_table_is_judged_leniently_and_says_so():
    assert "newer than cgwatch knows" in " ".join(plan_while_down("v1.45.0").notes)
    node = late(done(patched(web(), memory=(32 * MI, 400 * MI))), None, memory_max_bytes=200 * MI)
    node.frame.node_info = NodeInfo(kubelet_version="v1.45.0")
    assert found(node) == [("ResizeNotLanded", None, "warning")]
    assert "newer than cgwatch knows" in node.report.findings[0].message
