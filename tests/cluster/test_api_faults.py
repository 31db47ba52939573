"""The real agent, on this machine's cgroups, while a real API server has a bad day."""

import json
import os
import shutil
import signal
from types import SimpleNamespace

import pytest

from tools.lab.isolation.proxy import Proxy
from tools.lab.kube import unique
from tools.support.agent import AgentProcess, get
from tools.support.api_node import ApiNode
from tools.support.pods import container, pod
from tools.support.real_node import RealNode
from tools.support.waiting import wait_for

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="making cgroups needs root")


@pytest.fixture
def world(control_plane, tmp_path):
    """A node with one pod, and an agent that reaches the API through a proxy, with a token in a file."""
    name = unique("node")
    control_plane.kubectl("create", "serviceaccount", name)
    control_plane.kubectl("create", "clusterrole", name, "--verb=get,list,watch", "--resource=pods,nodes")
    binding = ("clusterrolebinding", name, f"--clusterrole={name}", f"--serviceaccount=default:{name}")
    control_plane.kubectl("create", *binding)
    token_file, kubeconfig = tmp_path / "token", tmp_path / "kubeconfig"
    token_file.write_text(control_plane.token("default", name))
    config = json.loads(control_plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"tokenFile": str(token_file)}
    kubeconfig.write_text(json.dumps(config))
    api_node = ApiNode(control_plane.kubeconfig, name)

    with RealNode(tmp_path) as node, Proxy(control_plane, kubeconfig) as proxy:

        def add(prefix):
            pod_name = node.add(api_node.create(limited(f"{prefix}-{name}", 200)))["metadata"]["name"]
            node.start(pod_name, ["sleep", "600"])
            return pod_name

        web = add("web")
        args = (
            "--cgroup-root",
            node.root,
            "--kubeconfig",
            proxy.kubeconfig,
            "--node-name",
            name,
            "--interval",
            "200ms",
        )
        with AgentProcess(*args) as agent:
            wait_for(lambda: pods_of(agent) == {web}, "the pod")
            yield SimpleNamespace(**locals())
            assert get(f"{agent.url}/healthz")[0] == 200


def limited(name, millicores):
    return pod(name, container(cpu=(100, millicores)))


def pods_of(agent):
    report = agent.report()
    return report["node"]["pod_data"] == "live" and {each["pod"] for each in report["containers"]}


def set_kernel_limit(world, millicores):
    for level in (None, "app"):
        world.node.cgroups.set_quota(world.node.path(world.web, level), millicores)


def wait_stale(agent, cause):
    wait_for(lambda: cause in (agent.report()["node"]["pod_data_error"] or ""), f"stale pods: {cause}", 120)
    assert (agent.value("cgwatch_pod_data_stale"), get(f"{agent.url}/healthz")[0]) == (1, 200)


def test_pod_events_that_trail_the_kernel_give_no_finding(world):
    world.proxy.flowing["pods"].clear()
    world.api_node.resize(limited(world.web, 400))
    set_kernel_limit(world, 400)
    wait_for(lambda: any(path.endswith(f"/pods/{world.web}") for _, path in world.proxy.requests), "a GET of the pod")
    world.agent.wait_sweeps(10)
    world.proxy.flowing["pods"].set()
    world.agent.wait_sweeps(35)
    assert (world.agent.alarms(), world.agent.report()["pending"]) == (set(), [])
    assert sum("watch=true" in path for _, path in world.proxy.requests) == 1


def test_one_refused_get_is_asked_again_while_the_watch_is_quiet(world):
    refused = []

    class Once(world.proxy.RequestHandlerClass):
        def do_GET(self):  # noqa: N802
            if self.path.endswith(f"/pods/{world.web}") and not refused:
                refused.append(self.path)
                self.send_error(503)
            else:
                self.forward()

    world.proxy.flowing["pods"].clear()
    world.proxy.RequestHandlerClass = Once
    set_kernel_limit(world, 400)
    wait_for(world.agent.alarms, "the drift")
    world.agent.wait_sweeps(35)  # past the grace time
    assert (len(refused), world.agent.log("pod data is stale")) == (1, [])


def test_killed_and_restarted_with_its_history_gone(world, control_plane):
    control_plane.apiserver.kill()
    wait_stale(world.agent, "no answer from the API server")
    set_kernel_limit(world, 400)
    wait_for(lambda: world.agent.value("cgwatch_container_cpu_limit_cores") == 0.4, "the kernel's new limit")
    world.agent.wait_sweeps(35)

    os.kill(world.agent.pid, signal.SIGSTOP)
    control_plane.restart()
    world.api_node.delete(world.web)
    new = world.add("new")
    control_plane.restart()  # it keeps no events from before its start
    os.kill(world.agent.pid, signal.SIGCONT)
    wait_for(lambda: pods_of(world.agent) == {new}, "the pods as they are now", 120)
    assert world.agent.alarms() == set()


def test_etcd_is_restored_from_a_backup(world, control_plane, tmp_path):
    """The agent resumes from a version that the server has yet to reach, which is accepted in silence."""
    data = control_plane.directory / "etcd"
    control_plane.etcd.freeze()
    shutil.copytree(data, tmp_path / "backup")
    control_plane.etcd.thaw()
    for number in range(300):
        world.api_node.api.patch(
            f"/api/v1/nodes/{world.name}", {"metadata": {"labels": {"n": str(number)}}}, dict, "merge"
        )
    lost = world.add("lost")
    wait_for(lambda: pods_of(world.agent) == {world.web, lost}, "the pod that the backup lacks")

    os.kill(world.agent.pid, signal.SIGSTOP)  # so that it sees one broken connection, and no outage
    control_plane.stop()
    shutil.rmtree(data)
    shutil.copytree(tmp_path / "backup", data)
    control_plane.etcd.start()
    control_plane.restart()
    new = world.add("new")
    os.kill(world.agent.pid, signal.SIGCONT)
    wait_for(lambda: pods_of(world.agent) == {world.web, new}, "the pods as they are now", 120)
    assert world.agent.alarms() == set()


@pytest.mark.slow
def test_frozen(world, control_plane):
    control_plane.apiserver.freeze()
    try:
        set_kernel_limit(world, 400)
        wait_stale(world.agent, "timed out")
        assert world.agent.alarms() == set()
    finally:
        control_plane.apiserver.thaw()
    wait_for(world.agent.alarms, "the drift, now that it can be confirmed", 180)


@pytest.mark.slow
def test_refused_then_let_in_with_a_rotated_token(world, control_plane):
    class Busy(world.proxy.RequestHandlerClass):
        def do_GET(self):  # noqa: N802
            self.send_response(429)
            self.send_header("Retry-After", "1")
            self.end_headers()

    forward, world.proxy.RequestHandlerClass = world.proxy.RequestHandlerClass, Busy
    control_plane.kubectl("delete", "clusterrolebinding", world.name)
    control_plane.restart()
    set_kernel_limit(world, 400)
    wait_stale(world.agent, "(429)")
    world.proxy.RequestHandlerClass = forward
    wait_stale(world.agent, "(403)")
    for verb in ("delete", "create"):
        control_plane.kubectl(verb, "serviceaccount", world.name)
    wait_stale(world.agent, "(401)")

    control_plane.kubectl("create", *world.binding)
    world.api_node.resize(limited(world.web, 400))
    world.token_file.write_text(control_plane.token("default", world.name))
    wait_for(lambda: pods_of(world.agent) == {world.web}, "fresh pods", 120)
    assert world.agent.alarms() == set()
