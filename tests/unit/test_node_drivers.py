"""CgroupDriverMismatch: what is proof, what is only a warning, and what is nothing."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from cgwatch.model.frame import PodFeed
from tests.support.distributions import SHAPES, SNAP, write_shape
from tests.support.node_files import NodeFiles
from tests.support.scripted_node import ScriptedNode, configured

REASON = "CgroupDriverMismatch"
PROVEN = [(REASON, "misplaced", "critical")]
KUBELET_FILE = "/var/lib/kubelet/config.yaml"


def drivers(node):
    return node.report.kubelet_driver, node.report.runtime_driver


@pytest.mark.parametrize("api", [True, False])
@pytest.mark.parametrize("driver", ["systemd", "cgroupfs"])
def test_a_healthy_node_is_decided_at_once_without_any_configuration(driver, api):
    node = ScriptedNode(driver, api)
    node.start("web")
    assert node.run(1) == []
    assert (drivers(node), node.undecided(), node.report.pending) == ((driver, driver), set(), set())


@pytest.mark.parametrize("api", [True, False])
def test_a_stray_with_processes_is_proof_within_a_short_check(api):
    node = ScriptedNode(api=api)
    node.start("old")
    node.daemons(setting=None if api else configured("cgroupfs"))
    node.start("web", "stray")
    assert node.run(7) == PROVEN
    assert drivers(node) == ("systemd", "cgroupfs")


def test_the_fix_names_the_file_and_key():
    node = ScriptedNode()
    node.daemons(setting=configured("cgroupfs", "/etc/containerd/conf.d/gpu.toml", "some.key"))
    node.start("web", "stray")
    node.run()
    assert node.report.findings[0].fix.text.startswith("Set some.key to true in /etc/containerd/conf.d/gpu.toml")


def test_an_empty_stray_and_a_tree_of_the_other_driver_prove_nothing():
    node = ScriptedNode(api=False)
    node.start("web")
    node.start("dead", "stray", populated=False)
    node.start("older", top=node.kubepods("cgroupfs"), populated=False)
    assert node.run() == []
    assert drivers(node) == ("systemd", "systemd")


@pytest.mark.parametrize("pod_data", ["live", "stale"])
def test_a_cluster_that_a_privileged_pod_runs_is_not_this_node(pod_data):
    node = ScriptedNode()
    node.frame.pod_feed = PodFeed(pod_data)
    node.start("ci")
    node.start("inner", top=node.kubepods("cgroupfs", below="/kubelet"), known=False)
    node.start("inner-stray", "stray", known=False)
    assert node.run() == []
    assert drivers(node) == ("systemd", "systemd")


def test_a_pod_that_picks_a_wrong_handler_cannot_have_the_node_tainted():
    node = ScriptedNode()
    node.daemons(setting=configured("systemd"), handlers={"gpu": configured("cgroupfs", key="gpu.key")})
    node.start("web")
    assert node.run() == [(REASON, "handler", "info")]
    node.start("train", "stray", runtime_class="gpu")
    assert node.run() == [(REASON, "handler", "warning")]
    assert node.report.findings[0].evidence["key"] == "gpu.key"
    assert drivers(node) == ("systemd", "systemd")


def test_a_stray_whose_pod_is_not_known_yet_proves_nothing():
    node = ScriptedNode()
    node.daemons(started_newest_container=True)
    node.start("web")
    node.start("train", "stray", runtime_class="gpu")
    pods, node.frame.pods, node.frame.pod_feed = node.frame.pods, [], PodFeed("stale")
    assert node.run() == [(REASON, "handler", "warning")]
    node.frame.pods, node.frame.pod_feed = pods, PodFeed("live")
    assert node.run() == [(REASON, "handler", "warning")]


def test_a_proof_outlives_its_containers_until_the_runtime_restarts():
    node = ScriptedNode()
    node.start("agent")
    node.daemons(started_newest_container=True)
    stray = node.start("web", "stray")
    node.run()
    node.stop(stray)
    assert node.run(600) == PROVEN
    assert drivers(node) == ("systemd", "cgroupfs")
    node.daemons(pid=12, setting=configured("cgroupfs"))
    assert node.run(60) == PROVEN
    node.daemons(pid=13, setting=None)
    assert node.run(60) == []


@pytest.mark.parametrize("seen_before_the_restart", [True, False])
def test_a_mended_runtime_is_not_blamed_for_containers_that_outlived_its_restart(seen_before_the_restart):
    node = ScriptedNode()
    node.start("agent")
    stray = node.start("web", "stray")
    if seen_before_the_restart:
        node.daemons(started_newest_container=True)
        node.run()
    node.daemons(pid=12, started_newest_container=False)
    assert node.run() == PROVEN
    node.stop(stray)
    assert node.run(60) == []


def test_a_proof_ends_when_it_is_the_kubelet_that_was_changed():
    node = ScriptedNode()
    node.daemons(started_newest_container=True, setting=configured("cgroupfs"))
    stray = node.start("web", "stray")
    assert node.run() == PROVEN
    node.stop(stray)
    node.daemons({"pid": 20})
    node.pod_cgroup("web", top=node.kubepods("cgroupfs"))
    assert node.run(60) == []


def test_old_strays_are_only_a_warning_once_new_containers_are_placed_properly():
    node = ScriptedNode()
    node.start("web", "stray")
    assert node.run() == PROVEN
    node.start("new")
    assert node.run() == [(REASON, "left-over", "warning")]


def test_docker_with_cgroupfs_under_a_systemd_kubelet():
    node = ScriptedNode()
    node.daemons(name="docker")
    node.start("web", "bare")
    assert node.run() == PROVEN
    assert "native.cgroupdriver" in node.report.findings[0].fix.text


@pytest.mark.parametrize(
    ("kubelet", "runtime", "name"), [("cgroupfs", "systemd", "containerd"), ("systemd", "cgroupfs", "crio")]
)
def test_where_no_pod_starts_the_proof_is_empty_pods_and_the_configuration(kubelet, runtime, name):
    node = ScriptedNode(kubelet, api=False)
    node.daemons({"settled": False}, name=name, setting=configured(runtime))
    node.pod_cgroup("web")
    assert node.run() == [(REASON, "configuration", "warning")]
    node.daemons({"settled": True})
    assert node.run() == [(REASON, "nothing-starts", "critical")]
    assert drivers(node) == (kubelet, runtime)


def test_empty_pods_alone_are_undecided():
    node = ScriptedNode("cgroupfs")
    node.pod_cgroup("web")
    assert (node.run(), node.undecided()) == ([], {REASON})


def test_a_drained_node_is_judged_by_its_configuration():
    node = ScriptedNode()
    node.daemons(setting=configured("systemd"))
    assert (node.run(), node.undecided()) == ([], set())


@pytest.mark.parametrize(("version", "expected"), [("2.1.0", []), (None, []), ("1.7.24", ["info"])])
def test_a_kubelet_that_took_its_driver_from_the_runtime_is_healthy(version, expected):
    node = ScriptedNode()
    node.daemons({"setting": configured("cgroupfs", KUBELET_FILE)}, setting=configured("systemd"), version=version)
    node.start("web")
    assert [severity for _, _, severity in node.run()] == expected


@pytest.mark.parametrize(("edited", "expected"), [(False, []), (True, [(REASON, "configuration", "info")])])
def test_what_the_running_runtime_does_ranks_above_its_file(edited, expected):
    node = ScriptedNode()
    node.daemons(setting=configured("cgroupfs"), started_newest_container=True, edited=edited)
    node.start("web")
    assert node.run() == expected


def test_a_machine_without_a_kubelet_has_no_fault():
    node = ScriptedNode(driver=None, api=False)
    node.daemons(setting=configured("cgroupfs"))
    node.set_survey(kubelet=None)
    assert (node.run(), drivers(node)) == ([], (None, "cgroupfs"))


@pytest.mark.parametrize("others", [[], ["web"]])
@pytest.mark.parametrize("setting", [None, "systemd"])
@pytest.mark.parametrize("api", [True, False])
def test_one_sandbox_outside_its_pod_is_a_warning_with_the_sandboxs_fix(api, setting, others):
    node = ScriptedNode(api=api)
    node.daemons(setting=setting and configured(setting), started_newest_container=True)
    for name in others:
        node.start(name)
    node.start("vm", "stray", runtime_class="kata-qemu")
    assert node.run() == [(REASON, "handler", "warning")]
    assert "sandbox_cgroup_only=true" in node.report.findings[0].fix.text


def test_a_node_that_runs_one_runtime_class_alone_is_not_proven_broken():
    node = ScriptedNode()
    for name in ("a", "b", "c"):
        node.start(name, "stray", runtime_class="gvisor")
    assert node.run() == [(REASON, "handler", "warning")]
    assert "systemd-cgroup" in node.report.findings[0].fix.text


def test_a_pod_that_picks_its_handler_by_annotation_cannot_have_the_node_tainted():
    node = ScriptedNode()
    node.start("web")
    node.start("guest", "stray")
    node.frame.pods[-1] = replace(node.frame.pods[-1], annotations={"io.kubernetes.cri.untrusted-workload": "true"})
    assert node.run() == [(REASON, "handler", "warning")]


def test_a_runtime_restarted_with_the_right_file_leaves_only_pods_to_recreate():
    node = ScriptedNode()
    node.daemons(setting=configured("cgroupfs"), started_newest_container=True)
    node.start("web", "stray")
    assert node.run() == PROVEN
    node.daemons(pid=12, setting=configured("systemd"), started_newest_container=False)
    assert node.run(60) == [(REASON, "left-over", "warning")]
    assert node.report.findings[0].fix.command == "kubectl delete pod -n default web"


def test_after_a_restart_with_an_unreadable_file_the_pods_that_hold_the_taint_are_named(cgwatch):
    recording = Path(__file__).parents[1] / "fixtures/recordings/mended-still-tainted.cgw"
    (finding,) = json.loads(cgwatch("check", "--from", recording, "-ojson").out)["findings"]
    assert "cgwatch/cgwatch-mghb4" in finding["message"]
    assert finding["fix"]["text"].startswith("If containerd is mended, recreate those pods")


@pytest.mark.parametrize(
    ("driver", "expected"), [("cgroupfs", []), ("systemd", [("nothing-starts", "critical")])], ids=["healthy", "broken"]
)
def test_microk8s_beside_another_containerd(cgwatch, tmp_path, driver, expected):
    node, shape = NodeFiles(tmp_path), SHAPES["microk8s"]
    write_shape(node, shape)
    works, pod = driver == "cgroupfs", f"/kubepods/pod{'a' * 32}"
    if not works:
        options = '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]\nSystemdCgroup = true\n'
        node.write(shape.runtime_file, shape.files[shape.runtime_file] + options)
    for path in ("/kubepods", pod, *([f"{pod}/{'b' * 64}"] if works else [])):
        node.cgroup(path, populated=works)
    findings = json.loads(cgwatch("check", "--scope=node", f"--root={tmp_path}", "-ojson").out)["findings"]
    assert [(each["cause"], each["severity"]) for each in findings] == expected
    assert all(f"--cgroup-driver to systemd in {SNAP}/7394/args/kubelet" in each["fix"]["text"] for each in findings)
