"""Last night on the real node: pods that are gone, a reboot, and a disk that fails."""

import json

import pytest

from tests.support.laptop import install_programs
from tools.lab import pods
from tools.lab.agent import Agent
from tools.lab.host import wait_for
from tools.lab.node_setup import NodeSetup

pytestmark = pytest.mark.slow

LEAK = ("sh", "-c", "sleep 15; kept=; while :; do kept=$kept$(yes | head -c 1000000); sleep 1; done")
GULP = ("sh", "-c", "sleep 5; exec dd if=/dev/zero of=/dev/null bs=200M")


@pytest.fixture
def laptop(cluster, tmp_path):
    path = f"{install_programs(tmp_path)}:{cluster.environment()['PATH']}"

    def ask(release, *arguments):
        environment = {"PATH": path, "CGWATCH_AGENT_NAMESPACE": release.namespace.name}
        result = cluster.run("kubectl", "cgwatch", *arguments, "-o", "json", env=environment, check=False)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    return ask


def job(name, container):
    spec = {"backoffLimit": 0, "template": {"spec": pods.pod(name, container, restartPolicy="Never")["spec"]}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


@pytest.mark.reconfigures
def test_gone_pods_are_explained_after_a_reboot(cluster, agent, namespace, laptop, guide):
    release = agent({"config": {"cpu": {"startup": "0s"}}})
    namespace.apply(
        pods.deployment("web", pods.container(command=pods.SPIN, limits={"cpu": "200m"})),
        pods.deployment("cart", pods.container(command=LEAK, limits={"memory": "24Mi"})),
        job("import", pods.container(command=GULP, limits={"memory": "32Mi"})),
    )

    def alarms():
        findings = release.api("/api/v1/report")["findings"]
        return {(each["workload"]["name"], each["reason"]) for each in findings if each["namespace"] == namespace.name}

    expected = {("web", "CPUThrottled"), ("cart", "OOMKilled"), ("import", "OOMKilled")}
    wait_for(lambda: alarms() >= expected, "the findings", timeout_s=400, pause_s=10)
    (web,) = (each["metadata"]["name"] for each in namespace.get("pods", "--selector=app=web"))
    namespace.kubectl("delete", "deployment/web", "deployment/cart", "job/import")
    wait_for(lambda: not namespace.get("pods"), "the pods to go", pause_s=3)
    before = laptop(release, "check", f"--namespace={namespace}", "--since=12h")

    cluster.configure(NodeSetup(), reboot=True)

    def after_the_reboot():
        document = laptop(release, "check", f"--namespace={namespace}", "--since=12h")
        return not document["unanswered"] and document

    after = wait_for(after_the_reboot, "the agent", timeout_s=600, pause_s=10)
    assert [each for each in after["findings"] if each["pod"]] == [each for each in before["findings"] if each["pod"]]
    assert "the agent was not running" in [each["why"] for each in after["gaps"]]
    for target, reason, cause in (
        ("deployment/web", "CPUThrottled", "limit-too-low"),
        ("deployment/cart", "OOMKilled", "container-limit"),
        ("job/import", "OOMKilled", "container-limit"),
        (web, "CPUThrottled", "limit-too-low"),
    ):
        document = laptop(release, "explain", target, f"--namespace={namespace}", "--since=12h")
        (container,) = document["containers"]
        print(target, container["reason"], container["cause"], container["message"])
        assert (container["reason"], container["cause"]) == (reason, cause)
        assert container["running"] is False
    guide("last-night", release, namespace).follow()


def test_an_agent_runs_on_a_node_whose_history_directory_is_read_only(cluster):
    release, top = Agent(cluster), "/var/lib/cgwatch-read-only"
    own = f"{top}/{release.namespace}.{release.release}"
    cluster.node.sh(f"mkdir {top} && mount -t tmpfs none {top} && mkdir {own} && mount -o remount,ro {top}")
    try:
        release.upgrade({"history": {"hostPath": top}})
        assert "Read-only file system" in wait_for(lambda: release.api("/api/v1/report")["notices"], "a notice")[0]
    finally:
        release.remove()
        cluster.node.sh(f"umount --lazy {top}; rmdir {top}")


def test_a_disk_that_is_full_or_read_only_for_a_short_time_costs_nothing(cluster):
    """On the node itself, with a small filesystem of the test's own."""
    node, directory, address = cluster.node, "/tmp/history-disk", "127.0.0.1:29781"
    run = node.cgwatch_command("run", "--history-dir", directory, "--listen=127.0.0.1:29780", f"--api-listen={address}")

    def get(port, path):
        return node.sh(f"busybox wget -qO- http://127.0.0.1:{port}{path}")

    def notices():
        return json.loads(get(29781, "/api/v1/report"))["notices"]

    def past():
        return json.loads(node.cgwatch("check", "--since=1h", f"--agent={address}", "-o", "json").stdout)

    node.sh(f"mkdir -p {directory} && mount -t tmpfs -o size=8m,ro none {directory}")
    try:
        with node.spawn(run) as agent:
            assert "Read-only file system" in wait_for(notices, "a notice", pause_s=2)[0]
            assert "cgwatch_history_ok 0.0" in get(29780, "/metrics")
            node.sh(f"mount -o remount,rw {directory}")
            wait_for(lambda: not notices(), "the disk to be used", pause_s=5)
            wait_for(lambda: node.run(f"test -s {directory}/*.sqlite-wal"), "a write", pause_s=2)
            node.run(f"cat /dev/zero >{directory}/filler", check=False)
            wait_for(lambda: "full" in "".join(notices()), "a notice", pause_s=5)
            assert "cgwatch_check_success" in get(29780, "/metrics")
            assert get(29780, "/healthz") == "ok\n"
            node.sh(f"rm {directory}/filler")
            wait_for(lambda: "cgwatch_history_ok 1.0" in get(29780, "/metrics"), "recovery", pause_s=5)
            assert "cgwatch_history_lost_seconds_total 0.0" in get(29780, "/metrics")
            assert "the history could not be written" not in [each["why"] for each in past()["gaps"]]
            assert "Traceback" not in agent.log()
    finally:
        node.sh(f"umount {directory}; rmdir {directory}")
