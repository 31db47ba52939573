"""The node checks on this machine's real cgroups."""

import json
import shutil
import subprocess

import pytest

from cgwatch.model.settings.base import Duration
from tests.support import npd
from tools.support.pods import container, container_id, pod
from tools.support.real_node import CGWATCH
from tools.support.waiting import wait_for


def stray_name(web):
    uid = web["metadata"]["uid"]
    return f"kubepods-burstable-pod{uid.replace('-', '_')}.slice:cri-containerd:{container_id(uid, 'app')}"


def test_a_colon_named_cgroup_is_a_mismatch_only_with_a_process_and_outside_any_container(node, cgwatch):
    name = stray_name(node.add(pod("web", container(cpu=(10, 100)))))
    inside, outside = f"{node.path('web')}/{name}", f"system.slice/{name}"

    def check():
        result = cgwatch("check", "--only=CgroupDriverMismatch", "--duration=6s", "-ojson", *node.args)
        return result.status, [(each["cause"], each["severity"]) for each in json.loads(result.out)["findings"]]

    node.make(inside)
    node.make(outside)
    node.cgroups.start(inside, ["sleep", "600"])
    assert check() == (0, [])
    node.cgroups.start(outside, ["sleep", "600"])
    assert check() == (1, [("misplaced", "critical")])


def test_on_v1_the_gate_lists_a_node_js_that_is_too_old(node, cgwatch, tmp_path):
    for name, version in (("old", "18.19.0"), ("new", "22.1.0")):
        (binary := tmp_path / f"node-v{version}-linux-x64/bin/node").parent.mkdir(parents=True)
        shutil.copy(shutil.which("sleep"), binary)
        node.add(pod(name))
        node.start(name, [binary, "600"])

    def listed():
        result = cgwatch("check", "--scope=node", "--duration=4s", "-ojson", *node.args)
        return json.loads(result.out)["node"]["capabilities"]

    if node.layout.version == 2:
        assert "too_old_for_v2" not in listed()
    else:
        (entry,) = wait_for(lambda: listed()["too_old_for_v2"], "an inspection")
        assert entry.startswith("default/old/app: ")


@pytest.mark.slow
def test_the_plugin_names_a_mismatch_under_the_cpu_limit_of_node_problem_detectors_sample(node):
    node.add(pod("older"))
    node.start("older", ["sleep", "600"])  # with no process under kubepods, enforcement would be unknown
    stray = f"system.slice/{stray_name(node.add(pod('web')))}"
    node.make(stray)
    node.cgroups.start(stray, ["sleep", "600"])
    node.make("npd")
    node.cgroups.set_quota("npd", 10)
    runs = [
        node.cgroups.start("npd", [*CGWATCH, *npd.check_arguments(rule), *node.args], stdout=subprocess.PIPE, text=True)
        for rule in npd.RULES
    ]
    lines = [
        run.communicate(timeout=10 * Duration.parse(npd.MONITORS[0]["pluginConfig"]["timeout"]))[0] for run in runs
    ]
    assert [run.returncode for run in runs] == [1, 0, 0], lines
