"""What the agent's token can do to nodes, on a real API server with the chart's role and policy."""

import ssl

import httpx2
import pytest

from tools.lab import pods
from tools.lab.chart import render
from tools.lab.host import wait_for
from tools.lab.kube import condition

READY = {"type": "Ready", "status": "True"}
OURS = {"type": "CgroupDriverMismatch", "status": "True", "reason": "CgroupDriverMismatch"}


def conditions(*entries):
    return {"status": {"conditions": entries}}


@pytest.fixture(scope="module")
def patch_status(control_plane):
    """Patches a node's status as the agent of the node `own`, and returns the API's complaint, if any."""
    namespace = control_plane.create_namespace("cgwatch")
    control_plane.apply(*render({"conditions": {"enabled": True}}))
    for name in ("own", "other"):
        metadata = {"name": name, "labels": {"pool": "a"}}
        status = {"conditions": [READY, {"type": "DiskPressure", "status": "False"}], "capacity": {"cpu": "2"}}
        control_plane.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
    namespace.apply(pods.pod("agent", nodeName="own", serviceAccountName="cgwatch"))
    tokens = {pod: control_plane.token(namespace.name, "cgwatch", pod) for pod in ("agent", None)}
    authority = ssl.create_default_context(cafile=control_plane.certificate)

    # Not kubectl, which first reads nodes/status: the agent may not.
    def patch(node, body, pod="agent"):
        response = httpx2.patch(
            f"{control_plane.url}/api/v1/nodes/{node}/status",
            json=body,
            headers={
                "Authorization": f"Bearer {tokens[pod]}",
                "Content-Type": "application/strategic-merge-patch+json",
            },
            verify=authority,
            timeout=60,
        )
        return "" if response.is_success else response.json()["message"]

    wait_for(lambda: "denied" in patch("other", conditions(OURS)), "the policy to load", timeout_s=60)
    return patch


def test_it_sets_and_removes_its_own_condition(control_plane, patch_status):
    assert patch_status("own", conditions(OURS)) == ""
    assert condition(control_plane.get("node", "own"), OURS["type"]) == "True"
    assert patch_status("own", conditions({"type": OURS["type"], "$patch": "delete"})) == ""
    assert condition(control_plane.get("node", "own"), OURS["type"]) is None


def test_another_node_is_refused(patch_status):
    assert "only the node that it runs on" in patch_status("other", conditions(OURS))


def test_a_token_that_names_no_node_is_refused(patch_status):
    assert "only the node that it runs on" in patch_status("own", conditions(OURS), pod=None)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"metadata": {"labels": {"pool": "b"}}}, "labels"),
        ({"metadata": {"labels": None}}, "labels"),
        ({"metadata": {"annotations": {"note": "x"}}}, "annotations"),
        ({"metadata": {"finalizers": ["example.com/hold"]}}, "other metadata"),
        ({"status": {"capacity": {"cpu": "64"}}}, "but conditions"),
        ({"status": {"addresses": [{"type": "Hostname", "address": "x"}]}}, "but conditions"),
        (conditions(OURS, READY | {"status": "False"}), "only its own conditions"),
        (conditions({"type": "Ready", "$patch": "delete"}), "only its own conditions"),
        (conditions({"type": "KernelDeadlock", "status": "True"}), "only its own conditions"),
    ],
)
def test_the_rest_of_its_own_node_is_refused(patch_status, body, complaint):
    assert complaint in patch_status("own", body)


@pytest.mark.usefixtures("patch_status")
def test_others_are_not_held_by_the_policy(control_plane):
    control_plane.kubectl("label", "node", "other", "team=blue")
    assert control_plane.get("node", "other")["metadata"]["labels"]["team"] == "blue"
