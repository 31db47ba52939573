"""`check --scope node` on a healthy real node, with no API server."""

import json

import pytest


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_with_no_pod_data_a_healthy_node_passes_and_says_what_it_can_do(cluster, user):
    result = cluster.node.cgwatch("check", "--scope=node", "--duration=6s", "--output=json", user=user)
    document = json.loads(result.stdout)
    assert (result.returncode, document["findings"], document["pending"]) == (0, [], [])
    node = document["node"]
    assert (node["kubelet_driver"], node["runtime_driver"]) == ("systemd", "systemd")
    reported = cluster.get("node", cluster.node.name)["status"]["nodeInfo"]
    found = node["capabilities"]
    assert f"{found['runtime']}://{found['runtime_version']}" == reported["containerRuntimeVersion"]
    assert (found["kernel"], found["cpu_burst"], found["pressure"]) == (reported["kernelVersion"], True, True)
