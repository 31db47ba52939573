"""`kubectl cgwatch fix` from end to end, quickly enough for every run.

The API server, kubectl, the agent and this machine's cgroups are real. The test plays the kubelet and the port-forward.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

from tests.support.laptop import install_programs, write_program
from tests.support.resizes import done
from tools.lab.host import wait_for
from tools.lab.tools import client
from tools.support import pods as made
from tools.support.real_node import CGWATCH, RealNode

from .fixing.cuts import Pause, Relay
from .test_plugin_fleet import AGENT_LABELS, KUBECTL, Fleet, _api_port

# It needs 250m, and under less it is busy all the time, like a program that needs a whole core.
SERVER = """
import time
due_s = time.monotonic()
while True:
    due_s = max(due_s + 0.02, time.monotonic() - 1)
    time.sleep(max(0, due_s - time.monotonic()))
    end_s = time.process_time() + 0.005
    while time.process_time() < end_s:
        pass
"""
NAMES = ("web-a", "web-b")


class Host(Fleet):
    def __init__(self, plane, directory, stack):
        self.plane, self.directory = plane, directory
        for name in ("cgwatch", "shop"):
            plane.create_namespace(name)
        self.create(made.pod("agent-a", made.container("agent"), namespace="cgwatch", labels=AGENT_LABELS), "a")
        self.node = stack.enter_context(RealNode(directory))
        for name in NAMES:
            self._run(self.create(made.pod(name, made.container(cpu=(50, 100)), namespace="shop"), "a"))
            self.node.start(name, [sys.executable, "-Sc", SERVER])
        watch = (client("kubectl"), "get", "--raw=/api/v1/namespaces/shop/pods?watch=true")
        events = stack.enter_context(subprocess.Popen(watch, env=plane.environment(), stdout=subprocess.PIPE))
        kubelet = threading.Thread(target=lambda: [self._run(json.loads(line)["object"]) for line in events.stdout])
        kubelet.start()
        stack.callback(kubelet.join)
        stack.callback(events.kill)
        flags = ("--listen=127.0.0.1:0", "--api-listen=127.0.0.1:0", "--cpu-startup=0s", "--node-name=a")
        agent = stack.enter_context(plane.spawn(*CGWATCH, "run", *self.node.args, *flags))
        ports = {"a": wait_for(lambda: _api_port(agent))}
        install_programs(directory)
        write_program(directory / "kubectl", KUBECTL.format(real=str(client("kubectl")), log=os.devnull, ports=ports))
        self.environment = plane.environment(PATH=f"{directory}:{os.environ['PATH']}")

    def _run(self, pod):
        pod["status"]["containerStatuses"][0]["containerID"] = f"c://{made.container_id(pod['metadata']['uid'], 'app')}"
        self.node.add(done(pod))

    def start(self, *arguments, **environment):
        command = self.command(*arguments, "deployment/web", "-n", "shop")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(command, env=self.environment | environment, text=True, **pipes)

    def __call__(self, *arguments, stdin=""):
        with self.start(*arguments) as process:
            out, err = process.communicate(stdin)
        print(out, err)
        return process.returncode, out + err

    def limits(self):
        pods = self.plane.get("pods", namespace="shop")
        return [each["spec"]["containers"][0]["resources"]["limits"]["cpu"] for each in pods]


@pytest.fixture(scope="module")
def host(control_plane, tmp_path_factory):
    if os.geteuid():
        pytest.skip("making cgroups takes root")
    with ExitStack() as stack:
        yield Host(control_plane, tmp_path_factory.mktemp("host"), stack)


@pytest.mark.slow
def test_a_fix_that_loses_the_api_server_is_undone_from_elsewhere(host, tmp_path):
    pause = Pause(tmp_path / "shim", host.environment["PATH"], 2, "after")
    with Relay(host.plane, host.plane.kubeconfig) as relay:
        arguments = ("fix", "--set=cpu=400m", "--yes", "--duration=5s")
        with host.start(*arguments, PATH=pause.path, KUBECONFIG=str(relay.kubeconfig)) as process:
            wait_for(lambda: pause.is_held() or process.poll() is not None, "the resize", pause_s=0.2)
            relay.cut()
            pause.release()
            _, err = process.communicate()
    assert (process.returncode, "kubectl cgwatch fix --undo deployment/web --namespace=shop" in err) == (2, True), err
    assert sorted(host.limits()) == ["100m", "400m"]

    assert host("fix", "--undo", stdin="n\n")[0] == 1
    assert host("fix", "--undo", stdin="y\n")[0] == 0
    assert host.limits() == ["100m", "100m"]
    assert "cgwatch/undo" not in json.dumps(host.plane.get("pods", namespace="shop"))


@pytest.mark.slow
def test_a_terminal_that_closes_is_told_the_way_back(host):
    with host.start("fix", "--set=cpu=400m", "--yes", "--duration=5s") as process:
        while "the kernel has" not in (line := process.stdout.readline()):
            assert line, process.stderr.read()
        process.send_signal(signal.SIGHUP)
        _, err = process.communicate()
    assert "kubectl cgwatch fix --undo deployment/web --namespace=shop" in err

    assert host("fix", "--undo", "--yes")[0] == 0
    assert host.limits() == ["100m", "100m"]


def test_hidden_demand_is_found_on_one_pod_and_given_to_the_other(host):
    wait_for(lambda: "CRITICAL CPUThrottled" in host("check")[1], "the finding", pause_s=3)

    status, said = host("fix", "--yes", "--duration=5s", "--target=10%")

    (limit,) = set(host.limits())
    assert status == 0, said
    assert "CPU limit 100m to 1." in said
    assert 250 <= int(limit.removesuffix("m")) <= 500
    assert f"--limits=cpu={limit}" in said
    assert host("verify", f"--expect=cpu={limit}")[0] == 0
