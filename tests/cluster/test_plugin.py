"""`kubectl cgwatch` against the chart's agent, as a user who has the chart's Role and may read their own pods."""

import json

import pytest

from tests.support.laptop import install_programs
from tests.support.mcp_client import calls
from tools.lab import pods
from tools.lab.host import wait_for

pytestmark = pytest.mark.slow


class User:
    def __init__(self, cluster, release, namespace, directory):
        self.cluster = cluster
        path = f"{install_programs(directory)}:{cluster.environment()['PATH']}"
        self.environment = {
            "KUBECONFIG": str(cluster.token_kubeconfig(namespace.name, "default")),
            "PATH": path,
            "CGWATCH_AGENT_NAMESPACE": release.namespace.name,
        }
        account = f"--serviceaccount={namespace}:default"
        release.namespace.kubectl("create", "rolebinding", namespace.name, f"--role={release.release}-user", account)
        namespace.kubectl("create", "role", "reader", "--verb=get,list", "--resource=pods")
        namespace.kubectl("create", "rolebinding", "reader", "--role=reader", account)
        self.run("kubectl", "config", "set-context", "--current", f"--namespace={namespace}")

    def run(self, *command):
        return self.cluster.run(*command, env=self.environment, check=False)

    def __call__(self, *arguments):
        return self.run("kubectl", "cgwatch", *arguments)

    def json(self, *arguments):
        result = self(*arguments, "-o", "json")
        assert result.returncode in (0, 1), result.stderr
        return json.loads(result.stdout)


@pytest.fixture(scope="module")
def user(cluster, default_agent, module_namespace, tmp_path_factory):
    starved = pods.container(command=pods.SPIN, requests={"cpu": "50m"}, limits={"cpu": "50m"})
    module_namespace.apply(pods.deployment("web", starved), pods.pod("calm"))
    user = User(cluster, default_agent, module_namespace, tmp_path_factory.mktemp("bin"))
    wait_for(lambda: len(module_namespace.ready_pods()) == 2, "the pods")
    return user


def test_check_finds_the_stalled_pod_and_keeps_to_the_selection(user, cluster, module_namespace):
    def throttled():
        (node,) = user.json("check", "deployment/web")["nodes"]
        return any(finding["reason"] == "CPUThrottled" for finding in node["findings"]) and node

    node = wait_for(throttled, "a finding", pause_s=5)
    assert node["node"]["name"] == cluster.node.name
    assert [(each["namespace"], each["pod"][:4]) for each in node["containers"]] == [(module_namespace.name, "web-")]
    assert "CPUThrottled" not in user("check", "calm").stdout
    everywhere = {each["namespace"] for each in user.json("check", "-A")["nodes"][0]["containers"]}
    assert everywhere > {module_namespace.name}


def test_top_and_advise(user):
    rows = user.json("top", "--duration=3s")["containers"]
    assert [row["pod"][:4] for row in rows] == ["web-", "calm"]
    assert rows[0]["stall_share"] > 0.5
    advice = user("advise", "-l", "app=web", "--duration=3s").stdout
    assert "web" in advice
    assert "calm" not in advice


def test_explain_takes_a_deployment(user):
    (container,) = user.json("explain", "deploy/web", "--duration=3s")["containers"]
    assert container["pod"].startswith("web-")
    assert container["stall_share"] > 0.5
    assert container["what_if"]["demand_hidden"]


def test_a_recording_replays_on_the_laptop(user, tmp_path):
    recording = tmp_path / "node.cgw"
    result = user("record", recording, "--duration=3s", "deployment/web")
    assert result.returncode == 0, result.stderr
    replay = user.run("cgwatch", "top", "--from", recording)
    assert "/web-" in replay.stdout, replay.stderr


def test_verify_waits_for_a_resize(user, module_namespace):
    (pod,) = module_namespace.ready_pods("-l", "app=web")
    module_namespace.resize(pod["metadata"]["name"], limits={"cpu": "60m"})
    result = user("verify", "deployment/web", "--wait")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "60m" in result.stdout


def test_nodes_takes_the_drivers_from_the_agent_and_needs_more_than_the_role(user, cluster):
    refused = user("nodes")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert 'cannot list resource "nodes"' in refused.stderr
    as_admin = user.json("nodes", "--kubeconfig", cluster.kubeconfig)["nodes"]
    (row,) = (row for row in as_admin if row["name"] == cluster.node.name)
    assert (row["coverage"], row["kubelet_driver"], row["cgroup_version"]) == ("covered", "systemd", 2)


def test_kubectl_completes_commands_and_pods(user):
    assert user.run("kubectl", "__complete", "cgwatch", "ex").stdout.split() == ["explain", ":4"]
    assert user.run("kubectl", "__complete", "cgwatch", "explain", "ca").stdout.split() == ["calm", ":4"]


def test_an_mcp_client_lists_the_tools_and_explains_the_stalled_pod(user, cluster, module_namespace):
    wait_for(
        lambda: "WARNING CPUThrottled" in user("check", "deployment/web").stdout.replace("CRITICAL", "WARNING"),
        "a warning",
        pause_s=5,
    )
    before, web = module_namespace.get("deployment", "web")["spec"], {"target": "deployment/web"}
    asked = ("check", web), ("explain", web | {"duration_s": 3}), ("verify", web), ("rightsize", web | {"since": "1h"})
    with cluster.network():
        tools, results = calls(["kubectl", "cgwatch", "mcp"], *asked, env=cluster.environment(**user.environment))

    assert [each.name for each in tools] == ["check", "explain", "rightsize", "verify"]
    assert [each.content[0].text for each in results if each.is_error] == []
    checked, explained, verified, sized = (each.structured_content for each in results)
    assert "CPUThrottled" in [each["reason"] for each in checked["findings"]]
    (container,) = explained["containers"]
    assert (explained["status"], container["cause"]) == ("finding", "limit-too-low")
    assert "set resources deployment/web" in container["change"]["lasting"]["command"]
    assert [each["outcome"] for each in verified["pods"]] == ["landed"]
    assert [each["workload"]["name"] for each in sized["rows"]] == ["web"]
    assert module_namespace.get("deployment", "web")["spec"] == before
