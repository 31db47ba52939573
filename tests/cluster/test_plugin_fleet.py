"""`kubectl cgwatch` over several nodes, most of them broken.

The API server, kubectl and two agents are real. There is no kubelet, so `kubectl port-forward` alone is played.
"""

import json
import os
import pty
import re
import select
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.laptop import install_programs, write_program
from tools.lab.host import wait_for
from tools.lab.tools import client
from tools.support import pods as made
from tools.support.documents import schema_faults
from tools.support.ports import free_port
from tools.support.real_node import CGWATCH, SPIN, RealNode

KUBECTL = """
import os, sys, time
if "port-forward" not in sys.argv:
    os.execv({real!r}, ["kubectl", *sys.argv[1:]])
node = next(word for word in sys.argv if word.startswith("pod/")).removeprefix("pod/agent-")
with open({log!r}, "a") as log:
    print(os.getpid(), file=log)
if node == "refusing":
    sys.exit("error: error upgrading connection: dial tcp: \\x1b[31mno route to host")
if port := {ports!r}.get(node):
    print(f"Forwarding from 127.0.0.1:{{port}} -> 19781", flush=True)
time.sleep(600)
"""
SILENT = {
    "bare": "it has no cgwatch agent",
    "crashing": "its agent agent-crashing is not running (CrashLoopBackOff)",
    "frozen": "the agent did not answer: timed out",
    "refusing": "kubectl port-forward: error upgrading connection: dial tcp: \x1b[31mno route to host",
    "unreachable": "kubectl port-forward did not connect within 5s",
}
AGENT_LABELS = {"app.kubernetes.io/name": "cgwatch", "app.kubernetes.io/component": "agent"}


class Fleet:
    """Deployment `web` has a pod on nodes a and b, and is starved on b."""

    def __init__(self, plane, directory, stack, agent_command=CGWATCH):
        self.plane, self.directory, self.forwards = plane, directory, directory / "forwards"
        self._agent_command = agent_command
        for name in ("cgwatch", "shop"):
            plane.create_namespace(name)
        names = ("a", "b", *SILENT)
        plane.apply(*({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}} for name in names))
        for name in set(names) - {"bare"}:
            self.add_agent_pod("cgwatch", name)
        frozen = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.agents = {name: self._start_agent(name, stack) for name in ("a", "b")}
        ports = {name: wait_for(lambda agent=agent: _api_port(agent)) for name, agent in self.agents.items()}
        ports["frozen"] = frozen.getsockname()[1]
        install_programs(directory)
        write_program(
            directory / "kubectl", KUBECTL.format(real=str(client("kubectl")), log=str(self.forwards), ports=ports)
        )
        self.environment = plane.environment(PATH=f"{directory}:{os.environ['PATH']}", TERM="xterm", COLUMNS="200")

    def add_agent_pod(self, namespace, node):
        pod = made.pod(f"agent-{node}", made.container("agent"), namespace=namespace, labels=AGENT_LABELS)
        if node == "crashing":
            pod["status"]["containerStatuses"][0]["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}
        self.create(pod, node)

    def create(self, pod, node):
        """Returns it as the API server has it."""
        meta, status = pod["metadata"], pod.pop("status")
        del meta["uid"], meta["creationTimestamp"], status["qosClass"]
        meta["ownerReferences"] = [{**meta["ownerReferences"][0], "name": "web-7d9f", "apiVersion": "v1", "uid": "1"}]
        pod["spec"]["nodeName"] = node
        self.plane.apply(pod)
        patch = ("--subresource=status", "-p", json.dumps({"status": status}), "-o", "json")
        return json.loads(self.plane.kubectl("patch", "pod", meta["name"], "-n", meta["namespace"], *patch))

    def _start_agent(self, name, stack):
        (self.directory / name).mkdir()
        node = stack.enter_context(RealNode(self.directory / name))
        pod = made.pod(f"web-{name}", made.container(cpu=(20, 20)), namespace="shop", labels={"app": "web"})
        created = self.create(pod, name)
        status = created["status"]["containerStatuses"][0]
        status["containerID"] = f"containerd://{made.container_id(created['metadata']['uid'], 'app')}"
        node.add(created)
        node.start(f"web-{name}", SPIN if name == "b" else ["sleep", "600"])
        flags = ("--listen=127.0.0.1:0", "--api-listen=127.0.0.1:0", "--cpu-startup=0s")
        return stack.enter_context(
            self.plane.spawn(*self._agent_command, "run", *node.args, f"--node-name={name}", *flags)
        )

    def restart_agent(self, name, is_ready=lambda result: result.returncode != 2):
        agent = self.agents[name]
        agent.kill()
        agent.command.append(f"--api-listen=127.0.0.1:{_api_port(agent)}")
        agent.start()
        wait_for(lambda: is_ready(self("check", f"node/{name}")), "the agent")

    def command(self, *arguments):
        return [self.directory / "kubectl-cgwatch", *arguments]

    def __call__(self, *arguments):
        result = subprocess.run(self.command(*arguments), env=self.environment, capture_output=True, text=True)
        assert self.open_forwards() == 0
        return result

    def open_forwards(self):
        pids = self.forwards.read_text().split() if self.forwards.exists() else []
        return sum(Path("/proc", pid).exists() for pid in pids)


def _api_port(agent):
    found = re.search(r'"api_port": (\d+)', agent.log())
    return found and int(found[1])


@pytest.fixture(scope="module")
def fleet(control_plane, tmp_path_factory):
    with ExitStack() as stack:
        yield Fleet(control_plane, tmp_path_factory.mktemp("fleet"), stack)


@pytest.fixture(scope="module")
def stalled(fleet):
    # The output names the reason earlier, while it is only suspected.
    wait_for(lambda: fleet("check", "shop/web-b").returncode == 1, "a warning", pause_s=3)


def test_rows_of_several_nodes_make_one_table(fleet):
    top = fleet("-n", "shop", "top", "--duration=2s")
    heading, first, second = (line.split() for line in top.stdout.splitlines())
    assert (heading[-1], first[0], first[-1], second[-1], top.returncode) == ("NODE", "shop/web-b/app", "b", "a", 0)
    advice = fleet("advise", "-A", "-l", "app=web", "--duration=2s", "-o", "csv").stdout.splitlines()
    assert [line.count("web") > 0 for line in advice] == [False, True]


@pytest.mark.parametrize("target", [("svc/web",), ("service", "web"), ("deployment", "web")], ids=" ".join)
def test_targets_as_kubectl_takes_them(fleet, stalled, target):
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80}], "clusterIP": "None"}
    fleet.plane.apply(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}, namespace="shop"
    )
    result = fleet("explain", *target, "-n", "shop", "--duration=1s")
    assert (result.returncode, result.stdout.split(":")[0]) == (1, "shop/web-b/app"), result.stdout + result.stderr


def test_silent_nodes_are_named_and_the_rest_is_shown(fleet, stalled):
    result = fleet("check", "-A", "--request-timeout=5s", "-o", "json")
    document = json.loads(result.stdout)
    assert {each["node"]: each["why"] for each in document["unanswered"]} == SILENT
    assert [each["node"]["name"] for each in document["nodes"]] == ["a", "b"]
    assert [line.split()[4] for line in result.stderr.splitlines()] == [f"{name}:" for name in SILENT]
    assert "\x1b" not in result.stderr
    assert result.returncode == 1


@pytest.mark.parametrize(
    ("words", "field"),
    [
        ("check -n shop -o json", "nodes"),
        ("check -n shop --since=1m -o json", "gaps"),
        ("top -n shop --duration=1s -o json", "containers"),
        ("advise -n shop --duration=1s -o json", "workloads"),
        ("explain shop/web-b --since=1m -o json", "history"),
        ("verify shop/web-b -o json", "values"),
        ("verify shop/web-b --plan=cpu=100m -o json", "predictions"),
        ("verify deployment/web -n shop -o json-summary", "pods"),
        ("nodes --request-timeout=5s -o json", "nodes"),
        ("top node/bare -o json", "unanswered"),
        ("verify deployment/nothing -n shop -o json", "error"),
    ],
)
def test_json_fits_its_schema(fleet, stalled, words, field):
    printed = json.loads(fleet(*words.split()).stdout)
    assert field in printed
    assert not schema_faults(words.split()[0], printed)


def test_silence_is_no_all_clear(fleet):
    assert fleet("check", "node/a").returncode == 0
    for command in ("check", "top", "advise"):
        result = fleet(command, "node/bare")
        assert (result.returncode, result.stdout) == (2, "")
        assert result.stderr == "cgwatch: no answer from bare: it has no cgwatch agent\n"


def test_explain_takes_the_replica_that_suffers(fleet, stalled):
    result = fleet("explain", "deployment/web", "-n", "shop", "--duration=1s", "-o", "json")
    assert [each["pod"] for each in json.loads(result.stdout)["containers"]] == ["web-b"]
    assert "Of 2 pods, taking shop/web-b" in result.stderr


@pytest.mark.parametrize(
    ("node", "why", "field"), [("bare", "no answer from bare", "unanswered"), (None, "Insufficient cpu", "doubts")]
)
def test_a_healthy_replica_is_no_all_clear_for_one_on_a_silent_node_or_on_none(fleet, node, why, field):
    pod = made.pod("web-c", made.container(), namespace="shop", labels={"pair": "yes"})
    if node is None:
        refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": why}
        pod["status"] = {"phase": "Pending", "qosClass": "Burstable", "conditions": [refusal]}
    fleet.create(pod, node)
    try:
        fleet.plane.kubectl("label", "pod", "web-a", "--namespace=shop", "pair=yes", "--overwrite")
        result = fleet("explain", "-l", "pair=yes", "-n", "shop", "--duration=1s", "-o", "json")
    finally:
        fleet.plane.kubectl("delete", "pod", "web-c", "--namespace=shop", "--force")
    assert (result.returncode, result.stderr.count(why)) == (2, 1), result.stderr
    assert len(json.loads(result.stdout)[field]) == 1


@pytest.mark.parametrize(
    "words",
    [
        "check",
        "check -o json",
        "check web-b --since=1m -o json",
        "advise --duration=2s",
        "advise --duration=2s -o csv",
        "explain web-b --duration=1s",
        "verify web-b --plan cpu=100m",
        "verify web-b --plan cpu=100m -o json",
        "report - web-b --duration=2s",
    ],
)
def test_every_printed_command_names_the_context(fleet, stalled, words):
    def flags_printed():
        printed = fleet(*words.split(), "-n", "shop", "--context=lab").stdout
        return set(re.findall(r"kubectl (?:cgwatch \w+ ?)?([-=\w]*)", printed))

    assert wait_for(flags_printed, "a command") == {"--context=lab"}


def test_a_printed_command_acts_on_the_cluster_that_was_asked(fleet, stalled, tmp_path):
    flags = (f"--kubeconfig={fleet.plane.kubeconfig}", "--context=lab")
    # The default is a cluster that refuses connections. With none at all, kubectl would try localhost:8080.
    other = {
        "current-context": "other",
        "contexts": [{"name": "other", "context": {"cluster": "other"}}],
        "clusters": [{"name": "other", "cluster": {"server": f"http://127.0.0.1:{free_port()}"}}],
    }
    (tmp_path / "other").write_text(json.dumps(other))
    elsewhere = fleet.environment | {"KUBECONFIG": str(tmp_path / "other")}
    words = fleet.command("verify", "shop/web-b", "--plan=cpu=100m", "-o", "json", *flags)
    command = json.loads(subprocess.run(words, env=elsewhere, capture_output=True).stdout)["command"]
    tried = subprocess.run(f"{command} --dry-run=server", shell=True, env=elsewhere, capture_output=True, text=True)
    assert (tried.stdout, tried.stderr) == ("pod/web-b patched\n", "")


def test_verify_takes_every_replica(fleet):
    result = fleet("verify", "deployment/web", "-n", "shop")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "web-a" in result.stdout
    assert "web-b" in result.stdout


def test_fan_out_is_bounded_and_a_signal_ends_every_port_forward(fleet):
    arguments = ("top", "-A", "--once", "--duration=5m", "--parallel=2")
    with subprocess.Popen(fleet.command(*arguments), env=fleet.environment) as process:
        wait_for(lambda: fleet.open_forwards() >= 2, "two port-forwards")
        counts = [fleet.open_forwards() for _ in range(20) if not select.select([], [], [], 0.05)[0]]
        process.send_signal(signal.SIGTERM)
    assert (max(counts), fleet.open_forwards(), process.returncode) == (2, 0, 143)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("explain", "web", "-n", "shop"), "no pod web in namespace shop; did you mean deployment/web?"),
        (("explain", "-n", "shop"), "say which pod: give its name, deployment/NAME or -l"),
        (("check", "-l", "app=nil", "-A"), "no pod matches app=nil in any namespace"),
        (("check",), "no pod runs in namespace default: choose another with -n, or all with -A"),
        (("record", "-", "-n", "shop"), "that is 2 nodes (a, b): give a pod, deployment/NAME or node/NAME"),
        (("check", "-A", "--agent-namespace=shop"), "namespace shop has no cgwatch agents"),
        (("check", "--context=nil"), "nil"),
    ],
)
def test_mistakes_get_one_line(fleet, arguments, message):
    result = fleet(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_a_live_table_outlasts_an_agent(fleet):
    """Last, since it kills one."""
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs}

    def wait_on_screen(*words):
        screen = bytearray()

        def shown():
            if select.select([ours], [], [], 1)[0]:
                screen.extend(os.read(ours, 1 << 16))
            return all(word.encode() in screen for word in words)

        wait_for(shown, f"{words} on the screen", timeout_s=120, pause_s=0)

    with subprocess.Popen(fleet.command("top", "-n", "shop"), env=fleet.environment, **terminal) as process:
        try:
            wait_on_screen("shop/web-a/app", "shop/web-b/app")
            fleet.agents["a"].kill()
            wait_on_screen("no answer from a", "1 container,")
            os.write(ours, b"q")
            wait_on_screen("cgwatch: no answer from a:")
            assert (process.wait(60), fleet.open_forwards()) == (2, 0)
        finally:
            process.terminate()
            os.close(ours)
            os.close(theirs)
    fleet.restart_agent("a")


def test_explain_finds_the_replica_that_suffers_before_its_new_agent_has_a_finding(fleet):
    fleet.restart_agent("b", is_ready=lambda result: "no answer" not in result.stderr)
    result = fleet("explain", "deployment/web", "-n", "shop", "--duration=2s")
    assert (result.stdout.split(":")[0], result.returncode != 0) == ("shop/web-b/app", True), result.stderr
    wait_for(lambda: fleet("check", "shop/web-b").returncode == 1, "a warning", pause_s=3)


@pytest.mark.usefixtures("stalled")
def test_the_past_of_a_workload_comes_from_every_node_though_its_pods_are_gone(fleet, tmp_path):
    """The last test here, since it deletes pods. The agents, which go by files, still have them."""
    fleet.plane.kubectl("delete", "pods", "--namespace=shop", "--all", "--force")
    assert "with --since" in fleet("explain", "shop/web-b").stderr
    since = ("-n", "shop", "--since=1h", "--request-timeout=5s")
    result = fleet("explain", "deployment/web", *since, "-o", "json")
    document = json.loads(result.stdout)
    assert (document["containers"][0]["pod"], document["containers"][0]["reason"]) == ("web-b", "CPUThrottled")
    assert {(each["pod"], each["node"]) for each in document["history"]["pods"]} == {("web-a", "a"), ("web-b", "b")}
    assert {each["node"] for each in document["unanswered"]} == SILENT.keys() - {"bare"}
    assert result.returncode == 1
    assert "CPUThrottled shop/web-b/app" in fleet("check", "-l", "app=web", *since).stdout
    assert "2 containers" in fleet("report", tmp_path / "web.html", "deployment/web", *since).stdout
    for command in (["top"], ["advise"], ["record", tmp_path / "b.cgw"]):
        result = fleet(*command, "node/b", *since)
        assert ("Wrote" if "record" in command else "web") in result.stdout + result.stderr
        assert "error" not in result.stderr
    unknown = fleet("check", "deployment/wbe", *since)
    assert "no deployment/wbe in namespace shop in the history of 2 nodes" in unknown.stderr
    assert unknown.returncode == 2
